"""Landmark Isomap (de Silva and Tenenbaum, 2003): geodesics from landmarks, their MDS, and Nyström placement."""

import numpy as np

from mfpipe.arrays import Array, entry_rows, groups, run_of
from mfpipe.execution import Facts, Job, stage
from mfpipe.kernels.paths.delta_stepping import through_neighbors
from mfpipe.methods.method import ON_GRAPH, Method
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.solvers.graph.landmark_distances import Geodesics, n_searches
from mfpipe.solvers.graph.shortest_paths import Sources, paths_cost, shortest_paths
from mfpipe.stages.graph.build import undirected
from mfpipe.stages.graph.fitted_graph import Graph
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.mds.landmarks import choose_landmarks
from mfpipe.stages.mds.nystrom import mds_stages, place_by_landmarks
from mfpipe.stages.placement.model import Model, NewRows
from mfpipe.store import Checkpoint


@stage(version=1, cost=lambda size: paths_cost(size, size.edges, n_searches(size)))
def geodesics(
    job: Job, partition: Checkpoint, graph: Checkpoint, undirected: Checkpoint, *, n_landmarks: int | str, seed: int
) -> Facts:
    """Reads the undirected graph. Writes the `landmarks`, and the lengths of the shortest `paths` from them to all
    rows.
    """
    cells = Cells(partition)
    landmarks = choose_landmarks(job, Graph(graph, cells), n_landmarks, seed)
    edges = BlockedMatrix(undirected.step("rows"), "lists", cells.starts)
    paths = shortest_paths(
        job, "paths", edges, Sources(landmarks, Geodesics(job.checkpoint, cells).n_searches), keep=True
    )
    return {"paths": paths.layout, "summary": {"path_parts": paths.n_parts}}


def place(model: Model, new_rows: NewRows) -> Array:
    """A new row's path to a landmark goes through one of its neighbours."""
    paths, edges, starts = Geodesics(model["geodesics"], model.cells), new_rows.neighbors, model.cells.starts
    distances, rows = np.full((paths.n_searches, edges.shape[0]), np.inf, np.float32), entry_rows(edges)
    for block, at in groups(run_of(starts, edges.indices)):
        for searches, known in paths.to_block(block):
            through_neighbors(distances[searches], known, rows[at], edges.indices[at] - starts[block], edges.data[at])
    return place_by_landmarks(model, paths, distances, new_rows.piece)


METHOD = Method((*ON_GRAPH, undirected, geodesics, *mds_stages("geodesics", Geodesics)), place)
