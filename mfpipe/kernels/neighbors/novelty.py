"""How far rows lie from the fitted data, judged by how far the fitted rows lie from each other."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mfpipe.arrays import Array, Sparse, entry_rows

NOVEL_SHARE = 0.01  # Of the fitted rows, which would themselves count as novel.
MOST_CORRECTION = 1.5  # The largest factor by which the neighbours' reach is drawn towards the usual range.


def reaches(neighbors: Sparse, their_scales: Array) -> Array:
    """(m, 2): each row's mean distance to its neighbours, and the mean of those neighbours' own such distances."""
    rows, counts = entry_rows(neighbors), np.maximum(np.diff(neighbors.indptr), 1)
    return np.column_stack([np.bincount(rows, each, len(counts)) / counts for each in (neighbors.data, their_scales)])


@dataclass(frozen=True)
class Novelty:
    """A row's reach, or mean distance to its neighbours, over theirs.

    In many dimensions, the nearest rows to a foreign one are the fit's own outliers, whose large reach would make it
    look ordinary. So there the neighbours' reach is drawn towards the `usual` range.

    The defaults are those of a result that was stored uncalibrated.
    """

    threshold: float = 3.0  # Above this, a row is novel.
    usual: tuple[float, float] | None = None  # The quartiles of the fitted rows' reach.

    @classmethod
    def calibrated(cls, fitted: Array, many_dimensions: bool) -> Self:
        """From the `reaches` of a sample of the fitted rows."""
        low, high = np.quantile(fitted[:, 0], [0.25, 0.75]).tolist() if len(fitted) else (0, 0)
        usual = (low, high) if many_dimensions else None
        scores = np.append(cls(usual=usual)(fitted), 1)  # With a typical row, so that there is always one.
        return cls(float(np.quantile(scores, 1 - NOVEL_SHARE, method="higher")), usual)

    def __call__(self, found: Array) -> Array:
        """The (m,) novelty of rows with these (m, 2) `reaches`."""
        own, theirs = found.T
        if self.usual:
            theirs = theirs.clip(*self.usual).clip(theirs / MOST_CORRECTION, theirs * MOST_CORRECTION)
        return np.asarray(own / np.maximum(theirs, 1e-30))
