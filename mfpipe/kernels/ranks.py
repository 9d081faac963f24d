"""Nearest rows and distance ranks against a whole block, by brute force and without an n-by-n matrix."""

from collections.abc import Iterator

import numpy as np

from mfpipe.arrays import Array, Rows, tiles
from mfpipe.kernels.distances import all_distances, squared_norms
from mfpipe.kernels.jit import compiled, vectorised

TIE = 1e-9  # Squared distances this close, relatively, are equal.


def nearest_in(queries: Rows, own: Array, rows: Rows, k: int, manhattan: bool) -> tuple[Array, Array]:
    """(m, k) positions and squared distances of the nearest rows, ascending. `own` is each query's own position, which
    is passed over, or -1. Short lists end in -1 and infinity."""
    positions, squares = np.full((len(own), k), -1, np.int64), np.full((len(own), k), np.inf)
    for some, span, tile in _square_tiles(queries, rows, manhattan):
        _keep_nearest(tile, own[some], span.start, positions[some], squares[some])
    return positions, squares


def count_nearer(queries: Rows, own: Array, rows: Rows, squares: Array, manhattan: bool) -> Array:
    """(m, 2, t): for each of a query's t squared distances, the rows that are nearer, and those nearer or as near."""
    limits = np.hstack([squares * (1 - TIE), squares * (1 + TIE)])
    if isinstance(queries, np.ndarray) and not manhattan:  # The rounding of the matrix product.
        limits += np.outer(1e-14 * squared_norms(queries - _origin(queries)), np.repeat([-1, 1], squares.shape[1]))
    counts = np.zeros(limits.shape, np.int64)
    for some, span, tile in _square_tiles(queries, rows, manhattan):
        _count_below(tile, own[some], span.start, limits[some], counts[some])
    return counts.reshape(len(own), 2, -1)


def ranks_from(counts: Array, k: int) -> Array:
    """Ranks from 1. A few tied rows all get the best rank among them, so that a grid can score perfectly. Many get the
    middle one, so that a collapse cannot."""
    nearer, tied = counts[:, 0], counts[:, 1] - counts[:, 0]
    return np.where(tied <= 4 * k, nearer + 1, nearer + (tied + 1) / 2)


def _origin(queries: Array) -> Array:
    return np.median(queries[:: len(queries) // 64 + 1], axis=0).astype(np.float64)


def _square_tiles(queries: Rows, rows: Rows, manhattan: bool) -> Iterator[tuple[slice, slice, Array]]:
    for span in tiles(rows.shape[0], 1024):
        base = rows[span]
        if manhattan:
            yield slice(None), span, all_distances(queries, base, True, np.float64) ** 2
        elif not isinstance(queries, np.ndarray):
            products = (queries.astype(np.float64) @ base.astype(np.float64).T).toarray()
            yield slice(None), span, squared_norms(queries)[:, None] + squared_norms(base) - 2 * products
        else:
            if not span.start:
                origin = _origin(queries)
                left = np.column_stack(
                    [-2 * (queries - origin), squared_norms(queries - origin), np.ones(len(queries))]
                )
            base = base - origin
            right = np.vstack([base.T, np.ones(len(base)), squared_norms(base)])
            yield from ((some, span, left[some] @ right) for some in tiles(len(left), 96))


@compiled
def _keep_nearest(tile: Array, own: Array, first: int, positions: Array, squares: Array) -> None:
    k = positions.shape[1]
    for query in range(len(tile)):
        farthest = squares[query, k - 1]
        for row in range(tile.shape[1]):
            square = tile[query, row]
            if square < farthest and first + row != own[query]:
                place = k - 1
                while place and squares[query, place - 1] > square:
                    positions[query, place], squares[query, place] = (
                        positions[query, place - 1],
                        squares[query, place - 1],
                    )
                    place -= 1
                positions[query, place], squares[query, place] = first + row, square
                farthest = squares[query, k - 1]


@vectorised
def _count_below(tile: Array, own: Array, first: int, limits: Array, counts: Array) -> None:
    close = np.empty(tile.shape[1] + 1)
    for query in range(len(tile)):
        widest, n_close = 0.0, np.uint64(0)
        for limit in limits[query]:
            widest = max(widest, limit)
        if 0 <= own[query] - first < tile.shape[1]:
            tile[query, own[query] - first] = np.inf
        for row in range(tile.shape[1]):
            close[n_close] = tile[query, row]
            n_close += np.uint64(tile[query, row] <= widest)
        for column in range(limits.shape[1] if n_close else 0):
            limit, total = limits[query, column], 0
            for entry in range(n_close):
                total += close[entry] <= limit
            counts[query, column] += total
