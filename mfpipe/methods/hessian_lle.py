"""Hessian eigenmaps (Donoho and Grimes, 2003): the functions with no second derivative along the manifold."""

from functools import partial

import numpy as np

from mfpipe.arrays import Array
from mfpipe.execution import Facts, Job, stage
from mfpipe.kernels.linalg.local_geometry import tangent_coordinates
from mfpipe.methods.method import ON_GRAPH, Method
from mfpipe.stages.graph.build import Graph
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.spectral.alignment_matrix import align, alignment_cost, choose_space, of_grams, place
from mfpipe.stages.spectral.eigensolve import solving_stages
from mfpipe.stages.spectral.local_means import OnMeans
from mfpipe.store import Checkpoint

# Against all else that is not affine. On a curve, one second derivative a patch would leave zigzags free.
STIFFNESS = 1e-2


@stage(version=2, cost=alignment_cost, name="weights")
def hessians(job: Job, partition: Checkpoint, graph: Checkpoint, *, n_components: int, reg: float | str) -> Facts:
    fitted, method = Graph(graph, Cells(partition)), _on_means(n_components)
    chosen = choose_space(job, fitted, "hessian-lle", method, reg)
    if chosen["noisy"]:
        return chosen
    return align(job, fitted, chosen["space"], partial(_curvature, d=n_components), method.least_neighbors)


def _on_means(d: int) -> OnMeans:
    return OnMeans(partial(of_grams, partial(_curvature, d=d)), d, least_neighbors=d * (d + 3) // 2 + 1)


def _curvature(grams: Array, d: int) -> Array:
    """The projection onto the quadratic functions of the patch, less their constant and linear parts."""
    tangent, (a, b) = tangent_coordinates(grams, d), np.triu_indices(d)
    design = np.concatenate([np.ones((*tangent.shape[:2], 1)), tangent, tangent[..., a] * tangent[..., b]], axis=2)
    affine, quadratic = np.split(np.linalg.qr(design)[0], [d + 1], axis=2)
    return np.asarray(quadratic @ quadratic.mT + (d == 1) * STIFFNESS * (np.eye(design.shape[1]) - affine @ affine.mT))


METHOD = Method((*ON_GRAPH, hessians, *solving_stages("alignment", _on_means)), place, needs_rows=True)
