"""Hashes that find identical rows, and that draw rows at random wherever they happen to be stored."""

import numpy as np

from mfpipe.arrays import Array, Rows, entry_rows
from mfpipe.kernels.jit import compiled
from mfpipe.kernels.neighbors.distances import pair_distances


def scramble(numbers: Array, seed: int) -> Array:
    """A seeded uint64 for each number that looks random, by the finaliser of SplitMix64."""
    z = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z += np.uint64(seed * 0xD1B54A32D192ED03 % 2**64)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def first_copies(rows: Rows) -> Array:
    """For each row, the position of the first row that equals it. Sparse rows must not store zeros."""
    first = np.arange(rows.shape[0])
    hashes, unsettled = _row_hashes(rows), first.copy()
    while len(unsettled):  # Again only after a collision.
        _, earliest, label = np.unique(hashes[unsettled], return_index=True, return_inverse=True)
        claimed = unsettled[earliest[label]]
        unsettled, claimed = unsettled[claimed != unsettled], claimed[claimed != unsettled]
        equal = pair_distances(rows, rows, unsettled, claimed, "manhattan") == 0
        first[unsettled[equal]] = claimed[equal]
        unsettled = unsettled[~equal]
    return first


def _row_hashes(rows: Rows) -> Array:
    hashes = np.zeros(rows.shape[0], np.uint64)
    if isinstance(rows, np.ndarray):
        bits = np.ascontiguousarray(rows).view(f"u{rows.itemsize}")
        minus_zero = np.uint64(1 << (8 * rows.itemsize - 1))  # The bits of -0.0, which must hash as 0.0 does.
        _hash_dense(bits, scramble(np.arange(rows.shape[1]), 0), minus_zero, hashes)
    else:
        bits = rows.data.view(f"u{rows.data.itemsize}")
        np.add.at(hashes, entry_rows(rows), scramble(bits ^ scramble(rows.indices, 0), 0))
    return hashes


@compiled
def _hash_dense(bits: Array, salts: Array, minus_zero: np.uint64, hashes: Array) -> None:
    for row in range(len(hashes)):
        total = np.uint64(0)
        for column in range(len(salts)):
            value = np.uint64(bits[row, column])
            z = ((np.uint64(0) if value == minus_zero else value) ^ salts[column]) * np.uint64(0x9E3779B97F4A7C15)
            total += z ^ (z >> np.uint64(32))
        hashes[row] = total
