"""Back from cell order to input order: one row for each input row, in plain Zarr arrays."""

import dataclasses
from collections.abc import Callable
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
    to_input_order(job, table, ingest, model, partial(_final_columns, model, extend.step("rows")))
    return {}


def to_input_order(
    job: Job,
    table: Table | None,
    ingest: Checkpoint,
    model: Model,
    columns_of: Callable[[int], Columns],
    finish: Callable[[Outputs, int], Outputs] | None = None,
) -> Step:
    """Write the step `rows`, from the columns of each block of stored rows, and what `finish` makes of those.

    The rows outside a --fit-rows sample get the same columns by being placed, which takes the `table`.
    """
    send = partial(_send, model.cells, columns_of, ingest["block_rows"])
    shuffled = shuffle(job, "route", model.cells.n_blocks, ingest["n_blocks"], send)
    return job.map("rows", ingest["n_blocks"], _collect, table, ingest, model, shuffled, finish)


def _final_columns(model: Model, finished: Step, block: int) -> Columns:
    columns = {"embedding": finished.read(block, "coordinates"), "piece": finished.read(block, "piece")}
    return columns | (model.densities(model.cells.points(block).rows) if model.log_density else {})


def _send(cells: Cells, columns_of: Callable[[int], Columns], block_rows: int, block: int) -> tuple[Array, Columns]:
    members = cells.members(block)
    columns = {name: column[entry_rows(members)] for name, column in columns_of(block).items()}
    return members.indices // block_rows, columns | {"number": members.indices}


def _collect(
    table: Table | None,
    ingest: Checkpoint,
    model: Model,
    shuffled: Shuffled,
    finish: Callable[[Outputs, int], Outputs] | None,
    block: int,
) -> Outputs:
    columns = shuffled.receive(block)
    numbers = columns.pop("number")
    if table and model["partition"]["n_members"] < ingest["n_valid"]:
        valid, rows = Input(table, ingest).read(block)
        others = np.flatnonzero(~np.isin(valid, numbers))
        placed, numbers = place_rows(model, rows[others]), np.concatenate([numbers, valid[others]])
        columns = {name: np.concatenate([column, placed[name]]) for name, column in columns.items()}
    outputs = as_chunks(ingest, block, numbers, columns)
    return finish(outputs, block) if finish else outputs
