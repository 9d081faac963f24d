"""Distances between rows. Those that are kept come from subtraction in float64, which cannot cancel."""

import numpy as np

from mfpipe.arrays import Array, Rows, buffers, tiles
from mfpipe.kernels.jit import compiled, vectorised
from mfpipe.kernels.neighbors.bits import jaccard_lengths


def pair_distances(a: Rows, b: Rows, i: Array, j: Array, metric: str = "euclidean") -> Array:
    """The distance from `a[i[p]]` to `b[j[p]]` for each p. It is never less than the Euclidean one.

    Under "jaccard" it is the length that `bits` defines. Rows under any other metric but "manhattan" have been prepared
    so that their Euclidean distance serves.
    """
    i, j = np.ascontiguousarray(i, np.int64).view(np.uint64), np.ascontiguousarray(j, np.int64).view(np.uint64)
    if metric == "jaccard":
        return jaccard_lengths(*_overlaps(a, b, i, j))
    out, manhattan = np.empty(len(i)), metric == "manhattan"
    if isinstance(a, np.ndarray):
        _dense_pairs(a, b, i, j, manhattan, out)
    else:
        _sparse_pairs(buffers(a), buffers(b), i, j, manhattan, np.zeros(a.shape[1]), out)
    return out


def all_distances(a: Rows, b: Rows, metric: str, dtype: type = np.float32) -> Array:
    """(len(a), len(b)), all by subtraction."""
    m, n = a.shape[0], b.shape[0]
    distances: Array = np.empty((m, n), dtype)
    for tile in tiles(n, 2**16 // max(m, 1)):
        j, i = np.divmod(np.arange(tile.start * m, tile.stop * m), m)
        distances[:, tile] = pair_distances(a, b, i, j, metric).reshape(-1, m).T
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


def _overlaps(a: Rows, b: Rows, i: Array, j: Array) -> Array:
    """(2, pairs): the columns that are non-zero in both rows, and the sum of the two rows' non-zero columns."""
    counts = np.empty((2, len(i)), np.int64)
    if isinstance(a, np.ndarray):
        _dense_overlaps(a, b, i, j, counts)
    else:
        _sparse_overlaps(buffers(a), buffers(b), i, j, np.zeros(a.shape[1], np.uint8), counts)
    return counts


@vectorised
def _dense_overlaps(a: Array, b: Array, i: Array, j: Array, counts: Array) -> None:
    for pair in range(len(i)):
        x, y, shared, total = i[pair], j[pair], np.int64(0), np.int64(0)
        for column in range(a.shape[1]):
            in_a, in_b = np.int64(a[x, column] != 0), np.int64(b[y, column] != 0)
            shared, total = shared + (in_a & in_b), total + in_a + in_b
        counts[0, pair], counts[1, pair] = shared, total


@compiled
def _sparse_overlaps(
    a: tuple[Array, ...], b: tuple[Array, ...], i: Array, j: Array, marks: Array, counts: Array
) -> None:
    """The rows must not store zeros. Each pair's first row is marked in `marks`, which is all zeros between pairs."""
    (_, a_columns, a_starts), (_, b_columns, b_starts) = a, b
    for pair in range(len(i)):
        in_a = a_columns[a_starts[i[pair]] : a_starts[i[pair] + np.uint64(1)]]
        in_b, shared = b_columns[b_starts[j[pair]] : b_starts[j[pair] + np.uint64(1)]], np.int64(0)
        for column in in_a:
            marks[np.uint64(column)] = 1
        for column in in_b:
            shared += np.int64(marks[np.uint64(column)])
        for column in in_a:
            marks[np.uint64(column)] = 0
        counts[0, pair], counts[1, pair] = shared, len(in_a) + len(in_b)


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
