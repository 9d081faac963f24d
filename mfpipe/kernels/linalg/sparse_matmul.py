"""Sparse products. Up to four vectors take little more than the time that SciPy takes for one."""

from collections.abc import Callable

import numpy as np

from mfpipe.arrays import Array, Sparse, tiles
from mfpipe.kernels.jit import compiled


def by_column_groups(function: Callable[[Array], Array], block: Array, width: int) -> Array:
    """Apply a function of C-ordered (n, width) arrays to an (n, b) block, padding the last group with zeros."""
    result = np.empty(block.shape, order="F")
    for columns in tiles(block.shape[1], width):
        group, filled = np.zeros((len(block), width)), columns.stop - columns.start
        group[:, :filled] = block[:, columns]
        result[:, columns] = function(group)[:, :filled]
    return result


def multiply(matrix: Sparse, vectors: Array, products: Array, first: int, last: int) -> None:
    """Write rows `first` to `last` of `matrix @ vectors` into `products`. `vectors` is (n, 2) or (n, 4)."""
    unsigned = f"u{matrix.indices.itemsize}"
    starts = matrix.indptr[first : last + 1].view(unsigned)
    _multiply(starts, matrix.indices.view(unsigned), matrix.data, vectors, products[first:last])


@compiled
def _multiply(starts: Array, columns: Array, values: Array, vectors: Array, products: Array) -> None:
    wide = vectors.shape[1] == 4
    for row in range(len(products)):
        a = b = c = d = 0.0
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            value, column = values[entry], columns[entry]
            a, b = a + value * vectors[column, 0], b + value * vectors[column, 1]
            if wide:
                c, d = c + value * vectors[column, 2], d + value * vectors[column, 3]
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
