"""Means and covariances for each piece, which blocks compute alone and which then add up."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from mfpipe.arrays import Array, Rows, groups


@dataclass(frozen=True)
class Moments:
    count: float
    mean: Array  # (w,)
    scatter: Array  # (w, w) about the mean, or its diagonal alone

    @classmethod
    def of(cls, points: Rows, diagonal: bool = False) -> Self:
        """Sparse points give only the diagonal."""
        n = points.shape[0]
        if not isinstance(points, np.ndarray):
            mean = np.ones(n) @ points / n
            return cls(n, mean, np.ones(n) @ points.astype(np.float64).power(2) - n * mean**2)
        centred = points.astype(np.float64)
        centred -= (mean := np.ones(n) @ centred / n)
        return cls(n, mean, np.einsum("ij,ij->j", centred, centred) if diagonal else centred.T @ centred)

    def __add__(self, other: Moments) -> Moments:
        """The update of Chan, Golub and LeVeque, which does not cancel far from the origin."""
        count, step = self.count + other.count, other.mean - self.mean
        between = step**2 if self.scatter.ndim == 1 else np.outer(step, step)
        scatter = self.scatter + other.scatter + between * (self.count * other.count / count)
        return Moments(count, self.mean + step * (other.count / count), scatter)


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
