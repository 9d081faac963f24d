"""Rows of bits: how they are stored for the Jaccard and Hamming metrics, and the lengths that stand for those.

Everything after `prepare` works with a *length*, which grows with the metric's distance and is Euclidean in some space.

- Hamming: rows are stored as 0 and 1. The length is their Euclidean distance, the root of the bits that differ.
- Jaccard: rows are stored at unit length. For a Jaccard distance D the length is sqrt(2D / (2 - D)), which is
  sqrt(2 - 2 Dice). The Dice coefficient never exceeds the cosine, so the Euclidean distance between stored rows never
  exceeds the length, and every filter that relies on that stays exact.
"""

import math

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, Rows, dense, entry_rows, stack, tiles, with_values

BITS_AT_ONCE = 2**20  # Unpacked together, on their way to sparse rows.


def count_set(rows: Rows) -> Array:
    """The non-zero values in each row. Shape (n,)."""
    return np.asarray((rows != 0).sum(axis=1))


def as_bits(rows: Rows, packed: bool, sparse: bool) -> Rows:
    """Boolean rows. The values of `packed` rows are bytes, as `np.packbits` gives them. Otherwise non-zero is true."""
    if not packed:
        return sp.csr_array(rows != 0) if sparse else dense(rows != 0)
    if not sparse:
        return _unpacked(rows)
    parts = tiles(max(rows.shape[0], 1), BITS_AT_ONCE // (8 * rows.shape[1]))
    return stack([sp.csr_array(_unpacked(rows[part])) for part in parts])


def stored_rows(bits: Rows, metric: str) -> Rows:
    """Boolean rows as the search takes them, in float32."""
    counts = np.maximum(count_set(bits), 1) if metric == "jaccard" else np.ones(bits.shape[0])
    heights = (1 / np.sqrt(counts)).astype(np.float32)
    return bits * heights[:, None] if isinstance(bits, np.ndarray) else with_values(bits, heights[entry_rows(bits)])


def nearest_bits(rows: Array, metric: str, packed: bool) -> Array:
    """Round mixtures of stored rows to the input's form: 0 and 1, or bytes if it was `packed`. In float64."""
    if metric == "jaccard":
        is_empty = np.linalg.norm(rows, axis=1, keepdims=True) < 0.5
        bits = (rows > rows.max(axis=1, keepdims=True) / 2) & ~is_empty
    else:
        bits = rows > 0.5
    return (np.packbits(bits, axis=1) if packed else bits).astype(np.float64)


def jaccard_lengths(n_shared: Array, n_total: Array) -> Array:
    """For pairs of sets, from the size of their intersection and the sum of their sizes. Two empty sets are equal."""
    return np.sqrt(2 * (n_total - 2 * n_shared) / np.maximum(n_total, 1))


def length_of(distance: float, metric: str, n_bits: int) -> float:
    """The length for a distance as SciPy defines it, rounded up so that rows at just that distance are within it."""
    square = 2 * distance / (2 - min(distance, 1)) if metric == "jaccard" else distance * n_bits
    return math.sqrt(square) * (1 + 1e-12)


def distances_of(lengths: Array, metric: str, n_bits: int) -> Array:
    """The distances that SciPy defines, for float64 lengths."""
    squares = lengths**2
    return 2 * squares / (2 + squares) if metric == "jaccard" else np.rint(squares) / n_bits


def _unpacked(rows: Rows) -> Array:
    return np.unpackbits(dense(rows).astype(np.uint8), axis=1).view(bool)
