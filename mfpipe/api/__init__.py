"""mfpipe from Python. Options are those of the command line, spelled with underscores."""

from mfpipe.api.functions import compare, dimension, embed, graph, open
from mfpipe.api.result import Result
from mfpipe.api.result import _restore as _restore  # Results pickled by earlier versions name it here.

__all__ = ["Result", "compare", "dimension", "embed", "graph", "open"]
