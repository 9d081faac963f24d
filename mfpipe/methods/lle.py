"""Locally linear embedding (Roweis and Saul, 2000): rebuild each row from its neighbours, and keep those weights."""

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, Sparse, entry_rows
from mfpipe.execution import Facts, Job, stage
from mfpipe.kernels.linalg.local_geometry import barycentric_weights, tame_ridge
from mfpipe.kernels.linalg.local_means import Scale
from mfpipe.kernels.linalg.moments import add_up, moments_by_piece
from mfpipe.kernels.neighbors.top_k import Points
from mfpipe.methods.method import ON_GRAPH, Method
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.stages.graph.closed_classes import open_classes
from mfpipe.stages.graph.fitted_graph import Graph
from mfpipe.stages.graph.symmetrize import both_ways
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.placement.model import Model, NewRows
from mfpipe.stages.spectral.eigensolve import matrix_facts, solving_stages
from mfpipe.stages.spectral.local_grams import barycentric, patches_cost, sample_patches
from mfpipe.stages.spectral.local_means import OnMeans, is_noisy
from mfpipe.store import Checkpoint, Outputs, Step


@stage(version=2, cost=patches_cost)
def weights(job: Job, partition: Checkpoint, graph: Checkpoint, *, reg: float | str, n_components: int) -> Facts:
    """Reads each row's patch of neighbours. Writes I - W as the `matrix`, and the `rule` that regularises W.

    Row i of W holds the weights that best rebuild row i from its neighbours: see `barycentric_weights`. Noisy rows get
    no matrix, since the solve fits their local means.
    """
    fitted = Graph(graph, Cells(partition))
    if isinstance(reg, str):
        sizes = job.map("sizes", fitted.cells.n_blocks, _sizes, fitted, keep=False)
        sampled = sample_patches(job, fitted)
        rule = job.once("rule", _automatic_rule, sizes, fitted.cells.n_blocks, sampled, n_components)
        if is_noisy(job, fitted, sampled, _on_means(n_components)):
            return {"noisy": True}
    else:
        rule = job.once("rule", _textbook_rule, graph["n_pieces"], reg)
    if rule.read(0, "rank"):
        # On a flat sheet even a loosely closed group dents the embedding, and going both ways adds few neighbours.
        lists, anchors = both_ways(job, "undirected", fitted.lists, keep=False), None
    else:
        lists, anchors = open_classes(job, fitted)
    rows = job.map("rows", lists.n_blocks, _weigh_block, fitted, lists, anchors, rule)
    summary = {"reg": float(rule.read(0, "ridge")[0]), "patch_rank": rule.read(0, "rank") or None}
    return matrix_facts(fitted, rows, flat=bool(rule.read(0, "rank"))) | {"summary": summary}


def place(model: Model, new_rows: NewRows) -> Array:
    """A new row keeps its place among its neighbours."""
    rule = model["weights"].step("rule")
    return model.mixed(_weights(model.cells, new_rows.points, new_rows.neighbors, new_rows.piece, rule))


def _on_means(d: int) -> OnMeans:
    return OnMeans(_rebuilding_errors, d)


def _rebuilding_errors(scale: Scale) -> Array:
    """Each patch's part of (I - W)ᵀ(I - W).

    One set of weights on an even patch also rebuilds every harmonic function, and those would mix into the axes. So
    each mean is rebuilt three times, each time without another third of its neighbours.
    """
    m, k = scale.grams.shape[:2]
    errors = np.zeros((m, 3, k + 1))
    for third in range(3):
        used = np.flatnonzero((np.arange(k) % 3 != third) | (k < 6))
        grams = scale.grams[:, used[:, None], used]
        ridge = 1e-6 if scale.rank else max(1e-3, tame_ridge(grams[:256], 0))
        errors[:, third, 0] = 1
        errors[:, third, 1 + used] = -barycentric_weights(grams, np.full(m, ridge), scale.rank)
    return errors.mT @ errors


def _textbook_rule(n_pieces: int, reg: float) -> Outputs:
    return {"ridge": np.full(n_pieces, reg), "rank": 0, "space": "rows"}


def _automatic_rule(sizes: Step, n_blocks: int, flatness: Step, n_components: int) -> Outputs:
    """The customary ridge of 1e-3 bends the embedding of a large sample, so this one shrinks as the patches do.

    The ridge's job is to keep the weights from fitting curvature and noise. Where patches are clearly flat, leaving
    those directions out does that better, and hardly any ridge is needed. That holds only if all the flat directions
    are asked for: among more, it is the ridge that makes the longest come first.
    """
    pieces = add_up(sizes.collect("moments", n_blocks), sizes.read(0, "width"), diagonal=True)
    flat_rank = flatness.read(0, "rank")
    rank = flat_rank if flat_rank <= n_components else 0
    # For each piece, the geometric mean of the squared patch radius, over the piece's total variance.
    shares = np.array([np.exp(piece.mean[0]) * piece.count / (piece.scatter[1:].sum() + 1e-300) for piece in pieces])
    ridge = np.clip((1e-4 if rank else 0.02) * shares, 1e-10, 1e-3)
    ridge = np.maximum(ridge, tame_ridge(flatness.read(0, "grams"), rank))
    return {"ridge": ridge, "rank": rank, "space": flatness.read(0, "space")}


def _sizes(graph: Graph, block: int) -> Outputs:
    """For each piece, the moments of log squared patch radius (first column) and of the sketches (the others)."""
    lists, piece = graph.lists.block(block), graph.piece(block)
    squares = np.bincount(entry_rows(lists), lists.data.astype(np.float64) ** 2, len(piece))
    radii = np.log(squares / np.maximum(np.diff(lists.indptr), 1) + 1e-300)
    columns = np.column_stack([radii, graph.cells.points(block).sketch])
    return {"moments": moments_by_piece(columns, piece, diagonal=True), "width": columns.shape[1]}


def _weights(cells: Cells, points: Points, lists: Sparse, piece: Array, rule: Step) -> Sparse:
    ridge = rule.read(0, "ridge")[np.maximum(piece, 0)]
    return barycentric(cells, points, lists, rule.read(0, "space"), ridge, rule.read(0, "rank"))


def _weigh_block(graph: Graph, lists: BlockedMatrix, anchors: BlockedMatrix | None, rule: Step, block: int) -> Outputs:
    """The block's rows of I - W. A row with anchors is rebuilt half from them."""
    points, piece = graph.cells.points(block), graph.piece(block)
    rebuilt = _weights(graph.cells, points, lists.block(block), piece, rule)
    if anchors:
        anchored = _weights(graph.cells, points, anchors.block(block), piece, rule)
        rebuilt = sp.diags_array(np.where(np.diff(anchored.indptr), 0.5, 1)) @ (rebuilt + anchored)
    rebuilt.sort_indices()
    return {"matrix": sp.eye_array(*rebuilt.shape, k=lists.starts[block], format="csr") - rebuilt}


METHOD = Method((*ON_GRAPH, weights, *solving_stages("normal", _on_means)), place, needs_rows=True)
