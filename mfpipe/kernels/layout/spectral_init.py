"""A rough Laplacian eigenmap in the time of a few products, to start a layout from (Koren, Carmel and Harel, 2002)."""

import numpy as np
import scipy.linalg

from mfpipe.arrays import Array, Sparse, from_counts
from mfpipe.kernels.jit import compiled

COARSEST = 400  # Nodes. A graph this small is solved by a dense eigensolve.
CLUMP = 8  # The nodes that are merged into one of the next coarser graph.
SMOOTHING_STEPS = 4  # Of a lazy random walk at each level, which spreads out the nodes of a clump.


def rough_eigenmap(weights: Sparse, count: int) -> Array:
    """(n, count) coordinates for a connected graph: solved on a coarsened graph, and smoothed on the way back."""
    n, degrees = weights.shape[0], weights.sum(axis=1)[:, None]
    if n <= max(COARSEST, 4 * CLUMP * count):
        # The leading eigenvectors of D^-½ W D^-½, without the first, which is trivial.
        walk, first = weights.toarray() / np.sqrt(degrees) / np.sqrt(degrees.T), max(n - count - 1, 0)
        vectors = scipy.linalg.eigh(walk.astype(np.float64), subset_by_index=(first, n - 1))[1][:, -2::-1]
        return np.pad(vectors / np.sqrt(degrees), ((0, 0), (0, count - vectors.shape[1]))).astype(np.float32)
    clump = _clumps(weights.indptr, weights.indices, weights.data)
    members = from_counts(np.ones(n, weights.dtype), clump, np.ones(n, int), clump.max() + 1)
    coordinates = rough_eigenmap(members.T.tocsr() @ weights @ members, count)[clump]
    for _ in range(SMOOTHING_STEPS):
        coordinates = 0.25 * coordinates + 0.75 * (weights @ coordinates) / degrees
    return coordinates


@compiled
def _clumps(starts: Array, columns: Array, weights: Array) -> Array:
    """Each free node takes its strongest free neighbours. One that finds none joins its strongest neighbour."""
    clump, count = np.full(len(starts) - 1, -1), 0
    for node in range(len(clump)):
        if clump[node] >= 0:
            continue
        clump[node] = count
        for taken in range(1, CLUMP):
            free = held = -1
            for entry in range(starts[node], starts[node + 1]):
                if clump[columns[entry]] < 0:
                    free = entry if free < 0 or weights[entry] > weights[free] else free
                elif columns[entry] != node:
                    held = entry if held < 0 or weights[entry] > weights[held] else held
            if free < 0:
                if taken == 1 and held >= 0:
                    clump[node], count = clump[columns[held]], count - 1
                break
            clump[columns[free]] = count
        count += 1
    return clump
