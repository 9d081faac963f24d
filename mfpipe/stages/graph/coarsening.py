"""A graph small enough to hold, made from one that is not: the rows of each cell become one node."""

import itertools
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, Sparse, entry_rows, keep_entries, nearest_entries
from mfpipe.kernels.clusters.moves import vote
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.stages.graph.fitted_graph import Graph

MOST_EDGES = 2**22  # About the most that a coarse graph has.
GROWN_CELLS, MOST_PASSES = 1024, 100
FEWEST_LINKS = 16  # That a node keeps.


def cells_as_nodes(graph: Graph, weights: BlockedMatrix, group: Array) -> tuple[Array, Array]:
    """The node of each fitted row, and the group of each node. A cell has a node for each `group` of rows in it."""
    n_groups, n_nodes, node, groups = int(group.max()) + 1, 0, np.empty(len(group), np.int32), []
    for rows, homes in _cells(graph, weights):
        keys, own = np.unique(homes * n_groups + group[rows], return_inverse=True)
        node[rows] = own + n_nodes
        groups.append(keys % n_groups)
        n_nodes += len(keys)
    return node, np.concatenate(groups)


def _cells(graph: Graph, weights: BlockedMatrix) -> Iterator[tuple[slice, Array]]:
    """Runs of the fitted rows that share no cell with others, and the cell of each row."""
    if graph.cells.metric == "precomputed":
        yield slice(None), _grown_cells(weights)
        return
    for block, ends in enumerate(itertools.pairwise(weights.starts)):
        yield slice(*ends), graph.cells.homes(block)[graph.piece(block) >= 0]


def _grown_cells(weights: BlockedMatrix) -> Array:
    """A precomputed graph has no cells of its own, so they grow from random rows, by an edge in each pass."""
    cell, n_seeds = np.full(weights.n_rows, -1), min(GROWN_CELLS, weights.n_rows // 16 + 1)
    cell[np.random.default_rng(0).choice(weights.n_rows, n_seeds, replace=False)] = np.arange(n_seeds)
    for _ in range(MOST_PASSES):
        before = cell.copy()
        for block, (start, stop) in enumerate(itertools.pairwise(weights.starts)):
            if len(free := np.flatnonzero(before[start:stop] < 0)):
                lists = weights.read_once(block)[free]
                reached = keep_entries(lists, before[lists.indices] >= 0)
                cell[start + free] = vote(reached, reached.data, before[reached.indices])
        if np.array_equal(cell, before):
            break
    return cell + 1


def between_nodes(weights: BlockedMatrix, node: Array, n_nodes: int) -> Sparse:
    """The summed weights between nodes, and within each. A node keeps only its heaviest links if they are too many."""
    links, n_links = sp.csr_array((n_nodes, n_nodes), dtype=np.float32), max(FEWEST_LINKS, MOST_EDGES // n_nodes // 2)
    for block, start in enumerate(weights.starts[:-1]):
        lists = weights.read_once(block)
        summed = sp.csr_array((lists.data, (node[start + entry_rows(lists)], node[lists.indices])), shape=links.shape)
        links = links + summed
        if links.nnz > MOST_EDGES:
            links = -nearest_entries(-links, n_links).sorted_indices()
    links = -nearest_entries(-links, n_links)
    return links.maximum(links.T).tocsr()
