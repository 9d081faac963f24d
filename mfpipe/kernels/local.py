"""The geometry of many small neighbourhoods at once."""

import numpy as np

from mfpipe.arrays import Array, Rows
from mfpipe.kernels.distances import pair_distances


def local_grams(centres: Rows, which: Array, others: Rows, neighbors: Array) -> Array:
    """(m, k, k) inner products of the steps from `centres[which]` to `others[neighbors]`, for (m, k) `neighbors`.

    They follow from distances alone, so dense and sparse rows take the same route.
    """
    m, k = neighbors.shape
    radial = pair_distances(centres, others, np.repeat(which, k), neighbors.ravel()).reshape(m, k) ** 2
    a, b = np.triu_indices(k, 1)
    across = pair_distances(others, others, neighbors[:, a].ravel(), neighbors[:, b].ravel()).reshape(m, -1) ** 2
    entries = np.hstack([(radial[:, a] + radial[:, b] - across) / 2, radial])
    layout = np.diag(len(a) + np.arange(k))
    layout[a, b] = layout[b, a] = np.arange(len(a))
    return entries.take(layout, axis=1)


def barycentric_weights(grams: Array, ridge: Array | float) -> Array:
    """(m, k) weights, summing to 1, that best rebuild each row from its neighbours (Roweis and Saul, 2000).

    `ridge`, one number or one for each row, is a share of the Gram matrix's trace.
    """
    trace = np.einsum("mkk->m", grams)
    regularised = grams / np.where(trace > 0, trace, 1)[:, None, None]
    np.einsum("mkk->mk", regularised)[...] += np.reshape(ridge, (-1, 1))
    weights = np.linalg.solve(regularised, np.ones((*grams.shape[:2], 1)))[..., 0]
    return weights / weights.sum(axis=1, keepdims=True)
