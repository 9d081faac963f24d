"""Open the closed classes of the directed graph.

A closed class is a group of rows whose neighbours all lie inside it. Each gives I - W a null vector of its own, which
collapses the embedding even though the undirected graph is connected.
"""

import itertools

import numpy as np

from mfpipe.arrays import Array
from mfpipe.execution import Job
from mfpipe.execution.shuffle import Mail
from mfpipe.solvers.blocked import BlockedMatrix
from mfpipe.solvers.components import Components, find_components
from mfpipe.stages.graph import Graph, incoming_edges, reverse_edges, with_edges
from mfpipe.store import Outputs, Step


def open_classes(job: Job, graph: Graph, lists: BlockedMatrix) -> BlockedMatrix:
    """Lists in which only the largest class of each piece is closed. The step `roots` names one row in each of those.

    A row in any other closed class takes, as more neighbours, the outside rows that have it as theirs.
    """
    for attempt in itertools.count():
        classes = find_components(job, f"classes-{attempt}", lists, "strong")
        shut = job.once(f"closed-{attempt}", _shut, graph, classes, keep=False)
        if not shut.read(0, "shut").any():
            break
        mail = reverse_edges(job, f"reverse-{attempt}", lists)
        opened = job.map(f"opened-{attempt}", lists.n_blocks, _open, lists, classes, shut, mail, keep=False)
        lists = BlockedMatrix(opened, "lists", lists.starts)
    job.once("roots", _roots, graph, classes)
    return lists


def _largest_classes(graph: Graph, classes: Components) -> tuple[Array, Array]:
    """The piece of every class, and the largest class of every piece."""
    piece = graph.blocks.gather("piece", graph.cells.starts, classes.roots)
    numbers, largest = np.unique(piece, return_index=True)
    return piece, largest[numbers >= 0]


def _shut(graph: Graph, classes: Components) -> Outputs:
    piece, largest = _largest_classes(graph, classes)
    shut = classes.closed & (piece >= 0)
    shut[largest] = False
    return {"shut": shut}


def _roots(graph: Graph, classes: Components) -> Outputs:
    return {"roots": classes.roots[_largest_classes(graph, classes)[1]]}


def _open(lists: BlockedMatrix, classes: Components, shut: Step, mail: Mail, block: int) -> Outputs:
    rows, sources, lengths = incoming_edges(lists, mail, block)
    own = classes.of_block(block)[rows]
    entering = np.flatnonzero(shut.read(0, "shut")[own])
    entering = entering[classes.of_rows(sources[entering]) != own[entering]]
    return {"lists": with_edges(lists.block(block), rows[entering], sources[entering], lengths[entering])}
