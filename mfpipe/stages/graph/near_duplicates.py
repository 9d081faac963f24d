"""Set near-duplicates aside, so that they do not crowd real neighbours out of the lists."""

import itertools
from collections.abc import Iterator

import numpy as np

from mfpipe.arrays import Array, Sparse, entry_rows, keep_entries, replace_rows
from mfpipe.execution import Job
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.stages.neighbors.clumps import NEARNESS
from mfpipe.stages.neighbors.graph_search import AnySearch
from mfpipe.stages.neighbors.pooling import blocks_per_task, pooled_nearest
from mfpipe.store import Outputs, Step


def without_near_duplicates(
    job: Job, lists: BlockedMatrix, search: AnySearch, k: int, spacing: float
) -> tuple[BlockedMatrix, Step | None]:
    """Lists that name no near-duplicate, and a step that says which rows are still `eligible`; None if all are.

    A near-duplicate is a row with an earlier row within a small tolerance. Chance makes some such pairs, but even on a
    curve it makes twice as many between one and three tolerances apart. So rows are set aside only when the close pairs
    are over twice as many as those.
    """
    tolerance, marks = NEARNESS * spacing, None
    close, shell = np.sum(job.ask("pairs", lists.n_blocks, _count_pairs, lists, tolerance), axis=0)
    if close <= 2 * shell:
        return lists, None
    for attempt in itertools.count():  # Each round thins a clump by a factor of k.
        marks = job.map(f"twins-{attempt}", lists.n_blocks, _mark, lists, marks, tolerance, keep=False)
        if not any(marks.collect("n_new", lists.n_blocks)):
            break
        lists = searched_again(job, f"search-{attempt}", lists, search, marks, k)
    return lists, marks


def searched_again(job: Job, name: str, lists: BlockedMatrix, search: AnySearch, marks: Step, k: int) -> BlockedMatrix:
    """Lists among the rows that `marks` calls eligible. Only the rows that named another are searched for."""
    among = search.restricted(marks)
    step = job.map_batches(name, lists.n_blocks, blocks_per_task(search), _search_again, lists, among, marks, k)
    return BlockedMatrix(step, "lists", lists.starts)


def _count_pairs(lists: BlockedMatrix, tolerance: float, block: int) -> tuple[int, int]:
    distances = lists.block(block).data
    close = int(np.count_nonzero(distances <= tolerance))
    return close, int(np.count_nonzero(distances <= 3 * tolerance)) - close


def _mark(lists: BlockedMatrix, earlier: Step | None, tolerance: float, block: int) -> Outputs:
    edges = lists.block(block)
    rows = entry_rows(edges)
    to_earlier_row = edges.indices < rows + lists.starts[block]
    duplicates = np.unique(rows[(edges.data <= tolerance) & to_earlier_row])
    eligible = np.ones(edges.shape[0], bool) if earlier is None else earlier.read(block, "eligible").copy()
    eligible[duplicates] = False
    return {"eligible": eligible, "n_new": len(duplicates), "n_twins": np.sum(~eligible)}


def _search_again(lists: BlockedMatrix, search: AnySearch, marks: Step, k: int, blocks: list[int]) -> Iterator[Outputs]:
    def edges_of(block: int) -> Sparse:
        edges = lists.block(block)
        return keep_entries(edges, marks.read(block, "eligible")[entry_rows(edges)])

    def crowded(block: int) -> Array:
        edges = edges_of(block)
        return np.unique(entry_rows(edges)[~marks.gather("eligible", lists.starts, edges.indices)])

    for block, positions, fresh in pooled_nearest(search, blocks, crowded, k):
        yield {"lists": replace_rows(edges_of(block), positions, fresh)}
