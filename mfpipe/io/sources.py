"""From what the user points at to a table."""

import os
from typing import Any

import numpy as np

from mfpipe.errors import InputError
from mfpipe.io.npy import NpyTable
from mfpipe.io.table import ArrayTable, Table
from mfpipe.settings import Reading


def address_of(source: Any) -> str | None:
    """Where an input lives, or None for one in memory."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = os.fspath(source)
    return path if "://" in path else os.path.realpath(path)


def open_source(source: Any, reading: Reading) -> Table:
    if address_of(source) is None:
        return ArrayTable("the input", source if hasattr(source, "dtype") else np.asarray(source))
    path = os.fspath(source)
    if not os.path.exists(path):
        raise InputError(f"{path} does not exist. Check the path.")
    if not os.path.isdir(path):
        return NpyTable(path)
    import zarr

    try:
        return ArrayTable(path, zarr.open_array(os.path.abspath(path), mode="r"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not a Zarr array ({error}). Point at the array itself.") from None
