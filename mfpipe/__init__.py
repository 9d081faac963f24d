"""Manifold learning for data larger than memory."""

import importlib
from typing import TYPE_CHECKING, Any

from mfpipe.errors import ConvergenceError, InputError, MfpipeError

if TYPE_CHECKING:
    from mfpipe.api import Result, compare, dimension, embed, graph, open
    from mfpipe.estimators import Isomap, LocallyLinearEmbedding, SpectralEmbedding

__version__ = "0.2.0"
__all__ = [
    "ConvergenceError",
    "InputError",
    "Isomap",
    "LocallyLinearEmbedding",
    "MfpipeError",
    "Result",
    "SpectralEmbedding",
    "compare",
    "dimension",
    "embed",
    "graph",
    "open",
]


def __getattr__(name: str) -> Any:
    """Import the numerical libraries only when they are needed, so that `mfpipe --help` is quick."""
    if name in ("flows", "datasets"):
        return importlib.import_module(f"mfpipe.{name}")
    if name in __all__:
        return getattr(
            importlib.import_module("mfpipe.api" if name.islower() or name == "Result" else "mfpipe.estimators"), name
        )
    raise AttributeError(f"module 'mfpipe' has no attribute {name!r}")
