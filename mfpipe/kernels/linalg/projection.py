"""Linear projections: applying one, and finding the sketch in which neighbours are first looked for."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from mfpipe.arrays import Array, Rows, dense
from mfpipe.kernels.jit import vectorised
from mfpipe.kernels.linalg.moments import Moments
from mfpipe.kernels.neighbors.distances import pair_distances, squared_distances, squared_norms

SKETCH_WIDTHS = (4, 8, 16, 32, 48, 64, 96, 128, 192, 256)
KEPT_SHARE = 0.6  # Of the squared distance between near rows, which a sketch should keep, or more if that is cheap.


@dataclass(frozen=True)
class Projection:
    centre: Array  # (n_columns,)
    axes: Array  # (width, n_columns), orthonormal

    def __call__(self, rows: Rows) -> Array:
        """(n, width), in the rows' own precision. Equal rows give equal bits, which BLAS does not promise."""
        axes = np.ascontiguousarray(self.axes, rows.dtype)
        if sp.issparse(rows):
            return rows @ axes.T - (self.axes @ self.centre).astype(rows.dtype)
        out = np.zeros((rows.shape[0], len(axes)), rows.dtype)
        _project(np.ascontiguousarray(rows), self.centre.astype(rows.dtype), axes, out)
        return out


def fit_sketch(sample: Rows, widest: int, rng: np.random.Generator) -> Projection | None:
    """The fewest principal axes that keep most of the distance between near rows. None if it is not worth projecting.

    The spread of the whole sample would mislead: a few axes can hold nearly all of it, and still not tell
    neighbours apart.
    """
    n, n_columns = sample.shape
    if not sp.issparse(sample) and n_columns <= 16:
        return None
    width = max(1, min(widest, n, n_columns, 2**25 // n_columns))
    # The median, and clipped norms below, so that one wild row cannot claim the axes.
    centre = (
        np.median(sample[:512], axis=0).astype(np.float64) if isinstance(sample, np.ndarray) else sample.mean(axis=0)
    )
    axes = _principal_axes(sample, centre, width, rng)
    sketch = Projection(centre, axes)(sample).astype(np.float64)

    probes = np.arange(min(n, 256))
    squares = squared_distances(sketch[probes], sketch)
    squares[probes, probes] = np.inf
    nearest = squares.argmin(axis=1)
    whole = pair_distances(sample, sample, probes, nearest) ** 2
    kept = np.cumsum((sketch[probes] - sketch[nearest]) ** 2, axis=1) / np.maximum(whole, 1e-300)[:, None]
    shares = np.median(kept, axis=0)
    enough = [each for each in SKETCH_WIDTHS if each <= width and _keeps_enough(shares, each)]
    chosen = enough[0] if enough else width
    needed = chosen if enough or width < max(SKETCH_WIDTHS) else 2 * chosen
    # Dense rows are worth projecting only to a half of their width, or to a third if the sketch is itself wide.
    if not sp.issparse(sample) and (2 if needed <= 32 else 3) * needed > n_columns:
        return None
    return Projection(centre, axes[:chosen])


def _keeps_enough(shares: Array, width: int) -> bool:
    """Whether the first `width` axes keep KEPT_SHARE, and a slightly wider sketch would keep at most 0.15 more.

    `shares[i]` is the share of the squared distance between near rows that the first i + 1 axes keep.
    """
    wider = min(width + 16, 2 * width, len(shares))
    return bool(shares[width - 1] >= max(KEPT_SHARE, shares[wider - 1] - 0.15))


def variance_shares(sample: Rows, count: int) -> Array:
    """The shares of the variance along about the first principal axes, descending."""
    moments = Moments.of(sample, diagonal=True)
    axes = _principal_axes(sample, moments.mean, min(2 * count, *sample.shape), np.random.default_rng(0))
    scores = Projection(moments.mean, axes)(sample).astype(np.float64)
    return np.linalg.eigvalsh(scores.T @ scores)[::-1][:count].clip(0) / moments.scatter.sum()


def _principal_axes(sample: Rows, centre: Array, width: int, rng: np.random.Generator) -> Array:
    """(width, n_columns), by randomised subspace iteration (Halko, Martinsson and Tropp, 2011)."""
    if isinstance(sample, np.ndarray):
        sample, centre = (sample - centre).astype(np.float32), np.zeros_like(centre)
    norms = np.sqrt(np.abs(squared_norms(sample) - 2 * (sample @ centre) + centre @ centre))
    weights = (1 / np.maximum(norms, np.quantile(norms, 0.9) + 1e-30))[:, None].astype(np.float32)
    shift = centre.astype(np.float32)

    def scores(axes: Array) -> Array:
        return weights * (dense(sample @ axes) - shift @ axes)

    axes = rng.standard_normal((sample.shape[1], width), np.float32)
    for _ in range(2):
        weighted = weights * scores(axes)
        axes = scipy.linalg.qr(sample.T @ weighted - np.outer(shift, weighted.sum(axis=0)), mode="economic")[0]
    projected = scores(axes)
    rotation = np.linalg.eigh((projected.T @ projected).astype(np.float64))[1][:, ::-1]
    return np.ascontiguousarray((axes @ rotation).T)


@vectorised
def _project(rows: Array, centre: Array, axes: Array, out: Array) -> None:
    # Four rows at a time, so that each axis is loaded once for all four. A last short group repeats its last row.
    n, n_columns = rows.shape
    group = np.empty((4, n_columns), rows.dtype)
    sums = np.zeros(4, rows.dtype)
    zero = sums[0]
    for first in range(0, n, 4):
        for row in range(4):
            for column in range(n_columns):
                group[row, column] = rows[min(first + row, n - 1), column] - centre[column]
        for axis in range(len(axes)):
            a = b = c = d = zero
            for column in range(n_columns):
                weight = axes[axis, column]
                a, b = a + group[0, column] * weight, b + group[1, column] * weight
                c, d = c + group[2, column] * weight, d + group[3, column] * weight
            sums[0], sums[1], sums[2], sums[3] = a, b, c, d
            for row in range(min(4, n - first)):
                out[first + row, axis] = sums[row]
