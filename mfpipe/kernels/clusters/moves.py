"""Give each row the cluster that its edges favour. A row with no cluster has -1."""

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, Sparse, entry_rows
from mfpipe.kernels.jit import compiled


@compiled
def move_rows(
    starts: Array,
    columns: Array,
    weights: Array,
    first: int,
    is_fixed: Array,
    cluster: Array,
    volumes: Array,
    penalty: float,
) -> int:
    """Move each row of a block in turn to the cluster where it adds most modularity (Blondel and others, 2008).

    `cluster` and `is_fixed` are for all rows, and the block's start at `first`. `volumes` has each cluster's sum of
    degrees. `penalty` is the resolution over the total of those: with 0, the heaviest cluster wins.
    No cluster is left empty. Returns how many rows moved.
    """
    links, n_moved = np.zeros(len(volumes)), 0
    for row in range(len(starts) - 1):
        own, edges, degree = cluster[first + row], range(starts[row], starts[row + 1]), 0.0
        is_inside = True
        for edge in edges:
            is_inside &= cluster[columns[edge]] == own
        if is_inside or is_fixed[first + row]:
            continue
        for edge in edges:
            degree += weights[edge]
            if cluster[columns[edge]] >= 0:
                links[cluster[columns[edge]]] += weights[edge]
        best, most = own, -np.inf
        if own >= 0:
            others = volumes[own] - degree
            most = links[own] - penalty * degree * others if others > 1e-3 * degree else np.inf
        for edge in edges:
            other = cluster[columns[edge]]
            if other >= 0 and links[other]:
                gain, links[other] = links[other] - penalty * degree * volumes[other], 0
                if other != own and gain > most:
                    best, most = other, gain
        if best != own:
            if own >= 0:
                volumes[own] -= degree
            volumes[best] += degree
            cluster[first + row], n_moved = best, n_moved + 1
    return n_moved


def vote(lists: Sparse, weights: Array, theirs: Array) -> Array:
    """For each row of neighbour lists, the cluster with the most weight. `theirs` is the cluster of each entry.

    A row that equals its nearest neighbour takes that one's, and a row with no neighbour has none.
    """
    n_rows, linked = lists.shape[0], np.flatnonzero(np.diff(lists.indptr))
    votes = sp.csr_array((weights, (entry_rows(lists), theirs)), shape=(n_rows, theirs.max(initial=0) + 1))
    winners, nearest = np.full(n_rows, -1, np.int32), lists.indptr[linked]
    if len(linked):
        winners[linked] = np.where(lists.data[nearest] == 0, theirs[nearest], votes.argmax(axis=1)[linked])
    return winners
