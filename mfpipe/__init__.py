"""Manifold learning for data larger than memory.

Start with `embed`, which returns a `Result`. `UMAP`, `TSNE`, `Isomap`, `LocallyLinearEmbedding` and
`SpectralEmbedding` are scikit-learn estimators, and `datasets` has shapes to try them on.
"""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

from mfpipe.errors import ConvergenceError, InputError, MfpipeError

if TYPE_CHECKING:
    from mfpipe import datasets as datasets
    from mfpipe import flows as flows
    from mfpipe.api import Result, compare, dimension, embed, graph, open
    from mfpipe.estimators import TSNE, UMAP, Isomap, LocallyLinearEmbedding, SpectralEmbedding

__version__ = "0.3.0"
__all__ = [
    "TSNE",
    "UMAP",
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

_SUBMODULES = ("datasets", "flows")
_ESTIMATORS = ("UMAP", "TSNE", "Isomap", "LocallyLinearEmbedding", "SpectralEmbedding")

if sys.platform == "darwin":
    # The macOS wheels of FAISS and PyTorch each bring a copy of libomp, and the second to start aborts the process
    # unless this is set by then. execution/threads.py keeps both copies from starting threads.
    os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")


def __getattr__(name: str) -> Any:
    """Import the numerical libraries only when they are needed, so that `mfpipe --help` is quick."""
    if name in _SUBMODULES:
        return importlib.import_module(f"mfpipe.{name}")
    if name in __all__:
        return getattr(importlib.import_module("mfpipe.estimators" if name in _ESTIMATORS else "mfpipe.api"), name)
    raise AttributeError(f"module 'mfpipe' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_SUBMODULES, *(name for name in globals() if name.startswith("__"))})
