"""Diffusion maps (Coifman and Lafon, 2006): coordinates in which distance is how long a random walk takes."""

from functools import partial

import numpy as np

from mfpipe.arrays import Array, Sparse, entry_rows, with_values
from mfpipe.execution import Facts, Job, stage
from mfpipe.kernels.linalg.local_means import Scale, star_penalties
from mfpipe.methods.method import ON_GRAPH, Method
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.stages.graph.build import undirected
from mfpipe.stages.graph.fitted_graph import Graph
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.input.prepare import Preparation
from mfpipe.stages.placement.model import Model, NewRows
from mfpipe.stages.spectral.eigensolve import matrix_facts, solving_stages
from mfpipe.stages.spectral.heat_kernel import (
    Heat,
    affinity_cost,
    heat_weights,
    laplacian_rows,
    local_bandwidths,
    nystrom_extension,
)
from mfpipe.stages.spectral.local_means import OnMeans
from mfpipe.store import Checkpoint, Outputs, Step


@stage(version=2, cost=affinity_cost, name="weights")
def kernel(
    job: Job,
    prepare: Checkpoint,
    partition: Checkpoint,
    graph: Checkpoint,
    undirected: Checkpoint,
    *,
    bandwidth: float | str,
    alpha: float,
) -> Facts:
    """Reads the undirected graph. Writes the Laplacian `matrix`, and each row's `mass` and `discount`.

    The weights are a heat kernel in which each row also meets itself. Each is multiplied by the discounts at both its
    ends, which are the densities there to the power -alpha.
    """
    fitted = Graph(graph, Cells(partition))
    lists = BlockedMatrix(undirected.step("rows"), "lists", fitted.cells.starts)
    heat = Heat(fitted, None if isinstance(bandwidth, str) else Preparation(prepare).length(bandwidth))
    discounts = job.map("discounts", lists.n_blocks, _discounts, lists, heat, alpha)
    rows = job.map("rows", lists.n_blocks, _kernel_block, lists, heat, discounts)
    return matrix_facts(fitted, rows) | {"bandwidth": heat.bandwidth}


def _on_means(d: int, alpha: float) -> OnMeans:
    return OnMeans(partial(_kernel_of_means, alpha), d)


def _kernel_of_means(alpha: float, scale: Scale) -> Array:
    lengths, neighbors = np.sqrt(np.einsum("mkk->mk", scale.grams)), scale.members[:, 1:]
    scales = lengths.mean(axis=1)
    affinities = heat_weights(lengths, local_bandwidths(scales[:, None], scales[neighbors]))
    discounts = (1 + affinities.sum(axis=1)) ** -alpha
    return star_penalties(affinities * discounts[:, None] * discounts[neighbors])


def place(model: Model, new_rows: NewRows) -> Array:
    affinities = Heat(model.graph, model["weights"]["bandwidth"]).of_new_rows(new_rows)
    return nystrom_extension(
        model, new_rows, _discounted(affinities, model["weights"].step("discounts"), model.cells.starts)
    )


def _discounts(lists: BlockedMatrix, heat: Heat, alpha: float, block: int) -> Outputs:
    return {"discount": (1 + heat.of_block(lists, block).sum(axis=1)) ** -alpha}


def _discounted(affinities: Sparse, discounts: Step, starts: Array) -> Sparse:
    return with_values(affinities, affinities.data * discounts.gather("discount", starts, affinities.indices))


def _kernel_block(lists: BlockedMatrix, heat: Heat, discounts: Step, block: int) -> Outputs:
    at_far_end = _discounted(heat.of_block(lists, block), discounts, lists.starts)
    own = discounts.read(block, "discount")
    at_both_ends = with_values(at_far_end, at_far_end.data * own[entry_rows(at_far_end)])
    return laplacian_rows(at_both_ends, lists.starts[block], own**2)


SOLVING = solving_stages("laplacian", _on_means, options=("diffusion_time", "alpha"))
METHOD = Method((*ON_GRAPH, undirected, kernel, *SOLVING), place)
