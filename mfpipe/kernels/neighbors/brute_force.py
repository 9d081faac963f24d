"""Nearest rows and distance ranks against a whole block, by brute force and without an n-by-n matrix.

Under the "precomputed" metric, each query is a dense row of distances, and the `rows` are the numbers of its columns.
"""

from collections.abc import Iterator

import numpy as np

from mfpipe.arrays import Array, Rows, dense, tiles
from mfpipe.kernels.jit import compiled, vectorised
from mfpipe.kernels.neighbors.bits import count_set, jaccard_lengths
from mfpipe.kernels.neighbors.distances import all_distances, squared_norms

TIE = 1e-9  # Squared distances this close, relatively, are equal.
BALL_ROWS = 384  # Consecutive rows that share a bounding ball, so that a distant query skips them together.


def nearest_in(
    queries: Rows, own: Array, rows: Rows, k: int, metric: str = "euclidean", within: Array | None = None
) -> tuple[Array, Array]:
    """(m, k) positions and squared distances of the nearest rows, ascending. `own` is each query's own position, which
    is passed over, or -1. Rows beyond a query's squared distance `within` may be missed. Short lists end in -1."""
    positions, squares = np.full((len(own), k), -1, np.int64), np.full((len(own), k), np.inf)
    for which, first, tile in _square_tiles(queries, rows, metric, squares[:, -1] if within is None else within):
        _keep_nearest(tile, which, own, first, positions, squares)
    return positions, squares


def count_nearer(queries: Rows, own: Array, rows: Rows, squares: Array, metric: str) -> Array:
    """(m, 2, t): for each of a query's t squared distances, the rows that are nearer, and those nearer or as near."""
    limits = np.hstack([squares * (1 - TIE), squares * (1 + TIE)])
    if _by_products(queries, metric):  # The rounding of the matrix product.
        limits += np.outer(1e-14 * squared_norms(queries - _origin(queries)), np.repeat([-1, 1], squares.shape[1]))
    counts, widest = np.zeros(limits.shape, np.int64), limits.max(axis=1)
    for which, first, tile in _square_tiles(queries, rows, metric, widest):
        _count_below(tile, which, own, first, limits, widest, counts)
    return counts.reshape(len(own), 2, -1)


def ranks_from(counts: Array, k: int) -> Array:
    """Ranks from 1. A few tied rows all get the best rank among them, so that a grid can score perfectly. Many get the
    middle one, so that a collapse cannot."""
    nearer, tied = counts[:, 0], counts[:, 1] - counts[:, 0]
    return np.where(tied <= 4 * k, nearer + 1, nearer + (tied + 1) / 2)


def rank_correlation(a: Array, b: Array) -> float:
    """Spearman's, with ties at their mean rank."""
    x, y = (np.searchsorted(order := np.sort(each), each) + np.searchsorted(order, each, "right") for each in (a, b))
    return float(np.corrcoef(x, y)[0, 1]) if np.ptp(x) and np.ptp(y) else 0.0


def _by_products(queries: Rows, metric: str) -> bool:
    """Whether the distances come from a dense matrix product."""
    return isinstance(queries, np.ndarray) and metric not in ("manhattan", "jaccard", "precomputed")


def _origin(queries: Array) -> Array:
    return np.median(queries[:: len(queries) // 64 + 1], axis=0).astype(np.float64)


def _square_tiles(queries: Rows, rows: Rows, metric: str, reach: Array) -> Iterator[tuple[Array, int, Array]]:
    """Some queries, the first of some rows, and the squared distances between them."""
    if _by_products(queries, metric):
        yield from _tiles_in_reach(queries, np.asarray(rows), reach)
        return
    for span in tiles(rows.shape[0], 1024):
        if metric == "precomputed":
            squares = np.square(queries[:, rows[span]], dtype=np.float64, order="C")
        elif metric == "manhattan":
            squares = all_distances(queries, rows[span], metric, np.float64) ** 2
        elif metric == "jaccard":
            n_shared = dense((queries != 0).astype(np.float32) @ (rows[span] != 0).astype(np.float32).T)
            squares = jaccard_lengths(n_shared, count_set(queries)[:, None] + count_set(rows[span])) ** 2
        else:
            products = dense(queries.astype(np.float64) @ rows[span].astype(np.float64).T)
            squares = squared_norms(queries)[:, None] + squared_norms(rows[span]) - 2 * products
        yield np.arange(len(squares)), span.start, squares


def _tiles_in_reach(queries: Array, rows: Array, reach: Array) -> Iterator[tuple[Array, int, Array]]:
    """Rows in cell order lie in small balls, most of which are beyond a query's squared `reach`."""
    origin = _origin(queries)
    # With these two more columns on each side, `left @ right.T` is the squared distances.
    left = np.column_stack([-2 * (queries - origin), squared_norms(queries - origin), np.ones(len(queries))])
    for span in tiles(len(rows), BALL_ROWS):
        base = rows[span] - origin
        right, centre = np.column_stack([base, np.ones(len(base)), squared_norms(base)]), base.mean(axis=0)
        gaps = left @ np.append(centre, [1, centre @ centre]) - 1e-12 * (left[:, -2] + centre @ centre)
        radius = np.sqrt(squared_norms(base - centre).max())
        near = np.flatnonzero(gaps <= 1.000001 * (radius + np.sqrt(np.maximum(reach, 0))) ** 2)
        yield from ((near[some], span.start, left[near[some]] @ right.T) for some in tiles(len(near), 192))


@compiled
def _keep_nearest(tile: Array, which: Array, own: Array, first: int, positions: Array, squares: Array) -> None:
    k = positions.shape[1]
    for at, query in enumerate(which):
        farthest = squares[query, k - 1]
        for row in range(tile.shape[1]):
            square = tile[at, row]
            if square < farthest and first + row != own[query]:
                place = k - 1
                while place and squares[query, place - 1] > square:
                    positions[query, place] = positions[query, place - 1]
                    squares[query, place] = squares[query, place - 1]
                    place -= 1
                positions[query, place], squares[query, place] = first + row, square
                farthest = squares[query, k - 1]


@vectorised
def _count_below(
    tile: Array, which: Array, own: Array, first: int, limits: Array, widest: Array, counts: Array
) -> None:
    close = np.empty(tile.shape[1] + 1)
    for at, query in enumerate(which):
        reach, n_close = widest[query], np.uint64(0)
        if 0 <= own[query] - first < tile.shape[1]:
            tile[at, own[query] - first] = np.inf
        for row in range(tile.shape[1]):
            close[n_close] = tile[at, row]
            n_close += np.uint64(tile[at, row] <= reach)
        for column in range(limits.shape[1] if n_close else 0):
            limit, total = limits[query, column], 0
            for entry in range(n_close):
                total += close[entry] <= limit
            counts[query, column] += total
