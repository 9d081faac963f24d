"""Open the closed classes of the directed graph.

A closed class is a group of rows whose neighbours all lie inside it. Each gives I - W a null vector of its own, which
collapses the embedding even though the undirected graph is connected.
"""

import itertools

import numpy as np

from mfpipe.arrays import entry_rows, keep_entries, nearest_entries, replace_rows
from mfpipe.execution import Job
from mfpipe.execution.shuffle import Shuffled
from mfpipe.kernels.paths.delta_stepping import merge_edges
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.solvers.graph.components import Components, find_components
from mfpipe.stages.graph.fitted_graph import Graph
from mfpipe.stages.graph.symmetrize import incoming_edges, reverse_edges, with_edges
from mfpipe.store import Outputs, Step

SMALL_CLASS = 200  # A class is small if it has fewer rows than this, and under a quarter of its piece's largest.


def open_classes(job: Job, graph: Graph) -> tuple[BlockedMatrix, BlockedMatrix | None]:
    """Lists in which only the largest class of each piece is closed, and anchors if any are needed.

    A row in any other closed class takes, as more neighbours, the outside rows that have it as theirs. That is too
    weak for a small, tight class, whose rows would still give all their weight to each other. So those also get
    anchors: a second list, of their nearest rows outside.
    """
    lists, anchors, n_blocks = graph.lists, None, graph.cells.n_blocks
    for attempt in itertools.count():
        classes = find_components(job, f"classes-{attempt}", lists, "strong")
        shut = job.once(f"closed-{attempt}", _shut, graph, classes, keep=False)
        if not shut.read(0, "shut").any():
            break
        if not attempt and shut.read(0, "small").any():
            outside = job.map("outside", n_blocks, _outside, graph, classes, shut, keep=False)
            anchors = BlockedMatrix(
                job.map("anchors", n_blocks, _anchors, graph, outside, keep=False), "lists", lists.starts
            )
        shuffled = reverse_edges(job, f"reverse-{attempt}", lists)
        opened = job.map(
            f"opened-{attempt}", n_blocks, _open, lists, classes, shut, shuffled, graph.checkpoint["k"], keep=False
        )
        lists = BlockedMatrix(opened, "lists", lists.starts)
    return lists, anchors


def _shut(graph: Graph, classes: Components) -> Outputs:
    """Which closed classes must be opened (`shut`), and which of those are `small`."""
    piece = graph.blocks.gather("piece", graph.cells.starts, classes.roots)
    _, largest, position = np.unique(piece, return_index=True, return_inverse=True)  # Classes come largest first.
    shut = classes.closed & (piece >= 0)
    shut[largest] = False
    return {
        "shut": shut,
        "small": shut & (classes.sizes < np.minimum(SMALL_CLASS, classes.sizes[largest][position] / 4)),
    }


def _outside(graph: Graph, classes: Components, shut: Step, block: int) -> Outputs:
    return {"eligible": (graph.piece(block) >= 0) & ~shut.read(0, "small")[classes.of_block(block)]}


def _anchors(graph: Graph, outside: Step, block: int) -> Outputs:
    cells, piece, lists = graph.cells, graph.piece(block), graph.lists.block(block)
    inside = np.flatnonzero((piece >= 0) & ~outside.read(block, "eligible"))
    found = graph.nearest(cells.points(block)[inside], cells.homes(block)[inside], among=outside)
    same = graph.blocks.gather("piece", cells.starts, found.indices) == piece[inside][entry_rows(found)]
    return {"lists": replace_rows(keep_entries(lists, np.zeros(lists.nnz, bool)), inside, keep_entries(found, same))}


def _open(lists: BlockedMatrix, classes: Components, shut: Step, shuffled: Shuffled, k: int, block: int) -> Outputs:
    edges, (rows, sources, lengths) = lists.block(block), incoming_edges(lists, shuffled, block)
    own = classes.of_block(block)[rows]
    taken = np.flatnonzero(shut.read(0, "shut")[own])
    taken = taken[classes.of_rows(sources[taken]) != own[taken]]
    # Only the nearest k, since a class at the centre of wide data can be everyone's neighbour.
    incoming = nearest_entries(
        merge_edges(edges.shape[0], lists.n_rows, rows[taken], sources[taken], lengths[taken]), k
    )
    return {"lists": with_edges(edges, entry_rows(incoming), incoming.indices, incoming.data)}
