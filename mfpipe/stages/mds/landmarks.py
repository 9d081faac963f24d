"""Landmarks for each piece, drawn at random. Spreading them out by max-min would pick the outliers of real data."""

import numpy as np

from mfpipe.arrays import lowest_in_groups
from mfpipe.execution import Job
from mfpipe.kernels.neighbors.hashing import scramble
from mfpipe.stages.graph.fitted_graph import Graph
from mfpipe.store import Outputs, Step


def choose_landmarks(job: Job, graph: Graph, n_landmarks: int | str, seed: int) -> Step:
    """A step with the landmarks' `ids`, where those of piece p start at `bounds[p]`.

    Each input row holds a seeded ticket and the lowest win, so the draw does not depend on cells or blocks.
    """
    count = graph.cells.n_rows if isinstance(n_landmarks, str) else n_landmarks
    candidates = job.map("candidates", graph.cells.n_blocks, _candidates, graph, count, seed, keep=False)
    return job.once("landmarks", _winners, candidates, graph.cells.n_blocks, count)


def _candidates(graph: Graph, count: int, seed: int, block: int) -> Outputs:
    piece, tickets = graph.piece(block), scramble(graph.cells.first_members(block), seed)
    rows = lowest_in_groups(piece, tickets, count)
    return {"ids": rows + graph.cells.starts[block], "piece": piece[rows], "tickets": tickets[rows]}


def _winners(candidates: Step, n_blocks: int, count: int) -> Outputs:
    ids, piece, tickets = (np.concatenate(candidates.collect(name, n_blocks)) for name in ("ids", "piece", "tickets"))
    rows = lowest_in_groups(piece, tickets, count)
    return {"ids": ids[rows], "bounds": np.searchsorted(piece[rows], np.arange(piece.max() + 2))}
