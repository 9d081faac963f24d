"""Cut space into cells by k-means, and line the cells up so that those near in space share a block."""

import math

import faiss
import numpy as np

from mfpipe.arrays import Array, groups, offsets, tiles
from mfpipe.kernels.neighbors.candidate_filter import nearest_row
from mfpipe.kernels.neighbors.distances import squared_distances


class CellIndex:
    """Finds the cell of a sketched row: the nearest of those in and around its nearest district.

    Districts are the coarse level of a two-level k-means. There are about as many as the square root of the cells.
    """

    def __init__(self, centroids: Array, districts: Array) -> None:
        self._centroids, self._districts = centroids, districts
        squares = squared_distances(districts, centroids)
        between = np.sqrt(squared_distances(districts, districts))[:, squares.argmin(axis=0)]
        # (districts, cells): twice each centroid's distance from the wall between its own district and the other.
        beyond_walls = (squares - squares.min(axis=0)) / (between + 1e-300)
        # Each district lists its own cells and the nearest others, up to the cells of 5 or 16 average districts.
        count = (5 if districts.shape[1] <= 8 else 16) * len(centroids) // len(districts)
        self._around = [
            np.argsort(each, kind="stable")[: max(count, np.sum(each == 0))].copy() for each in beyond_walls
        ]

    def __call__(self, sketch: Array) -> Array:
        cells = np.empty(len(sketch), np.int64)
        for district, members in groups(nearest_centres(sketch, self._districts)):
            around = self._around[district]
            cells[members] = around[nearest_centres(sketch[members], self._centroids[around])]
        return cells


def nearest_centres(points: Array, centres: Array) -> Array:
    """For each of (n, d) points, the position of the nearest of (m, d) centres."""
    points, centres = np.require(points, requirements=["C", "W"]), centres.astype(points.dtype)
    found = (nearest_row(points[tile], centres) for tile in tiles(len(points), 1024))
    return np.concatenate([np.empty(0, np.int64), *found])


def fit_cells(sample: Array, n_cells: int, n_blocks: int, seed: int) -> tuple[Array, Array, Array]:
    """Fit cells to a sample of distinct sketched rows, of shape (n, d).

    Returns the (cells, d) centroids in block order, the (districts, d) centres that index them, and the first cell of
    each block followed by the number of cells.
    """
    districts, district_of = kmeans(sample, round(math.sqrt(n_cells)), seed)
    shares = (
        kmeans(sample[members], round(n_cells * len(members) / len(sample)), seed)[0]
        for _, members in groups(district_of)
    )
    centroids = np.concatenate(list(shares))
    for _ in range(2):  # Let the cells move across the borders of their districts.
        centroids, _ = _means(sample, CellIndex(centroids, districts)(sample))
    cells, masses = np.unique(CellIndex(centroids, districts)(sample), return_counts=True)
    blocks = _bisect(centroids[cells], masses, np.arange(len(cells)), min(n_blocks, len(cells)))
    return centroids[cells[np.concatenate(blocks)]], districts, offsets([len(block) for block in blocks])


def kmeans(points: Array, count: int, seed: int) -> tuple[Array, Array]:
    """Centroids in float64, and the label of each point."""
    labels = np.zeros(len(points), np.int64)
    if count > 1:
        centred = (points - np.median(points[:: len(points) // 256 + 1], axis=0)).astype(np.float32)
        fit = faiss.Kmeans(
            points.shape[1], count, niter=6, seed=seed, min_points_per_centroid=1, max_points_per_centroid=128
        )
        fit.train(centred)
        labels = fit.assign(centred)[1]
    return _means(points, labels)


def _means(points: Array, labels: Array) -> tuple[Array, Array]:
    """The mean of each label in use, and the labels renumbered to match."""
    means = [points[members].mean(axis=0, dtype=np.float64) for _, members in groups(labels)]
    return np.array(means), np.unique(labels, return_inverse=True)[1]


def _bisect(centroids: Array, masses: Array, cells: Array, n_parts: int) -> list[Array]:
    """Split cells into parts of about equal mass, by recursive bisection across the widest direction.

    Bisection goes on inside each part, to put its cells in order.
    """
    if n_parts == 1 and len(cells) <= 2:
        return [cells]
    centred = centroids[cells] - centroids[cells].mean(axis=0)
    direction = centred[np.abs(centred).sum(axis=1).argmax()]
    for _ in range(3):  # Power iteration, towards the first principal axis.
        direction = (centred @ direction) @ centred
        direction /= np.abs(direction).max() + 1e-300
    cells = cells[np.argsort(centred @ direction, kind="stable")]
    if n_parts == 1 and len(cells) <= 8:
        return [cells]
    left, right = max(n_parts // 2, 1), n_parts - n_parts // 2
    running = np.cumsum(masses[cells])
    cut = np.clip(np.abs(running - running[-1] * left / (left + right)).argmin() + 1, left, len(cells) - right)
    parts = _bisect(centroids, masses, cells[:cut], left) + _bisect(centroids, masses, cells[cut:], right)
    return [np.concatenate(parts)] if n_parts == 1 else parts
