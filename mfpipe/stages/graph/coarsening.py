"""A graph small enough to hold, made from one that is not: the rows of each cell become one node."""

import itertools

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, Sparse, entry_rows, nearest_entries
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.stages.graph.fitted_graph import Graph

MOST_EDGES = 2**22  # About the most that a coarse graph has.
FEWEST_LINKS = 16  # That a node keeps.


def cells_as_nodes(graph: Graph, starts: Array, group: Array) -> tuple[Array, Array]:
    """The node of each fitted row, and the group of each node. A cell has a node for each `group` of rows in it.

    `starts` are those of the blocks, among the fitted rows.
    """
    n_groups, n_nodes, node, groups = int(group.max()) + 1, 0, np.empty(len(group), np.int32), []
    for block, (start, stop) in enumerate(itertools.pairwise(starts)):
        homes = graph.cells.homes(block)[graph.piece(block) >= 0]
        keys, own = np.unique(homes * n_groups + group[start:stop], return_inverse=True)
        node[start:stop] = own + n_nodes
        groups.append(keys % n_groups)
        n_nodes += len(keys)
    return node, np.concatenate(groups)


def between_nodes(weights: BlockedMatrix, node: Array, n_nodes: int) -> Sparse:
    """The summed weights between nodes, and within each. A node keeps only its heaviest links if they are too many."""
    parts, n_links = [], max(FEWEST_LINKS, MOST_EDGES // n_nodes // 2)
    for block, (start, stop) in enumerate(itertools.pairwise(weights.starts)):
        if start < stop:
            lists, own = weights.read_once(block), node[start:stop]
            ends = (own - own.min())[entry_rows(lists)], node[lists.indices]
            summed = sp.csr_array((lists.data, ends), shape=(np.ptp(own) + 1, n_nodes))
            parts.append(-nearest_entries(-summed, n_links))
    links = sp.vstack(parts, format="csr")
    return links.maximum(links.T).tocsr()
