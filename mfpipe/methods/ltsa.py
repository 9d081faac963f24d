"""Local tangent space alignment (Zhang and Zha, 2004): on each patch, be an affine image of its tangent plane."""

from functools import partial

import numpy as np

from mfpipe.arrays import Array
from mfpipe.execution import Facts, Job, stage
from mfpipe.kernels.local import tangent_coordinates
from mfpipe.methods.method import ON_GRAPH, Method
from mfpipe.stages.alignment import align, alignment_cost, patch_space, place
from mfpipe.stages.eigensolve import solving_stages
from mfpipe.stages.graph import Graph
from mfpipe.stages.partition import Cells
from mfpipe.store import Checkpoint


@stage(version=1, cost=alignment_cost, name="weights")
def tangents(job: Job, partition: Checkpoint, graph: Checkpoint, *, n_components: int) -> Facts:
    fitted, least = Graph(graph, Cells(partition)), n_components + 1
    space = patch_space(job, fitted, "ltsa", n_components, least)
    return align(job, fitted, space, partial(_off_the_plane, d=n_components), least)


def _off_the_plane(grams: Array, d: int) -> Array:
    """The projection onto all that is neither constant nor linear along the patch."""
    tangent = tangent_coordinates(grams, d)
    return np.eye(tangent.shape[1]) - 1 / tangent.shape[1] - tangent @ tangent.mT


METHOD = Method((*ON_GRAPH, tangents, *solving_stages("alignment")), place, needs_rows=True)
