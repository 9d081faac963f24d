"""What is done to the columns before any PCA, and how to undo it. `fit_preprocessing` learns it."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from mfpipe.arrays import Array, Rows, buffers, dense, with_values
from mfpipe.io.columns import find_columns
from mfpipe.io.table import Layout
from mfpipe.kernels.neighbors.distances import squared_norms
from mfpipe.store import Step


@dataclass(frozen=True)
class Preprocessing:
    """The steps, in order. One that is None is left out. Sparse rows stay sparse."""

    periodic: Array | None = None  # Each of these columns becomes its cosine, and its sine goes at the end.
    period: float = 2 * math.pi
    fill: Array | None = None  # For each column's missing cells.
    total: float | None = None  # Rows are scaled to this sum, before log1p.
    idf: Array | None = None  # Columns are weighted by this, and rows get unit length.
    picks: Array | None = None  # The columns that are used, ascending.
    usual: Array | None = None  # What `undo` gives for the others.
    centre: Array | None = None  # Subtracted, unless the fitted rows are sparse.
    spread: Array | None = None  # Divided by.

    @classmethod
    def read(cls, step: Step) -> Self:
        return cls(*step.outputs(0, *(field.name for field in dataclasses.fields(cls))))

    def width(self, n_columns: int) -> int:
        """How many columns come out, if so many go in."""
        if self.picks is not None:
            return len(self.picks)
        return n_columns if self.periodic is None else n_columns + len(self.periodic)

    def __call__(self, rows: Rows) -> Rows:
        if self.periodic is not None:
            rows = self._on_circles(dense(rows))
        if self.fill is not None:
            values = buffers(rows)[0]
            rows = _like(rows, np.where(np.isfinite(values), values, _by_column(rows, self.fill)))
        if self.idf is not None:
            rows = _like(rows, buffers(rows)[0] * _by_column(rows, self.idf))
            rows = divide_rows(rows, np.sqrt(squared_norms(rows)))
        totals = None if self.total is None else row_totals(rows) / self.total  # Of all columns, picked or not.
        if self.picks is not None:
            rows = rows[:, self.picks]
        if totals is not None:
            rows = _like(rows, np.log(1 + buffers(divide_rows(rows, totals))[0]))  # log1p is not vectorised.
        if self.centre is not None:
            rows = np.subtract(dense(rows), self.centre, out=np.empty(rows.shape, rows.dtype), casting="same_kind")
        if self.spread is not None:
            rows = _like(rows, buffers(rows)[0] / _by_column(rows, self.spread))
        return rows

    def undo(self, rows: Array) -> Array:
        """Back to the input's columns. Counts come at the common total, and TF-IDF gives only proportions."""
        if self.spread is not None:
            rows = rows * self.spread + (0 if self.centre is None else self.centre)
        if self.total is not None:
            rows = np.expm1(rows.clip(0, math.log1p(self.total)))
        if self.picks is not None and self.usual is not None:
            picked, rows = rows, np.tile(self.usual, (len(rows), 1))
            rows[:, self.picks] = picked
        if self.idf is not None:
            rows = rows / self.idf
        if self.periodic is not None:
            rows, sines = np.hsplit(rows.copy(), [-len(self.periodic)])
            rows[:, self.periodic] = (
                np.arctan2(sines, rows[:, self.periodic]) * self.period / (2 * math.pi) % self.period
            )
        return rows

    def _on_circles(self, rows: Array) -> Array:
        with np.errstate(invalid="ignore"):  # An infinite angle is a missing one.
            angles = rows[:, self.periodic].astype(np.float64) % self.period * (2 * math.pi / self.period)
        rows = np.hstack([rows, np.sin(angles).astype(rows.dtype)])
        rows[:, self.periodic] = np.cos(angles)
        return rows


def periodic_columns(layout: Layout, wanted: list[str] | None) -> list[int]:
    """Where the --periodic columns lie among those that are embedded."""
    n_numbers = layout.n_columns - sum(map(len, getattr(layout, "categories", {}).values()))
    if wanted == ["all"] and "all" not in (layout.columns or ()):
        return list(range(n_numbers))
    names = layout.columns or [str(number) for number in layout.numbers or ()] or None
    return find_columns(layout.name, names, n_numbers, wanted, "--periodic") if wanted else []


def row_totals(rows: Rows) -> Array:
    if isinstance(rows, np.ndarray):
        return np.asarray(rows.sum(axis=1, dtype=np.float64))
    return np.asarray(rows @ np.ones(rows.shape[1], rows.dtype), np.float64)  # SciPy's own sum copies the rows.


def divide_rows(rows: Rows, divisors: Array) -> Rows:
    """In the rows' own precision. A row whose divisor is 0 stays as it is."""
    divisors = np.where(divisors > 0, divisors, 1).astype(rows.dtype)
    if isinstance(rows, np.ndarray):
        return rows / divisors[:, None]
    return with_values(rows, rows.data / np.repeat(divisors, np.diff(rows.indptr)))


def _by_column(rows: Rows, numbers: Array) -> Array:
    """One number for each column, in a shape that lines up with the stored values."""
    numbers = numbers.astype(rows.dtype)
    return numbers if isinstance(rows, np.ndarray) else numbers[rows.indices]


def _like(rows: Rows, values: Array) -> Rows:
    return values if isinstance(rows, np.ndarray) else with_values(rows, values)
