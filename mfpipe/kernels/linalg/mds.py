"""Landmark MDS (de Silva and Tenenbaum, 2004)."""

import numpy as np
import scipy.linalg
import scipy.sparse.linalg

from mfpipe.arrays import Array, as_run, tiles


def landmark_mds(distances: Array, width: int) -> tuple[Array, Array, Array, float]:
    """From the (L, L) distances between landmarks: `operator` (L, width), `shift` (width,), the eigenvalues, and
    the norm of the whole kernel.

    A row at distances d from the landmarks belongs at `d**2 @ operator + shift`. Geodesic kernels also have large
    negative eigenvalues; an axis without a positive one stays zero.
    """
    n = len(distances)
    kernel = np.square(distances, dtype=np.float64)
    means = kernel.mean(axis=0)  # Double centring, in place.
    kernel -= means
    kernel -= (means - means.mean())[:, None]
    kernel *= -0.5
    count = min(width, n)
    if n > 1000 and n > 10 * count:  # A few eigenvectors of a large kernel need no full decomposition.
        start = np.random.default_rng(0).standard_normal(n)
        values, vectors = scipy.sparse.linalg.eigsh(kernel, count, which="LA", v0=start, tol=1e-10)
    else:
        values, vectors = scipy.linalg.eigh((kernel + kernel.T) / 2, subset_by_index=(n - count, n - 1))
    positive = np.flatnonzero(values > 1e-7 * values.max())[::-1]
    eigenvalues, operator = np.zeros(width), np.zeros((n, width))
    eigenvalues[: len(positive)] = values[positive]
    operator[:, : len(positive)] = -0.5 * vectors[:, positive] / np.sqrt(values[positive])
    operator -= operator.mean(axis=0)  # Zero already but for rounding, which a far row would magnify.
    return operator, -means @ operator, eigenvalues, float(np.linalg.norm(kernel))


def triangulate(distances: Array, rows: Array, operator: Array) -> Array:
    """`d**2 @ operator` for some ascending `rows` of the (L, n) distances from landmarks, a cache's worth at a time."""
    placed = np.empty((len(rows), operator.shape[1]))
    for tile in tiles(len(rows), 2**16 // len(operator)):
        placed[tile] = np.square(distances[:, as_run(rows[tile])], dtype=np.float64).T @ operator
    return placed


def residual_variances(true: Array, points: Array) -> list[float]:
    """1 - r² between the true distances and those along the first 1, 2, ... axes (Tenenbaum and others, 2000).

    `true` is (sources, points), and the sources are the first points.
    """
    squares, residuals = np.zeros(true.shape), []
    for axis in points.T:
        squares += (axis[: len(true), None] - axis) ** 2
        varies = true.size and np.ptp(squares) and np.ptp(true)
        residuals.append(float(1 - np.corrcoef(true.ravel(), np.sqrt(squares).ravel())[0, 1] ** 2) if varies else 1.0)
    return residuals
