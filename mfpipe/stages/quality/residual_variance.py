"""How well distances along the graph are kept, how well they could be, and whether the graph has short circuits."""

import dataclasses

import numpy as np

from mfpipe.arrays import leading_entries
from mfpipe.execution import Cost, Facts, Job, Size, stage
from mfpipe.kernels.linalg.mds import landmark_mds, residual_variances, triangulate
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.solvers.graph.landmark_distances import Geodesics
from mfpipe.solvers.graph.shortest_paths import Paths, Sources, paths_cost, shortest_paths
from mfpipe.stages.graph.fitted_graph import Graph
from mfpipe.stages.graph.symmetrize import both_ways
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.placement.model import Model
from mfpipe.store import Checkpoint, Outputs, Step

N_SOURCES, MOST_TARGETS = 40, 2000  # Geodesics are measured between these rows.
# Short circuits show as paths that grow much longer in a thin graph, which keeps only each row's nearest few edges.
THIN_SOURCES, THIN_NEIGHBORS = 8, 7
MORE_AXES = 4  # Beyond the embedding's, for which the least residual variance is also given.


def _cost(size: Size) -> Cost:
    paths = paths_cost(size, size.edges, N_SOURCES)
    task = max(paths.task, 110 * THIN_NEIGHBORS * size.block)
    return dataclasses.replace(paths, task=task, disk=0, scratch=1.2 * paths.disk + paths.scratch)


@stage(version=1, cost=_cost)
def geometry(job: Job, model: Model, scores: Checkpoint, undirected: Checkpoint | None) -> Facts:
    """Reads the queries of `scores`, and the undirected graph. Writes the `figures`: residual variances and `detours`.

    They are taken within the largest piece, from sources that are not landmarks. For a method with no graph, straight
    lines stand in for geodesics.
    """
    queries, graph = scores.step("queries"), model.graph
    chosen = job.once("chosen", _choose, model, queries, keep=False)
    n_targets, full, thin = len(chosen.read(0, "ids")), None, None
    if undirected is not None and n_targets:
        edges = BlockedMatrix(undirected.step("rows"), "lists", graph.cells.starts)
        full = shortest_paths(job, "paths", edges, Sources(chosen, min(N_SOURCES, n_targets)))
        nearest = BlockedMatrix(job.map("nearest", edges.n_blocks, _thin, graph, keep=False), "lists", edges.starts)
        thinned = both_ways(job, "thin", nearest, keep=False)
        thin = shortest_paths(job, "thin-paths", thinned, Sources(chosen, min(THIN_SOURCES, n_targets)))
    return dict(job.once("figures", _figures, queries, chosen, graph.cells, full, thin).read(0, "figures"))


def _choose(model: Model, queries: Step) -> Outputs:
    """Positions among the queries: the targets, of which the first few are the sources."""
    ids = queries.read(0, "ids")
    inside = np.flatnonzero(model.graph.blocks.gather("piece", model.cells.starts, ids) == 0)
    inside = np.random.default_rng(0).permutation(inside)
    if "geodesics" in model.checkpoints:  # Isomap fits its landmarks' distances best, which would flatter it.
        inside = inside[np.argsort(np.isin(ids[inside], Geodesics(model["geodesics"], model.cells).ids), kind="stable")]
    targets = inside[:MOST_TARGETS]
    return {"targets": targets, "ids": ids[targets], "bounds": np.array([0, len(targets)])}


def _thin(graph: Graph, block: int) -> Outputs:
    return {"lists": leading_entries(graph.lists.block(block), THIN_NEIGHBORS)}


def _figures(queries: Step, chosen: Step, cells: Cells, full: Paths | None, thin: Paths | None) -> Outputs:
    targets = chosen.read(0, "targets")
    rows = queries.read(0, "input")[targets]
    true = full.to_sources(len(targets)) if full else cells.distances(rows[:N_SOURCES], rows, chosen.read(0, "ids"))
    figures = {space: residual_variances(true, queries.read(0, space)[targets]) for space in ("embedding", "pca")}
    best, detours = figures["embedding"], 1.0
    if len(true) > 2:
        operator, shift, *_ = landmark_mds(true[:, : len(true)], len(best) + MORE_AXES)
        best = residual_variances(true, triangulate(true, np.arange(len(targets)), operator) + shift)
    if thin:
        # Fewer edges lengthen all long paths alike, unless some of the edges that went were short cuts.
        longer = thin.to_sources(len(targets))
        far = np.isfinite(longer) & (true[: len(longer)] > np.quantile(true, 0.25)) if true.size else longer > 0
        if far.sum() > 100:
            most_stretched, least_stretched = np.quantile(longer[far] / true[: len(longer)][far], [0.95, 0.1])
            detours = float(most_stretched / least_stretched)
    return {"figures": figures | {"best": best, "detours": detours}}
