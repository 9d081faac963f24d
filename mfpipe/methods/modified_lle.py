"""Modified LLE (Zhang and Wang, 2006): rebuild each row from its neighbours in every nearly optimal way at once."""

from functools import partial

import numpy as np

from mfpipe.arrays import Array
from mfpipe.execution import Facts, Job, stage
from mfpipe.kernels.linalg.local_geometry import barycentric_weights, leading_directions
from mfpipe.kernels.linalg.local_means import Scale
from mfpipe.methods.method import ON_GRAPH, Method
from mfpipe.stages.graph.fitted_graph import Graph
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.spectral.alignment_matrix import align, alignment_cost, choose_space, place
from mfpipe.stages.spectral.eigensolve import solving_stages
from mfpipe.stages.spectral.local_grams import patches
from mfpipe.stages.spectral.local_means import OnMeans
from mfpipe.store import Checkpoint, Outputs

MEDIAN_OF = 20_000  # Patches that are sampled for the median excess, the paper's η.


@stage(version=2, cost=alignment_cost, name="weights")
def weight_sets(job: Job, partition: Checkpoint, graph: Checkpoint, *, n_components: int, reg: float | str) -> Facts:
    """Reads each row's patch of neighbours. Writes the sum of their ŴŴᵀ as the `matrix`, unless too noisy."""
    fitted, method = Graph(graph, Cells(partition)), _on_means(n_components)
    chosen, n_blocks = choose_space(job, fitted, "modified-lle", method, reg), fitted.cells.n_blocks
    if chosen["noisy"]:
        return chosen
    excesses = job.map("excess", n_blocks, _some_excesses, fitted, chosen["space"], n_components, keep=False)
    usual, automatic = _usual_and_ridge(np.concatenate(excesses.collect("excess", n_blocks)))
    ridge = automatic if isinstance(reg, str) else reg
    penalty = partial(_all_rebuildings, usual=usual, ridge=ridge)
    return align(job, fitted, chosen["space"], penalty, method.least_neighbors) | {"summary": {"reg": ridge}}


def _on_means(d: int) -> OnMeans:
    return OnMeans(partial(_rebuildings_of_means, d), d, least_neighbors=d + 1)


def _rebuildings_of_means(d: int, scale: Scale) -> Array:
    return _all_rebuildings(scale.grams, *_usual_and_ridge(_excesses(scale.grams, d)))


def _some_excesses(graph: Graph, space: str, d: int, block: int) -> Outputs:
    lists = graph.lists.block(block)
    few = np.flatnonzero(np.diff(lists.indptr) > d)[:: graph.cells.n_rows // MEDIAN_OF + 1]
    batches = patches(graph.cells, graph.cells.points(block)[few], lists[few], space)
    return {"excess": np.concatenate([np.empty(0), *(_excesses(batch.grams, d) for batch in batches)])}


def _excesses(grams: Array, d: int) -> Array:
    """The variance of each patch beyond its first d directions, over that within them."""
    return np.asarray(np.einsum("mkk->m", grams) / (leading_directions(grams, d)[0].sum(axis=1) + 1e-300) - 1)


def _usual_and_ridge(excesses: Array) -> tuple[float, float]:
    usual = max(float(np.median(excesses)), 1e-12)
    return usual, min(1e-3, max(usual, 1e-8))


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


METHOD = Method((*ON_GRAPH, weight_sets, *solving_stages("alignment", _on_means)), place, needs_rows=True)
