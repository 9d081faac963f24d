"""New rows from a generative model."""

import math

import numpy as np

from mfpipe.execution import MIB, Cost, Facts, Job, stage
from mfpipe.stages.input.ingest import rows_per_block
from mfpipe.stages.input.prepare import Preparation
from mfpipe.stages.placement.model import Model
from mfpipe.store import Checkpoint, Outputs


@stage(version=1, cost=lambda size: Cost(task=200 * MIB, disk=8 * size.options["rows"] * size.n_columns))
def sample(job: Job, model: Model, fit: Checkpoint, *, rows: int, sample_seed: int) -> Facts:
    """Reads the fitted model. Writes `rows` drawn from it, in the user's columns and units."""
    # Full blocks of float64, however many rows are asked for.
    block_rows = rows_per_block(2**30, 2 * model.widest)
    n_blocks = math.ceil(rows / block_rows)
    job.map("rows", n_blocks, _generate, model, rows, block_rows, sample_seed)
    return {"n_blocks": n_blocks}


def _generate(model: Model, n_rows: int, block_rows: int, seed: int, block: int) -> Outputs:
    assert model.generate
    prepared = model.generate(model, min(block_rows, n_rows - block * block_rows), np.random.default_rng([seed, block]))
    return {"rows": Preparation(model["prepare"]).undo(prepared)}
