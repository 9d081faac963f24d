"""Means and covariances for each piece, which blocks compute alone and which then add up."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from mfpipe.arrays import Array, Rows, Sparse, groups, tiles
from mfpipe.kernels.jit import compiled

CACHED_ENTRIES = 2**17  # Sparse rows are multiplied in tiles of 1 MiB, since each entry is read many times.


@dataclass(frozen=True)
class Moments:
    count: float
    mean: Array  # (w,)
    scatter: Array  # (w, w) about the mean, or its diagonal alone

    @classmethod
    def of(cls, points: Rows, diagonal: bool = False) -> Self:
        """Sparse points give only the diagonal. `SparseProducts` gives the rest."""
        n = points.shape[0]
        if not isinstance(points, np.ndarray):
            sums, squares = _column_sums(points.data, points.indices, points.shape[1])
            return cls(n, sums / n, squares - sums**2 / n)
        centred = points.astype(np.float64)
        centred -= (mean := np.ones(n) @ centred / n)
        return cls(n, mean, np.einsum("ij,ij->j", centred, centred) if diagonal else centred.T @ centred)

    def __add__(self, other: Moments) -> Moments:
        """The update of Chan, Golub and LeVeque, which does not cancel far from the origin."""
        count, step = self.count + other.count, other.mean - self.mean
        between = step**2 if self.scatter.ndim == 1 else np.outer(step, step)
        scatter = self.scatter + other.scatter + between * (self.count * other.count / count)
        return Moments(count, self.mean + step * (other.count / count), scatter)


class SparseProducts:
    """Sums XᵀX over sparse rows, entry by entry. They are not centred, so a steady column far from 0 loses digits."""

    def __init__(self, n_columns: int) -> None:
        self._count, self._sums, self._upper = 0, np.zeros(n_columns), np.zeros((n_columns, n_columns))

    def add(self, rows: Sparse) -> None:
        """Their columns must be sorted."""
        self._count += rows.shape[0]
        self._sums += _column_sums(rows.data, rows.indices, rows.shape[1])[0]
        for tile in tiles(rows.shape[0], CACHED_ENTRIES * rows.shape[0] // max(rows.nnz, 1)):
            _add_products(rows.data, rows.indices, rows.indptr[tile.start : tile.stop + 1], self._upper)

    def moments(self) -> Moments:
        scatter, mean = self._upper + np.triu(self._upper, 1).T, self._sums / self._count
        scatter -= self._count * np.outer(mean, mean)
        return Moments(self._count, mean, scatter)


def moments_by_piece(points: Array, piece: Array, diagonal: bool = False) -> Array:
    """A table with one row for each piece present: its number, count, mean and scatter. Negative pieces are skipped."""
    width = points.shape[1]
    table = [np.empty((0, 2 + width + (width if diagonal else width**2)))]
    for number, members in groups(piece):
        if number >= 0:
            moments = Moments.of(points[members], diagonal)
            table.append(np.concatenate([[number, moments.count], moments.mean, moments.scatter.ravel()])[None])
    return np.concatenate(table)


def add_up(tables: Iterable[Array], width: int, diagonal: bool = False) -> list[Moments]:
    """The moments of pieces 0, 1, ... from the tables of all blocks."""
    totals: dict[int, Moments] = {}
    for table in tables:
        for row in table:
            scatter = row[2 + width :]
            part = Moments(row[1], row[2 : 2 + width], scatter if diagonal else scatter.reshape(width, width))
            totals[int(row[0])] = totals[int(row[0])] + part if int(row[0]) in totals else part
    return [totals[number] for number in range(len(totals))]


@compiled
def _column_sums(values: Array, columns: Array, n_columns: int) -> tuple[Array, Array]:
    """The sums of the values, and of their squares."""
    sums, squares = np.zeros(n_columns), np.zeros(n_columns)
    for entry in range(len(values)):
        column, value = np.uint32(columns[entry]), np.float64(values[entry])
        sums[column] += value
        squares[column] += value * value
    return sums, squares


@compiled
def _add_products(values: Array, columns: Array, starts: Array, products: Array) -> None:
    """Add XᵀX to the upper triangle of `products`, for the CSR rows X between `starts`.

    It goes column by column, so that the row of `products` that is being summed stays in the processor's cache.
    """
    n_columns = len(products)
    bounds = np.zeros(n_columns + 1, np.int64)
    for column in columns[starts[0] : starts[-1]]:
        bounds[column + 1] += 1
    bounds = np.cumsum(bounds)
    tails, filled = np.empty((bounds[-1], 2), np.uint32), bounds.copy()  # Each entry, and the end of its row.
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            tails[filled[columns[entry]], 0], tails[filled[columns[entry]], 1] = entry, starts[row + 1]
            filled[columns[entry]] += 1
    for column in range(n_columns):
        sums = products[column]
        for tail in range(bounds[column], bounds[column + 1]):
            weight = np.float64(values[tails[tail, 0]])
            for entry in range(np.uint64(tails[tail, 0]), np.uint64(tails[tail, 1])):
                sums[np.uint32(columns[entry])] += weight * values[entry]
