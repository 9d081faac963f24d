"""Sparse products. Two vectors take little more than the time that SciPy takes for one."""

from collections.abc import Callable

import numpy as np

from mfpipe.arrays import Array, Sparse, tiles
from mfpipe.kernels.jit import compiled


def by_pairs(function: Callable[[Array], Array], block: Array) -> Array:
    """Apply a function of interleaved pairs of vectors to all the columns of a block."""
    result = np.empty(block.shape, order="F")
    for columns in tiles(block.shape[1], 2):
        pair, width = np.zeros((len(block), 2)), columns.stop - columns.start
        pair[:, :width] = block[:, columns]
        result[:, columns] = function(pair.ravel()).reshape(-1, 2)[:, :width]
    return result


def times_pair(matrix: Sparse, pair: Array) -> Array:
    """For the two vectors interleaved in one flat array, their two products likewise."""
    unsigned, products = f"u{matrix.indices.itemsize}", np.empty(2 * matrix.shape[0])
    _times_pair(matrix.indptr.view(unsigned), matrix.indices.view(unsigned), matrix.data, pair.reshape(-1, 2), products)
    return products


@compiled
def _times_pair(starts: Array, columns: Array, values: Array, pair: Array, products: Array) -> None:
    for row in range(len(starts) - 1):
        first = second = 0.0
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            first += values[entry] * pair[columns[entry], 0]
            second += values[entry] * pair[columns[entry], 1]
        products[2 * row], products[2 * row + 1] = first, second


@compiled
def add_products(places: Array, values: Array, transposed: bool, vectors: Array, products: Array) -> None:
    """Add the matrix with these (entries, 2) rows and columns, times the (b, n) vectors, to their products."""
    to, source = int(transposed), 1 - int(transposed)
    for vector in range(len(vectors)):
        for entry in range(len(values)):
            products[vector, places[entry, to]] += values[entry] * vectors[vector, places[entry, source]]
