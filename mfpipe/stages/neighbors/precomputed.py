"""The neighbours stage for --metric precomputed, where a row holds its distances to other rows."""

import dataclasses

import numpy as np
from scipy.sparse.csgraph import dijkstra

from mfpipe.arrays import (
    Array,
    as_entries,
    entry_rows,
    keep_entries,
    leading_entries,
    nearest_entries,
)
from mfpipe.execution import Cost, Facts, Job, Size, stage
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.solvers.graph.components import Components, find_components
from mfpipe.stages.graph.symmetrize import redirected
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.neighbors.ivf_search import EXACT
from mfpipe.stages.neighbors.knn import lists_bytes
from mfpipe.store import Checkpoint, Outputs

NO_DISTANCE = 1e-6  # Two rows are copies if their distance is at most this share of the median entry.


def _given_neighbors_cost(size: Size) -> Cost:
    return Cost(task=12 * size.block * size.row_bytes, disk=lists_bytes(size))


@stage(version=2, cost=_given_neighbors_cost, name="neighbors")
def given_neighbors(
    job: Job, prepare: Checkpoint, partition: Checkpoint, *, n_neighbors: int, radius: float | None
) -> Facts:
    """Reads the distance matrix. Writes each row's `lists`, and the `original` that it is a copy of, or else its own
    id.

    Copies get no lists, and are in none, since they would crowd all other neighbours out.
    """
    cells = Cells(partition)
    zeros = BlockedMatrix(job.map("zeros", cells.n_blocks, _zero_entries, cells, keep=False), "lists", cells.starts)
    copies = find_components(job, "copies", zeros, "weak") if zeros.n_entries else None
    k, limit = (cells.n_rows, radius / prepare["unit"]) if radius else (n_neighbors, np.inf)
    found = job.map("nearest", cells.n_blocks, _nearest_block, cells, copies, k, limit)
    return {
        "step": "nearest",
        "k": max(1, min(filter(None, [n_neighbors, *found.collect("typical", cells.n_blocks)]))),
        "asked": None if radius else n_neighbors,
        "effort": dataclasses.asdict(EXACT),
        "spacing": None,
        "summary": {"recall": None, "exact": None},
    }


def _zero_entries(cells: Cells, block: int) -> Outputs:
    """For each row, the first other row at no distance from it. That is enough to link all copies of a row."""
    entries = as_entries(cells.blocks.read(block, "rows"))
    usual = np.median(entries.data[:: entries.nnz // 4096 + 1]) if entries.nnz else 0
    others = entries.indices != entry_rows(entries) + cells.starts[block]
    return {"lists": leading_entries(keep_entries(entries, others & (entries.data <= NO_DISTANCE * usual)), 1)}


def _nearest_block(cells: Cells, copies: Components | None, k: int, limit: float, block: int) -> Outputs:
    entries, own = as_entries(cells.blocks.read(block, "rows")), np.arange(*cells.starts[block : block + 2])
    original = own
    if copies:
        original = copies.roots[copies.of_block(block)]
        entries = keep_entries(entries, (original == own)[entry_rows(entries)])
        entries = redirected(entries, copies.roots[copies.of_rows(entries.indices)])
    lists = nearest_entries(
        keep_entries(entries, (entries.indices != own[entry_rows(entries)]) & (entries.data <= limit)), k
    )
    counts = np.diff(lists.indptr)[original == own]
    return {
        "lists": lists,
        "original": original,
        "eligible": original == own,
        "typical": int(np.median(counts)) if len(counts) else 0,
    }


def whole_rows(cells: Cells, ids: Array) -> Array:
    """The distances from some rows to all rows. Those that a sparse matrix lacks are its shortest paths, and twice the
    longest of those where there is none."""
    if isinstance(rows := cells.gather(ids), np.ndarray):
        return rows
    paths = dijkstra(BlockedMatrix(cells.blocks, "rows", cells.starts).whole(), directed=False, indices=ids)
    longest = paths.max(initial=0, where=np.isfinite(paths))
    return np.nan_to_num(paths, copy=False, posinf=2 * longest).astype(np.float32)
