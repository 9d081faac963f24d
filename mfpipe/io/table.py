"""The one view that the stages have of an input."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from mfpipe.arrays import Array, Rows
from mfpipe.errors import InputError


class Table(ABC):
    """Rows of numbers, any range of which can be read. Tasks are handed tables, so they hold no open file."""

    name: str  # For messages.
    n_rows: int
    n_columns: int
    columns: list[str] | None = None
    values_per_row: float | None = None  # Stored values in an average row, if the rows are sparse.

    @abstractmethod
    def read(self, start: int, stop: int) -> Rows:
        """Rows of any real dtype. They may be the user's own memory, so they must not be changed."""

    def ids(self, start: int, stop: int) -> Array | None:
        """What the user calls these rows, as int64 or text, if the input says."""
        return None

    def locate(self, row: int, column: int | None = None) -> str:
        """A place, as a message gives it."""
        if column is None:
            return f"{self.name}: row {row:,}"
        return f"{self.name}: row {row:,}, column " + (f'"{self.columns[column]}"' if self.columns else f"{column:,}")


class ArrayTable(Table):
    """Anything that slices like a NumPy array. Shape (n, h, w, ...) is flattened to (n, h * w * ...)."""

    def __init__(self, name: str, array: Any) -> None:
        self.name, self._array = name, array
        self.n_rows, self.n_columns = flat_shape(name, array.shape, array.dtype)

    def read(self, start: int, stop: int) -> Rows:
        return np.asarray(self._array[start:stop]).reshape(stop - start, self.n_columns)


def flat_shape(name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[int, int]:
    """The rows and columns of an array, if it can be embedded."""
    if dtype.kind not in "biuf":
        raise InputError(f"{name} holds {dtype} values, not real numbers. Convert it to a numeric array.")
    if len(shape) < 2 or not math.prod(shape[1:]):
        raise InputError(
            f"{name} has shape {tuple(shape)}, but rows by columns are needed. "
            "If it is one column, reshape it with x.reshape(-1, 1)."
        )
    return shape[0], math.prod(shape[1:])
