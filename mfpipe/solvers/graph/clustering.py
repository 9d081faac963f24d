"""Three ways to cluster the nodes of a symmetric graph that fits in memory. Each gives a number to each node."""

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, Sparse, tiles
from mfpipe.errors import ConvergenceError
from mfpipe.solvers.eigen.lanczos import Accuracy, Eigenproblem, largest_eigenpairs
from mfpipe.solvers.eigen.vectors import InMemory

LEIDEN_CYCLES = 2  # As scanpy advises.
# k-means needs the subspace only roughly, and eigenvalues this close to the next cut the graph equally well.
ACCURACY = Accuracy(angle=0.05, tie=1e-4, most_steps=3000)
SPREADING_STEPS, MOST_SPREADING_STEPS = 20, 300
DAMPING = 0.9  # Of a label's weight, with each step away from its row.
CLASSES_AT_ONCE = 16


def leiden(links: Sparse, resolution: float, seed: int) -> Array:
    """By modularity (Traag, Waltman and van Eck, 2019).

    The library miscounts an edge from a node to itself, and then merges far too much. So such a node gets a twin that
    hangs from it alone: with the twin in the node's cluster, every modularity is as it was.
    """
    from graspologic_native import leiden_csr

    n, loops = links.shape[0], links.diagonal()
    if loops.any():
        to_twins = sp.diags_array(loops / 2, format="csr")[:, np.flatnonzero(loops)]
        links = sp.block_array([[links - sp.diags_array(loops), to_twins], [to_twins.T, None]], format="csr")
        links.sort_indices()
    edges = links.indptr.astype(np.int64), links.indices.astype(np.int32), links.data.astype(float)
    _, found = leiden_csr(*edges, links.shape[0], resolution=resolution, iterations=LEIDEN_CYCLES, seed=seed)
    return np.array([found[node] for node in range(n)], np.int32)


def spectral(links: Sparse, piece: Array, n_rows: Array, count: int, seed: int) -> Array:
    """k-means on the leading eigenvectors of D^-½ W D^-½, with rows of unit length (Ng, Jordan and Weiss, 2001).

    Each node stands for `n_rows`. The pieces, of which there are at most `count`, give the first eigenvectors.
    """
    from sklearn.cluster import KMeans

    n_pieces, roots = piece.max() + 1, np.sqrt(links.sum(axis=1, dtype=np.float64))
    if n_pieces == count:
        return piece
    lengths = np.sqrt(np.bincount(piece, roots**2))
    known = sp.csr_array((roots / lengths[piece], (np.arange(len(piece)), piece)))
    walk = sp.diags_array(1 / roots) @ links @ sp.diags_array(1 / roots)

    def lazy_walk(block: Array) -> Array:
        """Its eigenvalues are from 0 to 1, and 0 along the known vectors."""
        return np.asarray((block + walk @ block) / 2 - known @ (known.T @ block))

    problem = Eigenproblem(InMemory(len(piece)), lazy_walk, known[:, [0]].toarray(), ACCURACY)
    try:
        points = np.hstack([known.toarray(), largest_eigenpairs(problem, count - n_pieces).vectors])
    except ConvergenceError:
        raise ConvergenceError("The eigensolve did not converge. Try other --n-clusters, or --resolution.") from None
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    return np.asarray(KMeans(count, n_init=5, random_state=seed).fit_predict(points, sample_weight=n_rows), np.int32)


def spread(links: Sparse, known: Sparse) -> Array:
    """Label spreading (Zhou and others, 2004), from the (nodes, classes) counts of known labels.

    A node that no label reaches gets -1.
    """
    n, scale = links.shape[0], sp.diags_array(1 / np.sqrt(links.sum(axis=1, dtype=np.float64)))
    walk, winners, most = DAMPING * (scale @ links @ scale), np.full(n, -1, np.int32), np.zeros(n)
    for classes in tiles(known.shape[1], CLASSES_AT_ONCE):
        weights = sources = known[:, classes].toarray().astype(float)
        for step in range(MOST_SPREADING_STEPS):
            n_reached, weights = np.count_nonzero(weights), walk @ weights + sources
            if step >= SPREADING_STEPS and np.count_nonzero(weights) == n_reached:
                break
        better = weights.max(axis=1) > most
        winners[better], most[better] = classes.start + weights[better].argmax(axis=1), weights[better].max(axis=1)
    return winners
