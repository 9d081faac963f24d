"""Local tangent space alignment (Zhang and Zha, 2004): on each patch, be an affine image of its tangent plane."""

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


@stage(version=2, cost=alignment_cost, name="weights")
def tangents(job: Job, partition: Checkpoint, graph: Checkpoint, *, n_components: int, reg: float | str) -> Facts:
    fitted, method = Graph(graph, Cells(partition)), _on_means(n_components)
    chosen = choose_space(job, fitted, "ltsa", method, reg)
    if chosen["noisy"]:
        return chosen
    return align(job, fitted, chosen["space"], partial(_off_the_plane, d=n_components), method.least_neighbors)


def _on_means(d: int) -> OnMeans:
    return OnMeans(partial(of_grams, partial(_off_the_plane, d=d)), d, least_neighbors=d + 1)


def _off_the_plane(grams: Array, d: int) -> Array:
    """The projection onto all that is neither constant nor linear along the patch."""
    tangent = tangent_coordinates(grams, d)
    return np.eye(tangent.shape[1]) - 1 / tangent.shape[1] - tangent @ tangent.mT


METHOD = Method((*ON_GRAPH, tangents, *solving_stages("alignment", _on_means)), place, needs_rows=True)
