"""How stages are declared, and how their blocks become Dask tasks."""

from mfpipe.execution.cost import MIB, Cost, Size
from mfpipe.execution.job import Job
from mfpipe.execution.monitor import Monitor
from mfpipe.execution.stage import Facts, Stage, stage

__all__ = ["MIB", "Cost", "Facts", "Job", "Monitor", "Size", "Stage", "stage"]
