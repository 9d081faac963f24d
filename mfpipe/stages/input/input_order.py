"""The partition and graph stages for jobs with no neighbour search, which keep their rows in input order."""

import dataclasses

import numpy as np

from mfpipe.arrays import Array, entry_rows, keep_entries, leading_entries, offsets, stack
from mfpipe.errors import InputError
from mfpipe.execution import Cost, Facts, Job, Size, stage
from mfpipe.io.table import Table
from mfpipe.kernels.neighbors.hashing import first_copies
from mfpipe.kernels.neighbors.novelty import Novelty, reaches
from mfpipe.stages.graph.fitted_graph import nearest_by_subtraction, piece_sizes
from mfpipe.stages.input.distance_matrix import require_distances
from mfpipe.stages.input.ingest import Input
from mfpipe.stages.input.partition import Cells, fitted_rows, members_of
from mfpipe.stages.input.prepare import Preparation
from mfpipe.store import Checkpoint, Outputs, Step

# With no search index, a new row's novelty comes from its nearest few in a sample small enough for brute force.
REFERENCE_ROWS = 512
REFERENCE_NEIGHBORS = 5
CALIBRATION_ROWS = 1500  # Fitted rows that are scored in the same way, to set the threshold.


def _copy_cost(size: Size) -> Cost:
    copies = 10 if size.options["metric"] == "precomputed" else 4  # Its entries are checked one by one.
    block_bytes = size.input_block * max(size.input_bytes, size.row_bytes)
    return Cost(task=copies * block_bytes, disk=size.n * (size.row_bytes + 12))


@stage(version=2, cost=_copy_cost, name="partition")
def in_input_order(
    job: Job, table: Table, ingest: Checkpoint, prepare: Checkpoint, *, seed: int, fit_rows: int | None
) -> Facts:
    """Reads the input. Writes the prepared `rows` and their `members` in input order, as `Cells` reads them.

    Each block is one cell, and identical rows all stay, so that each has its weight.
    """
    n, n_blocks = min(ingest["n_valid"], fit_rows or ingest["n_valid"]), ingest["n_blocks"]
    if prepare["metric"] == "precomputed":
        require_distances(job, Input(table, ingest))
    job.map("rows", n_blocks, _copy_block, Input(table, ingest), Preparation(prepare), n, seed)
    job.once("cells", _one_cell_each, n_blocks)
    job.once("index", _index, Cells(job.checkpoint), n_blocks)
    return {"n_members": n, "metric": prepare["metric"], "size": {"n": n}, "summary": {"n_fitted": n, "recall": None}}


@stage(version=2, cost=lambda size: Cost(task=3 * size.block * size.row_bytes, disk=9 * size.n), name="graph")
def one_piece(job: Job, partition: Checkpoint) -> Facts:
    """Reads the stored rows. Writes a `Graph` with no edges, in which every row is in `piece` 0.

    A few rows serve as the `reference` by which new rows' novelty is judged.
    """
    cells = Cells(partition)
    if cells.n_rows < 2:
        raise InputError("The input has 1 usable row, and an embedding needs more.")
    reference = job.once("reference", _reference, cells)
    rows = job.map("rows", cells.n_blocks, _all_fitted, cells, reference)
    if not any(rows.collect("varies", cells.n_blocks)):
        raise InputError(f"All {cells.n_rows:,} rows are equal, so there is no shape to embed. Check the columns used.")
    job.once("pieces", piece_sizes, np.array([cells.n_rows]))
    novelty = Novelty.calibrated(np.concatenate(rows.collect("reaches", cells.n_blocks)), many_dimensions=False)
    calibration = {"novelty": dataclasses.asdict(novelty), "summary": {"novelty_threshold": novelty.threshold}}
    sizes = {"n_pieces": 1, "largest_piece": cells.n_rows, "smallest_piece": cells.n_rows}
    return sizes | calibration | {"k": REFERENCE_NEIGHBORS, "effort": None}


def _copy_block(source: Input, prepared: Preparation, n: int, seed: int, block: int) -> Outputs:
    numbers, rows = fitted_rows(source, n, seed, block)
    members = members_of(numbers, source.table.n_rows)
    return {"rows": prepared(rows), "members": members, "cell_sizes": np.array([len(numbers)]), "n_rows": len(numbers)}


def _one_cell_each(n_blocks: int) -> Outputs:
    return {"first_cells": np.arange(n_blocks + 1)}


def _index(cells: Cells, n_blocks: int) -> Outputs:
    return {"starts": offsets(cells.blocks.collect("n_rows", n_blocks))}


def _reference(cells: Cells) -> Outputs:
    ids: Array = np.unique(np.linspace(0, cells.n_rows - 1, REFERENCE_ROWS).astype(np.int64))
    rows = cells.gather(ids)
    distinct = np.unique(first_copies(rows))
    ids, rows = ids[distinct], rows[distinct]
    lists = nearest_by_subtraction(cells, rows, ids, rows, REFERENCE_NEIGHBORS + 1)  # Each finds itself too.
    return {"ids": ids, "rows": rows, "scale": lists.sum(axis=1) / np.maximum(np.diff(lists.indptr) - 1, 1)}


def _all_fitted(cells: Cells, reference: Step, block: int) -> Outputs:
    (start, stop), ids = cells.starts[block : block + 2], reference.read(0, "ids")
    scale, own = np.zeros(stop - start, np.float32), (ids >= start) & (ids < stop)
    scale[ids[own] - start] = reference.read(0, "scale")[own]
    varies = len(ids) > 1 or bool(first_copies(stack([reference.read(0, "rows"), cells.points(block).rows])).any())
    return {
        "piece": np.zeros(stop - start, np.int32),
        "eligible": np.ones(stop - start, bool),
        "scale": scale,
        "varies": varies,
        "reaches": _some_reaches(cells, reference, block),
    }


def _some_reaches(cells: Cells, reference: Step, block: int) -> Array:
    """Of a block's share of a sample, as if they were new. A row of the reference passes over itself."""
    ids, few, rows = reference.read(0, "ids"), reference.read(0, "rows"), cells.points(block).rows
    some = np.arange(0, rows.shape[0], cells.n_rows // CALIBRATION_ROWS + 1)
    lists = nearest_by_subtraction(cells, few, ids, rows[some], REFERENCE_NEIGHBORS + 1)
    others = keep_entries(lists, lists.indices != cells.starts[block] + some[entry_rows(lists)])
    nearest = leading_entries(others, REFERENCE_NEIGHBORS)
    return reaches(nearest, reference.read(0, "scale")[np.searchsorted(ids, nearest.indices)])
