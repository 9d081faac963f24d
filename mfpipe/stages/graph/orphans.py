"""Set aside sparse rows that share no column with any other. Their nearest neighbours are an accident of the metric."""

import numpy as np

from mfpipe.arrays import Array, Sparse, entry_rows
from mfpipe.execution import Job
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.stages.graph.near_duplicates import searched_again
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.neighbors.graph_search import AnySearch
from mfpipe.store import Outputs, Step


def without_orphans(
    job: Job, lists: BlockedMatrix, marks: Step | None, search: AnySearch, k: int
) -> tuple[BlockedMatrix, Step | None, bool]:
    """Lists that name no orphan, the rows that are still `eligible`, and whether the rule suits this data at all.

    The step `columns` keeps the `shared` columns. If the rule suits the data, new rows are judged by them too.
    """
    cells = search.cells
    used = job.map("used-columns", cells.n_blocks, _used_columns, cells, keep=False)
    columns = job.once("columns", _shared_columns, used, cells.n_blocks)
    found = job.map("orphans", cells.n_blocks, _mark, cells, columns, marks, keep=False)
    n_orphans = sum(found.collect("n_orphans", cells.n_blocks))
    if 2 * n_orphans > cells.n_rows:  # As in one-hot rows, where standing alone is usual.
        return lists, marks, False
    if not n_orphans:
        return lists, marks, True
    return searched_again(job, "without-orphans", lists, search, found, k), found, True


def are_orphans(rows: Sparse, columns: Step) -> Array:
    """Which rows have entries, but none in a column that two stored rows use. An empty row is at the origin."""
    n_shared = np.bincount(entry_rows(rows), np.isin(rows.indices, columns.read(0, "shared")), rows.shape[0])
    return (n_shared == 0) & (np.diff(rows.indptr) > 0)


def _used_columns(cells: Cells, block: int) -> Outputs:
    columns, counts = np.unique(cells.blocks.read(block, "rows").indices, return_counts=True)
    return {"used": columns, "shared": columns[counts > 1]}


def _shared_columns(used: Step, n_blocks: int) -> Outputs:
    """The columns that two rows use, whether within one block or in two."""
    seen = shared = used.read(0, "used")[:0]
    for block in range(n_blocks):
        own = used.read_once(block, "used")
        again = np.intersect1d(seen, own, assume_unique=True)
        shared = np.union1d(shared, np.concatenate([again, used.read_once(block, "shared")]))
        seen = np.union1d(seen, own)
    return {"shared": shared}


def _mark(cells: Cells, columns: Step, earlier: Step | None, block: int) -> Outputs:
    orphans = are_orphans(cells.blocks.read(block, "rows"), columns)
    eligible = ~orphans if earlier is None else ~orphans & earlier.read(block, "eligible")
    return {"eligible": eligible, "n_orphans": orphans.sum()}
