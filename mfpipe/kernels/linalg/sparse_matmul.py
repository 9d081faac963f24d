"""Sparse products. Up to four vectors take little more than the time that SciPy takes for one."""

from collections.abc import Callable

import numpy as np

from mfpipe.arrays import Array, Sparse, tiles
from mfpipe.kernels.jit import compiled


def in_lanes(function: Callable[[Array], Array], block: Array, n_lanes: int) -> Array:
    """Apply a function of (n, n_lanes) arrays in row order to all the columns of a block."""
    result = np.empty(block.shape, order="F")
    for columns in tiles(block.shape[1], n_lanes):
        lanes, width = np.zeros((len(block), n_lanes)), columns.stop - columns.start
        lanes[:, :width] = block[:, columns]
        result[:, columns] = function(lanes)[:, :width]
    return result


def multiply(matrix: Sparse, lanes: Array, products: Array, first: int, last: int) -> None:
    """Write some rows of the matrix times 2 or 4 lanes."""
    unsigned = f"u{matrix.indices.itemsize}"
    starts = matrix.indptr[first : last + 1].view(unsigned)
    _multiply(starts, matrix.indices.view(unsigned), matrix.data, lanes, products[first:last])


@compiled
def _multiply(starts: Array, columns: Array, values: Array, lanes: Array, products: Array) -> None:
    wide = lanes.shape[1] == 4
    for row in range(len(products)):
        a = b = c = d = 0.0
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            value, column = values[entry], columns[entry]
            a, b = a + value * lanes[column, 0], b + value * lanes[column, 1]
            if wide:
                c, d = c + value * lanes[column, 2], d + value * lanes[column, 3]
        products[row, 0], products[row, 1] = a, b
        if wide:
            products[row, 2], products[row, 3] = c, d


@compiled
def add_products(places: Array, values: Array, transposed: bool, vectors: Array, products: Array) -> None:
    """Add the matrix with these (entries, 2) rows and columns, times the (b, n) vectors, to their products."""
    to, source = int(transposed), 1 - int(transposed)
    for vector in range(len(vectors)):
        for entry in range(len(values)):
            products[vector, places[entry, to]] += values[entry] * vectors[vector, places[entry, source]]
