"""The array types that every layer passes around, and what is done alike to dense and sparse rows."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import scipy.sparse as sp

type Array = npt.NDArray[Any]
type Sparse = sp.csr_array
type Rows = Array | Sparse


def stack(parts: Sequence[Rows]) -> Rows:
    """Join blocks of rows end to end. The result is sparse if any part is."""
    if len(parts) == 1:
        return parts[0]
    if any(sp.issparse(part) for part in parts):
        return sp.vstack([sp.csr_array(part) for part in parts], format="csr")
    return np.concatenate(parts)


def dense(rows: Rows) -> Array:
    return rows if isinstance(rows, np.ndarray) else rows.toarray()


def buffers(rows: Rows) -> tuple[Array, ...]:
    """The flat arrays that hold the rows, values first."""
    return (rows,) if isinstance(rows, np.ndarray) else (rows.data, rows.indices, rows.indptr)


def offsets(counts: npt.ArrayLike) -> Array:
    """Where each of some consecutive runs starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def run_of(starts: npt.ArrayLike, positions: npt.ArrayLike) -> Array:
    """The run, such as a block, that each position lies in, given where the runs start."""
    return np.asarray(np.searchsorted(starts, positions, side="right") - 1)


def from_counts(values: Array, columns: Array, counts: npt.ArrayLike, width: int) -> Sparse:
    """Sparse rows from their entries in row order. The order within a row, and stored zeros, are kept."""
    indptr = offsets(counts)
    index = np.int32 if max(width, len(values)) < 2**31 else np.int64
    parts = values, columns.astype(index, copy=False), indptr.astype(index)
    return sp.csr_array(parts, shape=(len(indptr) - 1, width))


def entry_rows(rows: Sparse) -> Array:
    """The row of each stored entry."""
    return np.repeat(np.arange(rows.shape[0], dtype=rows.indices.dtype), np.diff(rows.indptr))


def with_values(rows: Sparse, values: Array) -> Sparse:
    """The same entries with other values."""
    return sp.csr_array((values, rows.indices, rows.indptr), shape=rows.shape)


def keep_entries(rows: Sparse, keep: Array) -> Sparse:
    """Only the stored entries marked in `keep`."""
    if keep.all():
        return rows
    return from_counts(rows.data[keep], rows.indices[keep], np.diff(offsets(keep)[rows.indptr]), rows.shape[1])


def groups(labels: Array) -> Iterator[tuple[int, Array]]:
    """Each distinct label, ascending, with the positions that hold it."""
    if not len(labels):
        return
    order = np.arange(len(labels)) if (labels[1:] >= labels[:-1]).all() else np.argsort(labels, kind="stable")
    ordered = labels[order]
    for positions in np.split(order, np.flatnonzero(ordered[1:] != ordered[:-1]) + 1):
        yield int(labels[positions[0]]), positions


def lowest_in_groups(group: Array, scores: Array, count: int) -> Array:
    """The positions of the `count` lowest scores in each group from 0, in order of group."""
    order = np.argsort(scores)
    order = order[np.argsort(group[order], kind="stable")]
    ranks = np.arange(len(order)) - np.searchsorted(group[order], group[order])
    return order[(ranks < count) & (group[order] >= 0)]


def tiles(length: int, size: int) -> Iterator[slice]:
    """Consecutive slices of at most `size` that cover `length`."""
    size = max(size, 1)
    return (slice(start, min(start + size, length)) for start in range(0, length, size))


def as_run(positions: Array) -> Array | slice:
    """Ascending positions as a slice if they have no gap, so that indexing by them copies nothing."""
    unbroken = len(positions) and positions[-1] - positions[0] < len(positions)
    return slice(positions[0], positions[-1] + 1) if unbroken else positions


def leading_entries(rows: Sparse, count: int) -> Sparse:
    """The first stored entries of each row."""
    return keep_entries(rows, np.arange(rows.nnz) - rows.indptr[entry_rows(rows)] < count)


def replace_rows(rows: Sparse, positions: Array, fresh: Sparse) -> Sparse:
    order = np.arange(rows.shape[0])
    order[positions] = rows.shape[0] + np.arange(len(positions))
    return sp.vstack([rows, fresh], format="csr")[order]


def as_entries(rows: Rows) -> Sparse:
    """Every entry of a dense matrix is a distance, zeros included. Of a sparse one, only the stored entries are."""
    if not isinstance(rows, np.ndarray):
        return rows
    n, width = rows.shape
    return from_counts(rows.ravel(), np.tile(np.arange(width), n), np.full(n, width), width)


def nearest_entries(rows: Sparse, k: int) -> Sparse:
    """The k smallest entries of each row, in ascending order."""
    order = np.lexsort((rows.indices, rows.data, entry_rows(rows)))
    ordered = from_counts(rows.data[order].astype(np.float32), rows.indices[order], np.diff(rows.indptr), rows.shape[1])
    return leading_entries(ordered, k)
