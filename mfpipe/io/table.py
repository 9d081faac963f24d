"""The reader interface. A `Table` gives any range of rows; a `Stream` gives them once, from first to last."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, Rows
from mfpipe.errors import InputError

BATCH_VALUES = 2**20

type Fault = tuple[int, int | None, str]  # A row that could not be read, its column, and what is wrong.


class Layout:
    """What is known of an input before its rows are read."""

    name: str  # For messages.
    n_rows: int  # Of a stream, an estimate.
    n_columns: int
    columns: list[str] | None = None
    values_per_row: float | None = None  # Stored values in an average row, if the rows are sparse.
    id_column: str | None = None
    id_type: str | None = None  # The Arrow type that ids held as text have in the input, as `io.ids` names it.
    notes: Sequence[str] = ()  # For the user, on how the input was read.
    left_out: Sequence[str] = ()  # Columns that were passed over without the user's asking.
    numbers: Sequence[int] | None = None  # Where the columns lie in the input, if they have no names.
    text_columns: Mapping[str, str | None] = {}  # Of --keep and --categorical, each with its type, as for `id_type`.
    first_text: str | None = None  # A table's first column, if that is text. It may name rows without being unique.
    holds_genes: bool = False  # The format is one for single cells, and these columns are its genes.
    highly_variable: Sequence[int] | None = None  # The columns that the input itself marks so.

    def adopt(self, other: Layout) -> None:
        for name in Layout.__annotations__:
            setattr(self, name, getattr(other, name))

    @property
    def batch_rows(self) -> int:
        width = self.n_columns if self.values_per_row is None else self.values_per_row
        return int(max(1, min(2**16, BATCH_VALUES // max(width, 1))))

    def name_column(self, column: int | None) -> str:
        """The end of a place in a message."""
        if column is None:
            return ""
        number = self.numbers[column] if self.numbers else column
        return ", column " + (f'"{self.columns[column]}"' if self.columns else f"{number:,}")


@dataclass(frozen=True)
class Batch:
    """Consecutive rows. One that could not be read holds NaN."""

    rows: Rows
    ids: Array | None = None
    lines: Array | None = None  # In a text file, from 1.
    fault: Fault | None = None  # Of the first such row.
    n_empty: int = 0  # Lines of nothing but separators, which are not rows.
    texts: Mapping[str, Array] = field(default_factory=dict)  # As `Table.texts` gives them.


class Table(Layout, ABC):
    """Rows of numbers, any range of which can be read. Tasks are handed tables, so they hold no open file."""

    n_empty = 0

    @abstractmethod
    def read(self, start: int, stop: int) -> Rows:
        """Rows of any real dtype. They may be the user's own memory, so they must not be changed."""

    def ids(self, start: int, stop: int) -> Array | None:
        """What the user calls these rows, as int64 or text, if the input says."""
        return None

    def texts(self, start: int, stop: int) -> dict[str, Array]:
        """These rows' cells in each of the `text_columns`, with "" for a missing one."""
        return {}

    def locate(self, row: int, column: int | None = None) -> str:
        """A place, as a message gives it."""
        return f"{self.name}: row {row:,}{self.name_column(column)}"

    def fault(self, row: int) -> tuple[int | None, str] | None:
        """The column and the cause, if the input's first invalid row holds NaN only because it could not be read."""
        return None


class Stream(Layout, ABC):
    """An input that is parsed into the store, and read from there. It holds no open file either."""

    ids_may_be_integers = False  # The format has no types, so text ids that all spell integers are integers.
    dialect: Any = None  # JSON values: whatever decides the rows, besides the bytes and the choice of columns.

    @abstractmethod
    def batches(self) -> Iterator[Batch]: ...


class ArrayTable(Table):
    """Anything that slices like a NumPy array. Shape (n, h, w, ...) is flattened to (n, h * w * ...)."""

    def __init__(self, name: str, array: Any) -> None:
        self.name, self._array = name, array
        self.n_rows, self.n_columns = flat_shape(name, array.shape, array.dtype)
        if sp.issparse(array):
            self.values_per_row = array.nnz / max(self.n_rows, 1)
        elif sp.issparse(getattr(array, "_meta", None)):
            head = self.read(0, min(self.n_rows, 1000))
            self.values_per_row = head.size / max(head.shape[0], 1)

    def read(self, start: int, stop: int) -> Rows:
        rows = self._array[start:stop]
        rows = rows.compute() if hasattr(rows, "dask") else rows
        if sp.issparse(rows):
            return sp.csr_array(rows)
        if np.ma.is_masked(rows):
            rows = rows.astype(np.float64).filled(np.nan)
        return np.asarray(rows).reshape(stop - start, self.n_columns)


def flat_shape(name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[int, int]:
    """The rows and columns of an array, if it can be embedded."""
    if dtype.kind not in "biuf":
        raise InputError(f"{name} holds {dtype} values, not real numbers. Convert it to a numeric array.")
    if len(shape) < 2 or not math.prod(shape[1:]):
        raise InputError(
            f"{name} has shape {tuple(shape)}, but rows by columns are needed. "
            "Use x.reshape(-1, 1) if it is one column, or x.reshape(1, -1) if it is one row."
        )
    return int(shape[0]), int(math.prod(shape[1:]))


def as_ids(values: Array) -> Array:
    """int64 if the dtype fits in it, and otherwise text."""
    if values.dtype.kind in "iu" and np.can_cast(values.dtype, np.int64):
        return values.astype(np.int64)
    return (np.strings.decode(values, "utf-8") if values.dtype.kind == "S" else values).astype("T", copy=False)
