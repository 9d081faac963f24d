"""Modified LLE (Zhang and Wang, 2006): rebuild each row from its neighbours in every nearly optimal way at once."""

from functools import partial

import numpy as np

from mfpipe.arrays import Array
from mfpipe.execution import Facts, Job, stage
from mfpipe.kernels.local import barycentric_weights, leading_directions
from mfpipe.methods.method import ON_GRAPH, Method
from mfpipe.stages.alignment import align, alignment_cost, patch_space, place
from mfpipe.stages.eigensolve import solving_stages
from mfpipe.stages.graph import Graph
from mfpipe.stages.partition import Cells
from mfpipe.stages.patches import patches
from mfpipe.store import Checkpoint, Outputs

MEDIAN_OF = 20_000  # Patches.


@stage(version=1, cost=alignment_cost, name="weights")
def weight_sets(job: Job, partition: Checkpoint, graph: Checkpoint, *, n_components: int, reg: float | str) -> Facts:
    fitted, least = Graph(graph, Cells(partition)), n_components + 1
    space, n_blocks = patch_space(job, fitted, "modified-lle", n_components, least), fitted.cells.n_blocks
    excesses = job.map("excess", n_blocks, _excess, fitted, space, n_components, keep=False)
    usual = max(float(np.median(np.concatenate(excesses.collect("excess", n_blocks)))), 1e-12)
    ridge = min(1e-3, max(usual, 1e-8)) if isinstance(reg, str) else reg
    penalty = partial(_all_rebuildings, usual=usual, ridge=ridge)
    return align(job, fitted, space, penalty, least) | {"summary": {"reg": ridge}}


def _excess(graph: Graph, space: str, d: int, block: int) -> Outputs:
    """For some patches, the variance beyond their first d directions, over that within them."""
    lists, found = graph.lists.block(block), [np.empty(0)]
    few = np.flatnonzero(np.diff(lists.indptr) > d)[:: graph.cells.n_rows // MEDIAN_OF + 1]
    for batch in patches(graph.cells, graph.cells.points(block)[few], lists[few], space):
        found.append(
            np.einsum("mkk->m", batch.grams) / (leading_directions(batch.grams, d)[0].sum(axis=1) + 1e-300) - 1
        )
    return {"excess": np.concatenate(found)}


def _all_rebuildings(grams: Array, usual: float, ridge: float) -> Array:
    """The paper's ŴŴᵀ. Its Householder reflection cancels there, and leaves only the projection onto the s directions
    whose variance together is below the usual excess."""
    values, vectors = np.linalg.eigh(grams)
    tails = np.cumsum(np.maximum(values, 0), axis=1)
    slight = tails < usual * (tails[:, -1:] - tails)
    slight[:, 0] = True
    vectors, s = vectors * slight[:, None, :], slight.sum(axis=1)[:, None, None]
    projection = vectors @ vectors.mT
    ones = projection.sum(axis=2, keepdims=True)
    alpha = np.sqrt(np.maximum(ones.sum(axis=1, keepdims=True), 1e-24) / s)
    optimal = (1 - alpha) * barycentric_weights(grams, np.full(len(grams), ridge))[..., None]
    mixed = (ones / alpha) @ optimal.mT
    penalty = np.empty((len(grams), grams.shape[1] + 1, grams.shape[1] + 1))
    penalty[:, 1:, 1:] = projection + mixed + mixed.mT + s * optimal @ optimal.mT
    penalty[:, 0, 1:] = penalty[:, 1:, 0] = -penalty[:, 1:, 1:].sum(axis=2)
    penalty[:, 0, 0] = -penalty[:, 0, 1:].sum(axis=1)
    return penalty


METHOD = Method((*ON_GRAPH, weight_sets, *solving_stages("alignment")), place, needs_rows=True)
