"""Local tangent space alignment (Zhang and Zha, 2004): on each patch, be an affine image of its tangent plane."""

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


def _off_the_plane(grams: Array, d: int) -> Array:
    """The projection onto all that is neither constant nor linear along the patch."""
    tangent = tangent_coordinates(grams, d)
    return np.eye(tangent.shape[1]) - 1 / tangent.shape[1] - tangent @ tangent.mT


# A patch needs more rows than the d + 1 that an affine function fits exactly.
LTSA = TangentMethod("ltsa", _off_the_plane, least_neighbors=lambda d: d + 1)


@stage(version=2, cost=alignment_cost, name="weights")
def tangents(job: Job, partition: Checkpoint, graph: Checkpoint, *, n_components: int, reg: float | str) -> Facts:
    """Reads each row's patch of neighbours. Writes the sum of their penalties as the `matrix`, unless too noisy."""
    return LTSA.build_matrix(job, Graph(graph, Cells(partition)), n_components, reg)


METHOD = Method((*ON_GRAPH, tangents, *solving_stages("alignment", LTSA.on_means)), place, needs_rows=True)
