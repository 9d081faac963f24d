"""Distances between rows. Those that are kept come from subtraction in float64, which cannot cancel."""

import numpy as np

from mfpipe.arrays import Array, Rows, buffers, tiles
from mfpipe.kernels.jit import compiled, vectorised


def pair_distances(a: Rows, b: Rows, i: Array, j: Array, manhattan: bool = False) -> Array:
    """The distance from `a[i[p]]` to `b[j[p]]` for each p."""
    out = np.empty(len(i))
    i, j = np.ascontiguousarray(i, np.int64).view(np.uint64), np.ascontiguousarray(j, np.int64).view(np.uint64)
    if isinstance(a, np.ndarray):
        _dense_pairs(a, b, i, j, manhattan, out)
    else:
        _sparse_pairs(buffers(a), buffers(b), i, j, manhattan, np.zeros(a.shape[1]), out)
    return out


def all_distances(a: Rows, b: Rows, manhattan: bool, dtype: type = np.float32) -> Array:
    """(len(a), len(b)), all by subtraction."""
    m, n = a.shape[0], b.shape[0]
    distances: Array = np.empty((m, n), dtype)
    for tile in tiles(n, 2**16 // max(m, 1)):
        j, i = np.divmod(np.arange(tile.start * m, tile.stop * m), m)
        distances[:, tile] = pair_distances(a, b, i, j, manhattan).reshape(-1, m).T
    return distances


def squared_distances(a: Array, b: Array) -> Array:
    """All (len(a), len(b)) squared distances by a matrix product, rounded down so that none is too large."""
    origin = a[:1].astype(np.float64)
    a, b = a - origin, b - origin
    squares = a @ (-2 * b.T)
    squares += (1 - 1e-13) * squared_norms(a)[:, None]
    squares += (1 - 1e-13) * squared_norms(b)
    return np.maximum(squares, 0, out=squares)


def squared_norms(rows: Rows) -> Array:
    if isinstance(rows, np.ndarray):
        return np.einsum("ij,ij->i", rows, rows, dtype=np.float64)
    return rows.astype(np.float64).power(2).sum(axis=1)


@vectorised
def _dense_pairs(a: Array, b: Array, i: Array, j: Array, manhattan: bool, out: Array) -> None:
    for pair in range(len(out)):
        x, y, total = i[pair], j[pair], 0.0
        if manhattan:
            for column in range(a.shape[1]):
                total += abs(np.float64(a[x, column]) - np.float64(b[y, column]))
        else:
            for column in range(a.shape[1]):
                total += (np.float64(a[x, column]) - np.float64(b[y, column])) ** 2
        out[pair] = total if manhattan else np.sqrt(total)


@compiled
def _sparse_pairs(
    a: tuple[Array, ...], b: tuple[Array, ...], i: Array, j: Array, manhattan: bool, zeros: Array, out: Array
) -> None:
    """Each pair's first row is scattered into the dense `zeros`, which are restored afterwards.

    Merging two sorted lists of columns would make each step wait for the last.
    """
    (a_values, a_columns, a_starts), (b_values, b_columns, b_starts) = a, b
    for pair in range(len(out)):
        in_a = range(np.uint64(a_starts[i[pair]]), np.uint64(a_starts[i[pair] + np.uint64(1)]))
        in_b, total = range(np.uint64(b_starts[j[pair]]), np.uint64(b_starts[j[pair] + np.uint64(1)])), 0.0
        for entry in in_a:
            zeros[np.uint64(a_columns[entry])] = a_values[entry]
        for entry in in_b:
            column = np.uint64(b_columns[entry])
            gap, zeros[column] = zeros[column] - b_values[entry], 0
            total += abs(gap) if manhattan else gap * gap
        for entry in in_a:
            column = np.uint64(a_columns[entry])
            gap, zeros[column] = zeros[column], 0
            total += abs(gap) if manhattan else gap * gap
        out[pair] = total if manhattan else np.sqrt(total)
