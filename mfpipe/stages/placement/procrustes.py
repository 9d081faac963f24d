"""The extend stage of a refit, which turns the new coordinates onto the earlier ones."""

import numpy as np
import scipy.linalg

from mfpipe.arrays import Array, groups, stack
from mfpipe.execution import Facts, Job, stage
from mfpipe.io.table import Table
from mfpipe.stages.input.ingest import Input
from mfpipe.stages.placement.assemble import finish_rows, lay_out
from mfpipe.stages.placement.model import Model
from mfpipe.stages.placement.transform import place_rows, placing_cost
from mfpipe.store import Checkpoint, Outputs, Step

SAMPLE = 4096  # Input rows that are placed by both fits, to find the alignment.


@stage(version=2, cost=placing_cost, name="extend")
def extend_aligned(
    job: Job,
    table: Table,
    model: Model,
    earlier: Model,
    ingest: Checkpoint,
    fit: Checkpoint,
    earlier_extend: Checkpoint,
) -> Facts:
    """Reads each piece's own coordinates, and the `earlier` model. Writes what `extend` does, aligned to that model.

    `earlier_extend`, its last checkpoint, stands for it in the key.
    """
    sample = job.map("sample", ingest["n_blocks"], _sample, Input(table, ingest), keep=False)
    plain = lay_out(job, "plain-layout", model)
    layout = job.once("layout", _align, model, earlier, plain, sample, ingest["n_blocks"])
    return finish_rows(job, model, layout) | {"findings": plain.read(0, "findings")}


def _sample(source: Input, block: int) -> Outputs:
    return {"rows": source.read(block)[1][source.draw(SAMPLE, (0, 2), block)]}


def _align(model: Model, earlier: Model, plain: Step, sample: Step, n_blocks: int) -> Outputs:
    """Orthogonal Procrustes for each piece, on the sampled rows that the earlier fit knew."""
    rows = stack(sample.collect("rows", n_blocks))
    before, now = place_rows(earlier, rows), place_rows(model, rows, plain)
    known = np.flatnonzero((before["novelty"] <= earlier.graph.novelty.threshold) & (now["piece"] >= 0))
    matrices, shifts = (each.copy() for each in plain.outputs(0, "matrices", "shifts"))
    centres, half_sides = (each.copy() for each in plain.outputs(0, "centres", "half_sides"))
    d, settled = shifts.shape[1], np.zeros(len(shifts), bool)
    target = np.pad(before["embedding"], ((0, 0), (0, d)))[:, :d]
    for piece, at in groups(now["piece"][known]):
        if len(at) > d + 1:
            turn, shift = _procrustes(now["embedding"][known[at]], target[known[at]], not model["fit"]["has_units"])
            matrices[piece], shifts[piece], settled[piece] = matrices[piece] @ turn, shifts[piece] @ turn + shift, True
            centres[piece], half_sides[piece] = centres[piece] @ turn + shift, half_sides[piece] @ np.abs(turn)
    if settled.any() and not settled.all():  # Pieces that are new go beside all the earlier ones.
        step = target[known, 0].max() + 0.2 * np.ptp(target[known, 0]) - (centres - half_sides)[~settled, 0].min()
        shifts[~settled, 0] += step
        centres[~settled, 0] += step
    boxes = {"centres": centres, "half_sides": half_sides, "usual_distance": plain.read(0, "usual_distance")}
    return {"matrices": matrices, "shifts": shifts} | boxes


def _procrustes(points: Array, target: Array, rescale: bool) -> tuple[Array, Array]:
    centred = points - points.mean(axis=0)
    turn, fit = scipy.linalg.orthogonal_procrustes(centred, target - target.mean(axis=0))
    turn = turn * fit / np.sum(centred**2) if rescale else turn
    return turn, target.mean(axis=0) - points.mean(axis=0) @ turn
