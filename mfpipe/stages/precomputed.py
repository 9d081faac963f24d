"""The neighbours stage for --metric precomputed, where a row holds its distances to other rows."""

import dataclasses

import numpy as np
from scipy.sparse.csgraph import dijkstra

from mfpipe.arrays import (
    Array,
    as_entries,
    entry_rows,
    keep_entries,
    nearest_entries,
)
from mfpipe.execution import Cost, Facts, Job, Size, stage
from mfpipe.solvers.blocked import BlockedMatrix
from mfpipe.stages.partition import Cells
from mfpipe.stages.search import EXACT
from mfpipe.store import Checkpoint, Outputs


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


def _nearest_block(cells: Cells, k: int, limit: float, block: int) -> Outputs:
    entries = as_entries(cells.blocks.read_once(block, "rows"))
    others: Array = entries.indices != entry_rows(entries) + cells.starts[block]
    lists = nearest_entries(keep_entries(entries, others & (entries.data <= limit)), k)
    return {"lists": lists, "typical": int(np.median(np.diff(lists.indptr)))}


def whole_rows(cells: Cells, ids: Array) -> Array:
    """The distances from some rows to all rows. Those that a sparse matrix lacks are its shortest paths, and twice the
    longest of those where there is none."""
    if isinstance(rows := cells.gather(ids), np.ndarray):
        return rows
    paths = dijkstra(BlockedMatrix(cells.blocks, "rows", cells.starts).whole(), directed=False, indices=ids)
    return np.nan_to_num(paths, copy=False, posinf=2 * paths.max(initial=0, where=np.isfinite(paths))).astype(
        np.float32
    )
