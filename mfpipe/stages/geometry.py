"""How well distances along the graph are kept, how well they could be, and whether the graph has short circuits."""

import numpy as np

from mfpipe.arrays import Array, leading_entries
from mfpipe.execution import Cost, Facts, Job, Size, stage
from mfpipe.kernels.distances import all_distances
from mfpipe.kernels.mds import landmark_mds, triangulate
from mfpipe.kernels.paths import relax
from mfpipe.solvers.blocked import BlockedMatrix
from mfpipe.solvers.geodesics import Geodesics
from mfpipe.stages.edges import both_ways
from mfpipe.stages.graph import Graph
from mfpipe.stages.model import Model
from mfpipe.store import Checkpoint, Outputs, Step, cache

N_SOURCES, PER_TASK = 40, 4
MOST_TARGETS = 2000
THIN_NEIGHBORS = 7
MORE_AXES = 4


def _cost(size: Size) -> Cost:
    return Cost(task=12 * size.n + 110 * THIN_NEIGHBORS * size.block, shared=8 * size.edges + 4 * size.n)


@stage(version=1, cost=_cost)
def geometry(job: Job, model: Model, scores: Checkpoint, undirected: Checkpoint | None) -> Facts:
    """Within the largest piece, from sources that are not landmarks. A method with no graph has straight lines."""
    queries, graph = scores.step("queries"), model.graph
    chosen = job.once("chosen", _choose, model, queries, keep=False)
    if undirected is None:
        full, thin = job.once("lines", _straight, queries, chosen, graph.cells.metric, keep=False), None
    else:
        edges = BlockedMatrix(undirected.step("rows"), "lists", graph.cells.starts)
        full = job.map("paths", N_SOURCES // PER_TASK, _paths, edges, queries, chosen, keep=False)
        nearest = BlockedMatrix(job.map("nearest", edges.n_blocks, _thin, graph, keep=False), "lists", edges.starts)
        thin = job.map(
            "thin-paths", 2, _paths, both_ways(job, "thin", nearest, keep=False), queries, chosen, keep=False
        )
    return dict(job.once("figures", _figures, queries, chosen, full, thin).read(0, "figures"))


def _choose(model: Model, queries: Step) -> Outputs:
    """Positions among the queries: the targets, of which the first few are the sources."""
    ids = queries.read(0, "ids")
    inside = np.flatnonzero(model.graph.blocks.gather("piece", model.cells.starts, ids) == 0)
    inside = np.random.default_rng(0).permutation(inside)
    if "geodesics" in model.checkpoints:  # Isomap fits its landmarks' distances best, which would flatter it.
        inside = inside[np.argsort(np.isin(ids[inside], Geodesics(model["geodesics"], model.cells).ids), kind="stable")]
    return {"targets": inside[:MOST_TARGETS]}


def _thin(graph: Graph, block: int) -> Outputs:
    return {"lists": leading_entries(graph.lists.block(block), THIN_NEIGHBORS)}


def _paths(graph: BlockedMatrix, queries: Step, chosen: Step, task: int) -> Outputs:
    edges, targets = cache.resident.get(graph.step, graph.whole), queries.read(0, "ids")[chosen.read(0, "targets")]
    found = [np.empty((0, len(targets)), np.float32)]
    for source in targets[task * PER_TASK : (task + 1) * PER_TASK]:
        distances = np.full(graph.n_rows, np.inf, np.float32)
        distances[source] = 0
        relax(edges, distances, np.array([source]))
        found.append(distances[None, targets])
    return {"distances": np.concatenate(found)}


def _straight(queries: Step, chosen: Step, metric: str) -> Outputs:
    rows = queries.read(0, "input")[chosen.read(0, "targets")]
    return {"distances": all_distances(rows[:N_SOURCES], rows, metric == "manhattan")}


def _residual_variances(true: Array, points: Array) -> list[float]:
    """1 - r² between the true distances and those along the first 1, 2, ... axes (Tenenbaum and others, 2000)."""
    squares, residuals = np.zeros(true.shape), []
    for axis in points.T:
        squares += (axis[: len(true), None] - axis) ** 2
        varies = true.size and np.ptp(squares) and np.ptp(true)
        residuals.append(float(1 - np.corrcoef(true.ravel(), np.sqrt(squares).ravel())[0, 1] ** 2) if varies else 1.0)
    return residuals


def _figures(queries: Step, chosen: Step, full: Step, thin: Step | None) -> Outputs:
    targets = chosen.read(0, "targets")
    true = np.concatenate(full.collect("distances", len(full.finished())))
    figures = {space: _residual_variances(true, queries.read(0, space)[targets]) for space in ("embedding", "pca")}
    best, detours = figures["embedding"], 1.0
    if len(true) > 2:
        operator, shift, *_ = landmark_mds(true[:, : len(true)], len(best) + MORE_AXES)
        best = _residual_variances(true, triangulate(true, np.arange(len(targets)), operator) + shift)
    if thin:
        # Fewer edges lengthen all long paths alike, unless some of the edges that went were short cuts.
        longer = np.concatenate(thin.collect("distances", 2))
        far = np.isfinite(longer) & (true[: len(longer)] > np.quantile(true, 0.25)) if true.size else longer > 0
        if far.sum() > 100:
            detours = float(np.divide(*np.quantile(longer[far] / true[: len(longer)][far], [0.95, 0.1])))
    return {"figures": figures | {"best": best, "detours": detours}}
