"""Back from cell order to input order: one row for each input row, in plain Zarr arrays."""

import dataclasses
from functools import partial

import numpy as np

from mfpipe.arrays import Array, entry_rows
from mfpipe.execution import Cost, Facts, Job, Size, stage
from mfpipe.execution.shuffle import Columns, Shuffled, shuffle
from mfpipe.io.table import Table
from mfpipe.stages.input.ingest import Input
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.placement.model import Model
from mfpipe.stages.placement.transform import as_chunks, place_rows, placing_cost
from mfpipe.store import Checkpoint, Outputs, Step


def _result_cost(size: Size) -> Cost:
    stored = size.n_rows * (8 * size.d + 4)  # The float64 coordinates and the piece.
    sampled = size.options["fit_rows"] and size.options["fit_rows"] < size.n_rows
    working = placing_cost(size) if sampled else Cost(task=40 * (size.d + 2) * max(size.block, size.input_block))
    return dataclasses.replace(working, disk=stored, scratch=1.4 * stored)


@stage(version=1, cost=_result_cost)
def result(
    job: Job, table: Table, model: Model, ingest: Checkpoint, partition: Checkpoint, extend: Checkpoint
) -> Facts:
    """Reads the stored rows' final coordinates. Writes the `embedding` and `piece` of every input row, in input order.

    Rows outside a --fit-rows sample are read from the input, and placed here.
    """
    cells = Cells(partition)
    send = partial(_send, model, extend.step("rows"), ingest["block_rows"])
    shuffled = shuffle(job, "route", cells.n_blocks, ingest["n_blocks"], send)
    job.map("rows", ingest["n_blocks"], _collect, Input(table, ingest), model, shuffled)
    return {}


def _send(model: Model, finished: Step, block_rows: int, block: int) -> tuple[Array, Columns]:
    members = model.cells.members(block)
    owners = entry_rows(members)
    columns = {"embedding": finished.read(block, "coordinates")[owners], "piece": finished.read(block, "piece")[owners]}
    if model.log_density:
        columns |= model.densities(model.cells.points(block).rows[owners])
    return members.indices // block_rows, columns | {"number": members.indices}


def _collect(source: Input, model: Model, shuffled: Shuffled, block: int) -> Outputs:
    columns = shuffled.receive(block)
    numbers = columns.pop("number")
    if model["partition"]["n_members"] < source.ingest["n_valid"]:  # The rows outside a --fit-rows sample.
        valid, rows = source.read(block)
        others = np.flatnonzero(~np.isin(valid, numbers))
        placed, numbers = place_rows(model, rows[others]), np.concatenate([numbers, valid[others]])
        columns = {name: np.concatenate([column, placed[name]]) for name, column in columns.items()}
    return as_chunks(source.ingest, block, numbers, columns)
