"""The start of every job that reads an input."""

from mfpipe.execution import Job
from mfpipe.io.table import Table
from mfpipe.pipeline.runner import Runner
from mfpipe.settings import Reading
from mfpipe.stages.ingest import ingest, survey


def take_in(runner: Runner, table: Table, settings: Reading) -> None:
    """Check and hash an input, which gives the key of the first stage."""
    runner.context["table"] = table
    runner.options |= settings.model_dump()

    def look(job: Job) -> None:
        runner.options["survey"] = survey(job, table, settings.block_rows, runner.options["metric"], settings.invalid)

    runner.run(ingest, before=look)
