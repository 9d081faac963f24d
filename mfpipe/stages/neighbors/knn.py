"""The k nearest neighbours of every stored row, searched as widely as it takes for a measured recall.

The IVF search is tried on a sample first. If it would scan too many rows, as it does on dense rows of many dimensions,
the graph search is used instead.
"""

import dataclasses
import itertools
from collections.abc import Callable

import numpy as np

from mfpipe.arrays import Array, leading_entries
from mfpipe.errors import InputError
from mfpipe.execution import Cost, Facts, Job, Size, stage
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.stages.input.partition import SMALL, Cells
from mfpipe.stages.neighbors.clumps import NEARNESS, clump_notes, row_spacings
from mfpipe.stages.neighbors.graph_knn import graph_task_bytes, graph_work, search_by_graph
from mfpipe.stages.neighbors.ivf_search import EXACT, Search, SearchParams, search_bytes
from mfpipe.stages.neighbors.recall_tuning import (
    HELD_OUT_MARGIN,
    GroundTruth,
    find_ground_truth,
    first_trial,
    held_out_recalls,
    lower_bound,
    tune_search,
)
from mfpipe.store import Checkpoint, Outputs


def neighbor_lists(neighbors: Checkpoint, cells: Cells) -> BlockedMatrix:
    """Each row's neighbours and their distances, nearest first."""
    return BlockedMatrix(neighbors.step(neighbors["step"]), "lists", cells.starts)


def neighbors_cost(size: Size) -> Cost:
    stored_rows = size.n * size.row_bytes
    task = max(search_bytes(size, size.block), graph_task_bytes(size))
    return Cost(task=task, cache=stored_rows, disk=lists_bytes(size))


def lists_bytes(size: Size) -> float:
    """A 4-byte id and a 4-byte distance for each neighbour, and a 4-byte offset for each row."""
    return size.n * (8 * size.k + 4)


@stage(version=1, cost=neighbors_cost)
def neighbors(job: Job, partition: Checkpoint, *, n_neighbors: int, recall: float, seed: int) -> Facts:
    """Reads the stored rows. Writes each row's `lists` of neighbours, in the step that the fact `step` names.

    `neighbor_facts` lists the other facts. After a graph search, `index` says where its codes and links are.
    """
    cells = Cells(partition)
    k = allowed_neighbors(cells, n_neighbors)
    truth = find_ground_truth(job, cells, k, recall, seed) if cells.n_rows > SMALL and recall < 1 else None
    if truth and cells.is_dense and cells.metric not in ("manhattan", "jaccard"):  # Codes give Euclidean distances.
        trial = first_trial(job, cells, truth, k, recall)
        if trial.work > graph_work(cells.n_columns, k):
            effort = dataclasses.replace(trial.params, tolerance=truth.tolerance)
            if found := search_by_graph(job, Search(cells, effort), truth, k, recall, seed):
                facts = neighbor_facts(job, cells, found.step, n_neighbors, effort, found.recalls)
                return facts | found.facts | {"summary": facts["summary"] | found.facts["summary"]}
            job.limit(neighbors_cost(job.size))
    return search_until_recall(job, cells, truth, n_neighbors, recall, _search_block)


def allowed_neighbors(cells: Cells, n_neighbors: int) -> int:
    """As many as were asked for, unless so many rows are equal that there are too few distinct ones."""
    if n_neighbors >= (n_rows := cells.checkpoint["n_members"]):
        rows = "rows" if n_rows > 1 else "row"
        fix = f"Pass --n-neighbors {n_rows - 1} or less." if n_rows > 1 else "An embedding needs more rows."
        raise InputError(f"The input has {n_rows:,} usable {rows}, too few for {n_neighbors} neighbours each. {fix}")
    return max(1, min(n_neighbors, cells.n_rows - 1))


def search_until_recall(
    job: Job,
    cells: Cells,
    truth: GroundTruth | None,
    n_neighbors: int,
    recall: float,
    search_block: Callable[[Search, int, int], Outputs],
) -> Facts:
    """Tune an IVF search, and run `search_block(search, k, block)` with it. Run it again more widely for as long as the
    held-out queries fall short of the recall. With no `truth` to tune on, the search is exact."""
    k, effort = allowed_neighbors(cells, n_neighbors), EXACT
    if truth:
        effort = dataclasses.replace(tune_search(job, cells, truth, k, recall), tolerance=truth.tolerance)
    for attempt in itertools.count():
        found = job.map(f"search-{attempt}", cells.n_blocks, search_block, Search(cells, effort), k, keep=False)
        recalls = held_out_recalls(job, cells, truth, found) if truth else np.ones(1)
        if effort.is_widest or lower_bound(recalls, HELD_OUT_MARGIN) >= recall:
            break
        effort = effort.wider()
    return neighbor_facts(job, cells, f"search-{attempt}", n_neighbors, effort, recalls)


def neighbor_facts(job: Job, cells: Cells, step: str, n_neighbors: int, effort: SearchParams, recalls: Array) -> Facts:
    """Keep the step that has the lists, and describe it.

    `asked` is the k that the user asked for, and `k` what the distinct rows allow. `effort` holds the `SearchParams`,
    and `spacing` is the scale against which near-duplicates are judged.
    """
    job.keep(step, cells.n_blocks)
    spacing = float(np.quantile(np.concatenate(job.checkpoint.step(step).collect("spacing", cells.n_blocks)), 0.75))
    return {
        "step": step,
        "k": allowed_neighbors(cells, n_neighbors),
        "asked": n_neighbors,
        "effort": dataclasses.asdict(effort),
        "spacing": max(spacing, effort.tolerance / NEARNESS),  # So that a clump counts as near-duplicates.
        "notes": clump_notes(effort.tolerance),
        "summary": {"recall": float(recalls.mean()), "exact": effort == EXACT},
    }


@stage(version=1, cost=neighbors_cost, name="neighbors")
def fewer_neighbors(job: Job, partition: Checkpoint, search: Checkpoint, *, n_neighbors: int) -> Facts:
    """Reads the lists of a `search` for more neighbours. Writes the first `n_neighbors` of each, as `lists`."""
    lists, k = neighbor_lists(search, Cells(partition)), min(n_neighbors, search["k"])
    job.map("fewer", lists.n_blocks, _first_few, lists, k)
    return dict(search.manifest["facts"]) | {"step": "fewer", "k": k, "asked": n_neighbors}


def _first_few(lists: BlockedMatrix, k: int, block: int) -> Outputs:
    return {"lists": leading_entries(lists.block(block), k)}


def _search_block(search: Search, k: int, block: int) -> Outputs:
    points = search.cells.points(block)
    lists = search.nearest(points, search.cells.homes(block), k)
    return {"lists": lists, "spacing": row_spacings(points, search.cells.metric)}
