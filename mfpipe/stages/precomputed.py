"""The partition and neighbours stages for --metric precomputed, where a row holds its distances to other rows."""

import dataclasses

import numpy as np

from mfpipe.arrays import (
    Array,
    as_entries,
    entry_rows,
    from_counts,
    keep_entries,
    nearest_entries,
    offsets,
)
from mfpipe.errors import InputError
from mfpipe.execution import Cost, Facts, Job, Size, stage
from mfpipe.io.table import Table
from mfpipe.stages.ingest import Input
from mfpipe.stages.partition import Cells, partition_cost
from mfpipe.stages.prepare import Preparation
from mfpipe.stages.search import EXACT
from mfpipe.store import Checkpoint, Outputs


@stage(version=1, cost=partition_cost, name="partition")
def given_rows(job: Job, table: Table, ingest: Checkpoint, prepare: Checkpoint) -> Facts:
    """With no coordinates to sort by, the rows stay in input order, and each block is one cell."""
    n, n_blocks = ingest["n_rows"], ingest["n_blocks"]
    if n != ingest["n_columns"]:
        raise InputError(f"{table.name} is {n:,} by {ingest['n_columns']:,}, but --metric precomputed needs it square.")
    if ingest["n_valid"] < n:
        raise InputError(f"{table.name}: a graph's rows cannot be skipped. Remove its NaN and infinite entries.")
    job.map("rows", n_blocks, _copy_block, Input(table, ingest), Preparation(prepare))
    job.once("cells", _one_cell_each, n_blocks)
    job.once("index", _index, Cells(job.checkpoint), n_blocks)
    return {"n_members": n, "metric": "precomputed", "summary": {"n_fitted": n, "n_distinct": n}}


def _given_neighbors_cost(size: Size) -> Cost:
    return Cost(task=12 * size.block * size.row_bytes, disk=size.n * (8 * size.k + 4))


@stage(version=1, cost=_given_neighbors_cost, name="neighbors")
def given_neighbors(
    job: Job, prepare: Checkpoint, partition: Checkpoint, *, n_neighbors: int, radius: float | None
) -> Facts:
    cells = Cells(partition)
    k, limit = (cells.n_rows, radius / prepare["unit"]) if radius else (n_neighbors, np.inf)
    found = job.map("nearest", cells.n_blocks, _nearest_block, cells, k, limit)
    return {
        "step": "nearest",
        "k": max(1, min(n_neighbors, *found.collect("typical", cells.n_blocks))),
        "asked": None if radius else n_neighbors,
        "effort": dataclasses.asdict(EXACT),
        "spacing": None,
        "summary": {"recall": None, "exact": None},
    }


def _copy_block(source: Input, prepared: Preparation, block: int) -> Outputs:
    numbers, rows = source.read(block)
    entries = as_entries(rows)
    for entry in np.flatnonzero(entries.data < 0)[:1]:
        place = source.table.locate(int(numbers[entry_rows(entries)[entry]]), int(entries.indices[entry]))
        raise InputError(f"{place} is negative, but --metric precomputed needs distances. Convert similarities first.")
    members = from_counts(np.ones(len(numbers), bool), numbers, np.ones(len(numbers), int), source.table.n_rows)
    return {"rows": prepared(rows), "members": members, "cell_sizes": np.array([len(numbers)]), "n_rows": len(numbers)}


def _one_cell_each(n_blocks: int) -> Outputs:
    return {"first_cells": np.arange(n_blocks + 1)}


def _index(cells: Cells, n_blocks: int) -> Outputs:
    return {"starts": offsets(cells.blocks.collect("n_rows", n_blocks))}


def _nearest_block(cells: Cells, k: int, limit: float, block: int) -> Outputs:
    entries = as_entries(cells.blocks.read_once(block, "rows"))
    others: Array = entries.indices != entry_rows(entries) + cells.starts[block]
    lists = nearest_entries(keep_entries(entries, others & (entries.data <= limit)), k)
    return {"lists": lists, "typical": int(np.median(np.diff(lists.indptr)))}
