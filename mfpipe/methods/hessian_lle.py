"""Hessian eigenmaps (Donoho and Grimes, 2003): the functions with no second derivative along the manifold."""

import numpy as np

from mfpipe.arrays import Array
from mfpipe.execution import Facts, Job, stage
from mfpipe.kernels.linalg.local_geometry import tangent_coordinates
from mfpipe.methods.method import ON_GRAPH, Method
from mfpipe.stages.graph.fitted_graph import Graph
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.spectral.alignment_matrix import TangentMethod, alignment_cost, place
from mfpipe.stages.spectral.eigensolve import solving_stages
from mfpipe.store import Checkpoint

# On a curve, a patch has one second derivative, and penalising only that would leave zigzags free. So there, all
# functions that are not affine get a penalty of this weight too.
STIFFNESS = 1e-2


def _curvature(grams: Array, d: int) -> Array:
    """The projection onto the quadratic functions of the patch, less their constant and linear parts."""
    tangent, (a, b) = tangent_coordinates(grams, d), np.triu_indices(d)
    design = np.concatenate([np.ones((*tangent.shape[:2], 1)), tangent, tangent[..., a] * tangent[..., b]], axis=2)
    affine, quadratic = np.split(np.linalg.qr(design)[0], [d + 1], axis=2)
    stiffness = STIFFNESS if d == 1 else 0.0
    not_affine = np.eye(design.shape[1]) - affine @ affine.mT
    return np.asarray(quadratic @ quadratic.mT + stiffness * not_affine)


# A quadratic in d variables has d(d + 3)/2 + 1 coefficients.
HESSIAN_LLE = TangentMethod("hessian-lle", _curvature, least_neighbors=lambda d: d * (d + 3) // 2 + 1)


@stage(version=2, cost=alignment_cost, name="weights")
def hessians(job: Job, partition: Checkpoint, graph: Checkpoint, *, n_components: int, reg: float | str) -> Facts:
    """Reads each row's patch of neighbours. Writes the sum of their penalties as the `matrix`, unless too noisy."""
    return HESSIAN_LLE.build_matrix(job, Graph(graph, Cells(partition)), n_components, reg)


METHOD = Method((*ON_GRAPH, hessians, *solving_stages("alignment", HESSIAN_LLE.on_means)), place, needs_rows=True)
