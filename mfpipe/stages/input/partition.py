"""Store the distinct rows in cell order, so that rows near in space are near on disk."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, Rows, Sparse, as_run, dense, entry_rows, from_counts, groups, offsets, run_of, stack
from mfpipe.execution import MIB, Cost, Facts, Job, Size, stage
from mfpipe.execution.shuffle import Columns, Shuffled, shuffle
from mfpipe.io.table import Table
from mfpipe.kernels.linalg.projection import Projection, fit_sketch
from mfpipe.kernels.neighbors.coarse_quantizer import CellIndex, fit_cells
from mfpipe.kernels.neighbors.distances import all_distances, squared_norms
from mfpipe.kernels.neighbors.hashing import first_copies
from mfpipe.kernels.neighbors.top_k import Points
from mfpipe.stages.input.ingest import Input, rows_per_block
from mfpipe.stages.input.prepare import Preparation
from mfpipe.store import Checkpoint, Outputs, Step, cache

SMALL = 10_000  # Up to this many rows are searched exactly.
SAMPLE_PER_CELL = 24  # Rows for each cell, in the sample on which the centroids are fitted.
SKETCH_SAMPLE = 4096  # Rows on which the sketch, a projection to fewer columns, is fitted.


@dataclass(frozen=True)
class Cells:
    """The stored rows. A row's id is its position in this order, and its `members` are the input rows equal to it."""

    checkpoint: Checkpoint

    @property
    def n_rows(self) -> int:
        return int(self.starts[-1])

    @property
    def is_dense(self) -> bool:
        return "rows" not in self.blocks.receipt(0)["widths"]

    @property
    def n_columns(self) -> int:
        return int(self.blocks.shape(0, "rows")[1] if self.is_dense else self.blocks.receipt(0)["widths"]["rows"])

    @property
    def metric(self) -> str:
        return str(self.checkpoint["metric"])

    @property
    def n_blocks(self) -> int:
        return len(self.starts) - 1

    @property
    def starts(self) -> Array:
        """The first id in each block, and the number of rows."""
        return self.checkpoint.step("index").read(0, "starts")

    @property
    def blocks(self) -> Step:
        return self.checkpoint.step("rows")

    @property
    def layout(self) -> Step:
        return self.checkpoint.step("cells")

    @property
    def centroids(self) -> Array:
        return self.layout.read(0, "centroids")

    @property
    def radii(self) -> Array:
        return self.checkpoint.step("index").read(0, "radii")

    @property
    def first_cells(self) -> Array:
        """The first cell in each block, and the number of cells."""
        return self.layout.read(0, "first_cells")

    def points(self, block: int) -> Points:
        rows, sketch = self.blocks.read(block, "rows"), self.blocks.read(block, "sketch")
        return Points(rows, rows if sketch is None else sketch, np.arange(*self.starts[block : block + 2]))

    def homes(self, block: int) -> Array:
        """The cell of each row in a block."""
        return np.repeat(np.arange(*self.first_cells[block : block + 2]), self.blocks.read(block, "cell_sizes"))

    def members(self, block: int) -> Sparse:
        return self.blocks.read(block, "members")

    def first_members(self, block: int) -> Array:
        members = self.members(block)
        return members.indices[members.indptr[:-1]]

    def gather(self, ids: Array) -> Rows:
        return self.blocks.gather("rows", self.starts, ids)

    def sketch(self, block: int) -> Rows:
        """A block's sketches, without reading its rows unless they are their own."""
        sketch = self.blocks.read(block, "sketch")
        return self.blocks.read(block, "rows") if sketch is None else sketch

    def distances(self, queries: Rows, few: Rows, ids: Array) -> Array:
        """(queries, few) distances to a `few` stored rows with these `ids`. A sparse precomputed matrix gives 0 where
        it has no entry."""
        if self.metric == "precomputed":
            return dense(queries[:, ids])
        return all_distances(few, queries, self.metric).T

    def homes_of(self, ids: Array) -> Array:
        """The cells of some rows, by ascending id."""
        owners = groups(run_of(self.starts, ids))
        return np.concatenate([self.homes(block)[ids[at] - self.starts[block]] for block, at in owners])

    def queries(self, ids: Array) -> tuple[Points, Array]:
        """Stored rows, by ascending id, with their cells."""
        rows, projected = self.gather(ids), self.layout.read(0, "axes") is not None
        sketch = self.blocks.gather("sketch", self.starts, ids) if projected else rows
        return Points(rows, sketch, ids), self.homes_of(ids)

    def locate(self, rows: Rows) -> tuple[Points, Array]:
        """Sketch some prepared rows, and find their cells."""
        if self.layout.read(0, "centroids") is None:  # The rows are in input order.
            return Points(rows, rows, np.full(rows.shape[0], -1)), np.zeros(rows.shape[0], np.int64)
        axes, districts = self.layout.read(0, "axes"), self.layout.read(0, "districts")
        sketch = rows if axes is None else Projection(self.layout.read(0, "centre"), axes)(rows)
        index = cache.blocks.get(
            self.layout, lambda: CellIndex(self.centroids, districts), lambda _: self.centroids.nbytes
        )
        return Points(rows, sketch, np.full(rows.shape[0], -1)), index(sketch)


def partition_cost(size: Size) -> Cost:
    """A task either moves a block of rows to their cells, or fits the sketch and the centroids on a sample."""
    stored_block = size.block * (size.row_bytes + 16)
    input_block = size.input_block * max(size.input_bytes, size.row_bytes)
    moving = 3.5 * max(stored_block, input_block)

    sketch_sample = min(size.n, SKETCH_SAMPLE) * size.row_bytes
    sketch_axes = min(256 * size.n_columns, 2**25)  # Values in up to 256 axes.
    sketching = 6 * sketch_sample + 32 * sketch_axes

    n_sampled = SAMPLE_PER_CELL * size.n / cell_size(size.n, int(size.block))
    clustering = 3 * n_sampled * min(size.row_bytes, 1024) / 4  # A sketch has at most 256 float32 values.

    stored = size.n * (size.row_bytes + 12)  # With each row's members.
    return Cost(task=max(moving, sketching + clustering), cache=32 * MIB, disk=stored, scratch=1.1 * stored)


@stage(version=1, cost=partition_cost)
def partition(
    job: Job,
    table: Table,
    ingest: Checkpoint,
    prepare: Checkpoint,
    *,
    seed: int,
    block_rows: int | None,
    fit_rows: int | None,
) -> Facts:
    """Reads the input. Writes the cells' `centroids`, and the distinct prepared `rows` in order of cell.

    Each row has its `sketch` and its `members`. `Cells` reads them back.
    """
    source, prepared, cells = Input(table, ingest), Preparation(prepare), Cells(job.checkpoint)
    n = min(ingest["n_valid"], fit_rows or ingest["n_valid"])
    block_rows = block_rows or rows_per_block(n, prepare["row_width"])
    cell_rows = cell_size(n, block_rows)
    n_sampled = min(n, max(SKETCH_SAMPLE, SAMPLE_PER_CELL * n // cell_rows))

    sample = job.map("sample", source.n_blocks, _sample, source, prepared, n, n_sampled, seed, keep=False)
    job.once("cells", _fit_cells, sample, source.n_blocks, n_sampled, n, cell_rows, block_rows, seed)
    n_blocks = len(cells.first_cells) - 1
    shuffled = shuffle(job, "route", source.n_blocks, n_blocks, partial(_route, source, prepared, cells, n, seed))
    job.map("rows", n_blocks, _fill_block, cells, shuffled)
    job.once("index", _index, cells, n_blocks)
    return {
        "n_members": n,
        "metric": prepare["metric"],
        "summary": {"n_fitted": n, "n_distinct": cells.n_rows},
        "size": {"n": cells.n_rows, "block": int(np.diff(cells.starts).max())},
    }


def cell_size(n_rows: int, block_rows: int) -> int:
    """Cells grow slowly with the data, so that comparing them with one another stays cheap."""
    return max(8, min(max(256, math.isqrt(n_rows) // 6), block_rows // 4))


def widest_sketch(n_rows: int) -> int:
    return 256 if n_rows > SMALL else 16


def fitted_rows(source: Input, n: int, seed: int, block: int) -> tuple[Array, Rows]:
    (numbers, rows), drawn = source.read(block), as_run(source.draw(n, (seed, 0), block))
    return numbers[drawn], rows[drawn]


def members_of(numbers: Array, n_rows: int) -> Sparse:
    """For rows that each stand for one input row."""
    return from_counts(np.ones(len(numbers), bool), numbers, np.ones(len(numbers), int), n_rows)


def _sample(source: Input, prepared: Preparation, n: int, count: int, seed: int, block: int) -> Outputs:
    numbers, rows = fitted_rows(source, n, seed, block)
    share = min(len(numbers), math.ceil(len(numbers) * count / n))
    drawn = np.random.default_rng([seed, 1, block]).choice(len(numbers), share, replace=False)
    return {"rows": prepared(rows[np.sort(drawn)])}


def _fit_cells(
    sample: Step, n_parts: int, n_sampled: int, n_rows: int, cell_rows: int, block_rows: int, seed: int
) -> Outputs:
    stride = max(1, n_sampled // SKETCH_SAMPLE)
    few = _distinct(stack([sample.read_once(part, "rows")[::stride].copy() for part in range(n_parts)]))
    projection = fit_sketch(few, widest_sketch(n_rows), np.random.default_rng(seed))
    parts = (sample.read_once(part, "rows") for part in range(n_parts))
    sketches = stack([projection(part) if projection else part for part in parts])
    sketch = _distinct(sketches)
    n_distinct = n_rows * len(sketch) / len(sketches)
    n_cells = max(1, min(round(n_distinct / cell_rows), len(sketch) // 4))
    centroids, districts, first_cells = fit_cells(sketch, n_cells, math.ceil(n_distinct / block_rows), seed)
    sketching = {"centre": projection.centre, "axes": projection.axes} if projection else {}
    return {"centroids": centroids, "districts": districts, "first_cells": first_cells} | sketching


def _distinct(rows: Rows) -> Rows:
    return rows[first_copies(rows) == np.arange(rows.shape[0])]


def _route(source: Input, prepared: Preparation, cells: Cells, n: int, seed: int, block: int) -> tuple[Array, Columns]:
    numbers, rows = fitted_rows(source, n, seed, block)
    columns = _merge_copies({"rows": prepared(rows), "members": members_of(numbers, source.table.n_rows)})
    points, homes = cells.locate(columns["rows"])
    if points.sketch is not points.rows:
        columns["sketch"] = points.sketch
    return run_of(cells.first_cells, homes), columns | {"home": homes}


def _merge_copies(columns: Columns) -> Columns:
    """Keep the first of each set of identical rows, with the members of them all."""
    first = first_copies(columns["rows"])
    kept = first == np.arange(len(first))
    if kept.all():
        return columns
    members = columns["members"]
    owners = (np.cumsum(kept) - 1)[first][entry_rows(members)]
    merged = sp.csr_array((members.data, (owners, members.indices)), shape=(kept.sum(), members.shape[1]))
    return {name: rows[kept] for name, rows in columns.items()} | {"members": merged}


def _fill_block(cells: Cells, shuffled: Shuffled, block: int) -> Outputs:
    columns = _merge_copies(shuffled.receive(block))
    first, last = cells.first_cells[block : block + 2]
    homes = columns.pop("home") - first
    sketch, radii = columns["sketch" if "sketch" in columns else "rows"], np.zeros(last - first)
    for cell, rows in groups(homes):
        radii[cell] = np.sqrt(squared_norms(sketch[rows] - cells.centroids[first + cell]).max())
    order = np.argsort(homes, kind="stable")
    shape = {"cell_sizes": np.bincount(homes, minlength=last - first), "radii": radii, "n_rows": len(homes)}
    return {name: rows[order] for name, rows in columns.items()} | shape


def _index(cells: Cells, n_blocks: int) -> Outputs:
    radii = np.concatenate(cells.blocks.collect("radii", n_blocks))
    return {"starts": offsets(cells.blocks.collect("n_rows", n_blocks)), "radii": radii}
