"""Laplacian eigenmaps (Belkin and Niyogi, 2003): the smoothest functions on the graph, from L y = λ D y."""

import numpy as np

from mfpipe.arrays import Array, with_values
from mfpipe.errors import InputError
from mfpipe.execution import Facts, Job, stage
from mfpipe.execution.shuffle import Shuffled
from mfpipe.kernels.linalg.local_means import Scale, star_penalties
from mfpipe.methods.method import ON_GRAPH, Method
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.stages.graph.fitted_graph import Graph
from mfpipe.stages.graph.symmetrize import both_ways, incoming_matrix, reverse_edges
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.input.prepare import Preparation
from mfpipe.stages.placement.model import Model, NewRows
from mfpipe.stages.spectral.eigensolve import matrix_facts, solving_stages
from mfpipe.stages.spectral.heat_kernel import Heat, affinity_cost, laplacian_rows, nystrom_extension
from mfpipe.stages.spectral.local_means import OnMeans
from mfpipe.store import Checkpoint, Outputs


@stage(version=2, cost=affinity_cost, name="weights")
def affinities(
    job: Job, prepare: Checkpoint, partition: Checkpoint, graph: Checkpoint, *, weights: str, bandwidth: float | str
) -> Facts:
    """Reads the graph. Writes the Laplacian D - W as the `matrix`, and each row's degree as its `mass`."""
    fitted = Graph(graph, Cells(partition))
    heat = Heat(fitted, None if isinstance(bandwidth, str) else Preparation(prepare).length(bandwidth))
    if weights == "heat":
        lists = both_ways(job, "undirected", fitted.lists, keep=False)
        rows = job.map("rows", lists.n_blocks, _heat_block, lists, heat)
    elif heat.bandwidth:
        raise InputError("--bandwidth has no effect on binary weights. Pass --weights heat, or leave it out.")
    else:
        rows = job.map(
            "rows", fitted.cells.n_blocks, _binary_block, fitted.lists, reverse_edges(job, "reverse", fitted.lists)
        )
    return matrix_facts(fitted, rows) | {"heat": weights == "heat", "bandwidth": heat.bandwidth}


def place(model: Model, new_rows: NewRows) -> Array:
    edges, facts = new_rows.neighbors, model["weights"]
    heat = Heat(model.graph, facts["bandwidth"])
    return nystrom_extension(
        model, new_rows, heat.of_new_rows(new_rows) if facts["heat"] else with_values(edges, np.ones(edges.nnz))
    )


def _on_means(d: int) -> OnMeans:
    return OnMeans(_equal_edges, d)


def _equal_edges(scale: Scale) -> Array:
    return star_penalties(np.ones(scale.grams.shape[:2]))


def _heat_block(lists: BlockedMatrix, heat: Heat, block: int) -> Outputs:
    return laplacian_rows(heat.of_block(lists, block), lists.starts[block])


def _binary_block(lists: BlockedMatrix, shuffled: Shuffled, block: int) -> Outputs:
    """1 between rows that are each other's neighbours, and a half if only one is the other's, as in scikit-learn."""
    outgoing, incoming = (
        with_values(each, np.full(each.nnz, 0.5))
        for each in (lists.block(block), incoming_matrix(lists, shuffled, block))
    )
    return laplacian_rows(outgoing + incoming, lists.starts[block])


METHOD = Method((*ON_GRAPH, affinities, *solving_stages("laplacian", _on_means)), place)
