"""Locally linear embedding (Roweis and Saul, 2000): rebuild each row from its neighbours, and keep those weights."""

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, Rows, Sparse, entry_rows
from mfpipe.execution import Facts, Job, stage
from mfpipe.kernels.local import barycentric_weights
from mfpipe.kernels.moments import add_up, moments_by_piece
from mfpipe.methods.method import ON_GRAPH, Method, require_room
from mfpipe.solvers.blocked import BlockedMatrix
from mfpipe.solvers.spectral import smallest_eigenvectors
from mfpipe.stages.classes import open_classes
from mfpipe.stages.graph import Graph
from mfpipe.stages.model import Model, Newcomers
from mfpipe.stages.partition import Cells
from mfpipe.stages.patches import patches
from mfpipe.store import Checkpoint, Outputs, Step


@stage(version=1)
def weights(job: Job, partition: Checkpoint, graph: Checkpoint, *, reg: float | str) -> Facts:
    fitted = Graph(graph, Cells(partition))
    lists = open_classes(job, fitted)
    spreads = job.map("spreads", lists.n_blocks, _spreads, fitted, keep=False)
    ridges = job.once("ridges", _ridges, spreads, lists.n_blocks, reg)
    job.map("rows", lists.n_blocks, _weigh_block, fitted, lists, ridges)
    return {"summary": {"reg": float(ridges.read(0, "ridge")[0])}}


@stage(version=1)
def eigensolve(
    job: Job, partition: Checkpoint, graph: Checkpoint, weights: Checkpoint, *, n_components: int, solver: str
) -> Facts:
    require_room(graph, n_components)
    matrix = BlockedMatrix(weights.step("rows"), "matrix", Cells(partition).starts)
    return {"unit": 1.0} | smallest_eigenvectors(
        job, matrix, graph.step("rows"), weights.step("roots"), n_components, solver
    )


def place(model: Model, newcomers: Newcomers) -> Array:
    """A new row keeps its place among its neighbours."""
    ridge = model["weights"].step("ridges").read(0, "ridge")[newcomers.piece]
    rebuilt = _weights(model.cells, newcomers.rows, newcomers.neighbors, ridge)
    return np.add.reduceat(rebuilt.data[:, None] * model.fitted(rebuilt.indices), rebuilt.indptr[:-1])


def _spreads(graph: Graph, block: int) -> Outputs:
    lists, piece = graph.lists.block(block), graph.piece(block)
    squares = np.bincount(entry_rows(lists), lists.data.astype(np.float64) ** 2, len(piece))
    local = np.log(squares / np.maximum(np.diff(lists.indptr), 1) + 1e-300)[:, None]
    sketch = graph.cells.points(block).sketch
    return {"moments": moments_by_piece(np.hstack([local, sketch]), piece, diagonal=True), "width": 1 + sketch.shape[1]}


def _ridges(spreads: Step, n_blocks: int, reg: float | str) -> Outputs:
    """The ridge must hide a patch's curvature but not its extent, so it shrinks as patches do beside the whole piece.

    The customary 1e-3 is the most it gets: on a large clean sample, that much bends the embedding.
    """
    pieces = add_up(spreads.collect("moments", n_blocks), spreads.read(0, "width"), diagonal=True)
    shares = np.array([np.exp(piece.mean[0]) * piece.count / (piece.scatter[1:].sum() + 1e-300) for piece in pieces])
    return {"ridge": np.clip(0.04 * shares, 1e-12, 1e-3) if reg == "auto" else np.full(len(pieces), reg)}


def _weights(cells: Cells, rows: Rows, lists: Sparse, ridge: Array) -> Sparse:
    values = np.empty(lists.nnz)
    for batch in patches(cells, rows, lists):
        values[batch.entries] = barycentric_weights(batch.grams, ridge[batch.rows])
    return sp.csr_array((values, lists.indices.copy(), lists.indptr), shape=lists.shape)


def _weigh_block(graph: Graph, lists: BlockedMatrix, ridges: Step, block: int) -> Outputs:
    """The block's rows of I - W."""
    ridge = ridges.read(0, "ridge")[np.maximum(graph.piece(block), 0)]
    rebuilt = _weights(graph.cells, graph.cells.points(block).rows, lists.block(block), ridge)
    rebuilt.sort_indices()
    return {"matrix": sp.eye_array(*rebuilt.shape, k=lists.starts[block], format="csr") - rebuilt}


METHOD = Method((*ON_GRAPH, weights, eigensolve), place)
