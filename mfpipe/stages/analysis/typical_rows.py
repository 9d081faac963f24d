"""A few fitted rows to show for each cluster, and for each end of each axis."""

import numpy as np

from mfpipe.arrays import Array, dense, groups, lowest_in_groups
from mfpipe.execution import Job
from mfpipe.kernels.linalg.moments import add_up, moments_by_piece
from mfpipe.stages.placement.model import Model
from mfpipe.store import Outputs, Step

N_SHOWN = 3

type Numbers = list[int]  # Of input rows.


def find_typical_rows(job: Job, model: Model, n_clusters: int) -> tuple[list[Numbers], list[tuple[Numbers, Numbers]]]:
    """Those nearest to each cluster's mean, and those lowest and highest along each axis."""
    n_blocks, d, means = model.cells.n_blocks, model["fit"]["n_components"], None
    if n_clusters:
        moments = job.map("moments", n_blocks, _moments, model, keep=False)
        means = job.once("means", _means, moments, n_blocks, keep=False)
    step = job.map("candidates", n_blocks, _candidates, model, means, keep=False)
    group, scores, numbers = (np.concatenate(step.collect(name, n_blocks)) for name in ("group", "scores", "numbers"))
    best = lowest_in_groups(group, scores, N_SHOWN)
    shown = {number: numbers[best[at]].tolist() for number, at in groups(group[best])}
    return [shown.get(2 * d + at, []) for at in range(n_clusters)], [
        (shown[2 * at], shown[2 * at + 1]) for at in range(d)
    ]


def _cluster(model: Model, block: int) -> Array:
    return model["clusters"].step("rows").read(block, "cluster")


def _moments(model: Model, block: int) -> Outputs:
    return {"moments": moments_by_piece(dense(model.cells.sketch(block)), _cluster(model, block), diagonal=True)}


def _means(moments: Step, n_blocks: int) -> Outputs:
    width = (moments.shape(0, "moments")[1] - 2) // 2
    tables = (moments.read_once(block, "moments") for block in range(n_blocks))
    return {"means": np.array([each.mean for each in add_up(tables, width, diagonal=True)])}


def _candidates(model: Model, means: Step | None, block: int) -> Outputs:
    """The block's best rows in each `group`: the low and the high end of each axis, and then the clusters."""
    fitted = model.graph.piece(block) >= 0
    axes = model["extend"].step("rows").read_once(block, "coordinates")[fitted].T
    numbers = model.cells.first_members(block)[fitted]
    contests = [
        (np.full(len(numbers), 2 * at + end), (-1) ** end * axis) for at, axis in enumerate(axes) for end in (0, 1)
    ]
    if means:
        cluster = _cluster(model, block)[fitted]
        gaps = dense(model.cells.sketch(block))[fitted] - means.read(0, "means")[cluster]
        contests.append((2 * len(axes) + cluster, np.einsum("ij,ij->i", gaps, gaps)))
    best = [
        (group[at], scores[at], numbers[at])
        for group, scores in contests
        for at in [lowest_in_groups(group, scores, N_SHOWN)]
    ]
    return dict(zip(("group", "scores", "numbers"), map(np.concatenate, zip(*best, strict=True)), strict=True))
