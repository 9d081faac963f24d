"""The k nearest neighbours of every stored row, searched as widely as it takes for a measured recall."""

import dataclasses
import itertools

import numpy as np

from mfpipe.arrays import leading_entries
from mfpipe.errors import InputError
from mfpipe.execution import Cost, Facts, Job, Size, stage
from mfpipe.kernels.neighbors.distances import pair_distances
from mfpipe.kernels.neighbors.top_k import Points
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.stages.input.partition import SMALL, Cells
from mfpipe.stages.neighbors.ivf_search import EXACT, Search, search_bytes
from mfpipe.stages.neighbors.recall_tuning import (
    HELD_OUT_MARGIN,
    find_ground_truth,
    held_out_recalls,
    lower_bound,
    tune_search,
)
from mfpipe.store import Checkpoint, Outputs

SPACING_RANK = 64  # A neighbour far enough down the list to lie past a clump of near-duplicates.


def neighbor_lists(neighbors: Checkpoint, cells: Cells) -> BlockedMatrix:
    """Each row's neighbours and their distances, nearest first."""
    return BlockedMatrix(neighbors.step(neighbors["step"]), "lists", cells.starts)


def neighbors_cost(size: Size) -> Cost:
    stored_rows = size.n * size.row_bytes
    return Cost(task=search_bytes(size, size.block), cache=stored_rows, disk=lists_bytes(size))


def lists_bytes(size: Size) -> float:
    """A 4-byte id and a 4-byte distance for each neighbour, and a 4-byte offset for each row."""
    return size.n * (8 * size.k + 4)


@stage(version=1, cost=neighbors_cost)
def neighbors(job: Job, partition: Checkpoint, *, n_neighbors: int, recall: float, seed: int) -> Facts:
    """Reads the stored rows. Writes each row's `lists` of neighbours, in the step that the fact `step` names.

    `asked` is the k that the user asked for, and `k` what the distinct rows allow. `effort` holds the `SearchParams`,
    and `spacing` is the scale against which near-duplicates are judged.
    """
    cells = Cells(partition)
    require_more_rows(partition["n_members"], n_neighbors)
    k = max(1, min(n_neighbors, cells.n_rows - 1))
    effort, truth = EXACT, None
    if cells.n_rows > SMALL and recall < 1:
        truth = find_ground_truth(job, cells, k, recall, seed)
        effort = tune_search(job, cells, truth, k, recall)

    # Search all rows, and again more widely for as long as the held-out queries fall short of the recall.
    for attempt in itertools.count():
        found = job.map(f"search-{attempt}", cells.n_blocks, _search_block, Search(cells, effort), k, keep=False)
        recalls = np.ones(1) if truth is None else held_out_recalls(job, cells, truth, found)
        if effort == EXACT or lower_bound(recalls, HELD_OUT_MARGIN) >= recall:
            break
        effort = effort.wider()
    job.keep(f"search-{attempt}", cells.n_blocks)
    return {
        "step": f"search-{attempt}",
        "k": k,
        "asked": n_neighbors,
        "effort": dataclasses.asdict(effort),
        "spacing": float(np.quantile(np.concatenate(found.collect("spacing", cells.n_blocks)), 0.75)),
        "summary": {"recall": float(recalls.mean()), "exact": effort == EXACT},
    }


@stage(version=1, cost=neighbors_cost, name="neighbors")
def fewer_neighbors(job: Job, partition: Checkpoint, search: Checkpoint, *, n_neighbors: int) -> Facts:
    """Reads the lists of a `search` for more neighbours. Writes the first `n_neighbors` of each, as `lists`."""
    lists, k = neighbor_lists(search, Cells(partition)), min(n_neighbors, search["k"])
    job.map("fewer", lists.n_blocks, _first_few, lists, k)
    return dict(search.manifest["facts"]) | {"step": "fewer", "k": k, "asked": n_neighbors}


def require_more_rows(n_rows: int, n_neighbors: int) -> None:
    if n_neighbors >= n_rows:
        rows = "rows" if n_rows > 1 else "row"
        fix = f"Pass --n-neighbors {n_rows - 1} or less." if n_rows > 1 else "An embedding needs more rows."
        raise InputError(f"The input has {n_rows:,} usable {rows}, too few for {n_neighbors} neighbours each. {fix}")


def _first_few(lists: BlockedMatrix, k: int, block: int) -> Outputs:
    return {"lists": leading_entries(lists.block(block), k)}


def _search_block(search: Search, k: int, block: int) -> Outputs:
    points = search.cells.points(block)
    lists = search(points, search.cells.homes(block), k).as_graph(search.cells.n_rows)
    return {"lists": lists, "spacing": row_spacings(points, search.cells.metric == "manhattan")}


def row_spacings(points: Points, manhattan: bool) -> list[float]:
    """For up to 16 rows, the distance to the 64th nearest of the rows stored beside them, which are near in space."""
    n, spacings = len(points.ids), []
    for row in np.linspace(0, n - 1, min(n, 16)).astype(int):
        nearby = np.arange(max(0, row - 256), min(n, row + 256))
        distances = np.sort(pair_distances(points.rows, points.rows, np.full(len(nearby), row), nearby, manhattan))
        spacings.append(float(distances[min(SPACING_RANK, len(nearby) // 4)]))
    return spacings
