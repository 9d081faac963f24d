"""The libraries that only some formats need."""

import importlib
from typing import Any

from mfpipe.errors import InputError


def install_line(extra: str) -> str:
    return f'Install it with: pip install "mfpipe[{extra}]"'


def require(module: str, extra: str, name: str) -> Any:
    """The module that the input `name` is read with."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(f"Reading {name} needs {module}. {install_line(extra)}") from None
