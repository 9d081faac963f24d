"""The k nearest neighbours of every stored row, searched as widely as it takes for a measured recall."""

import dataclasses
import itertools
import math

import numpy as np

from mfpipe.arrays import Array, leading_entries, tiles
from mfpipe.errors import InputError
from mfpipe.execution import Cost, Facts, Job, Size, stage
from mfpipe.kernels.neighbors.distances import pair_distances, squared_distances
from mfpipe.kernels.neighbors.hashing import scramble
from mfpipe.kernels.neighbors.top_k import NearestLists, Points
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.stages.input.partition import SMALL, Cells
from mfpipe.stages.neighbors.ivf_search import EXACT, Search, SearchParams, search_bytes
from mfpipe.store import Checkpoint, Outputs, Step

CHEAP_PROBES = 4  # Cells that a query may always search, needed or not.
SPACING_RANK = 64
OFFER_COST = 16  # Of an exact distance, over that of the same pair in a scan.


def neighbor_lists(neighbors: Checkpoint, cells: Cells) -> BlockedMatrix:
    """Each row's neighbours and their distances, nearest first."""
    return BlockedMatrix(neighbors.step(neighbors["step"]), "lists", cells.starts)


def neighbors_cost(size: Size) -> Cost:
    return Cost(task=search_bytes(size, size.block), cache=size.n * size.row_bytes, disk=size.n * (8 * size.k + 4))


@stage(version=1, cost=neighbors_cost)
def neighbors(job: Job, partition: Checkpoint, *, n_neighbors: int, recall: float, seed: int) -> Facts:
    """`asked` is the k that the user asked for, and `k` what the distinct rows allow."""
    cells = Cells(partition)
    if n_neighbors >= partition["n_members"]:
        n = partition["n_members"]
        fix = f"Pass --n-neighbors {n - 1} or less." if n > 1 else "An embedding needs more rows."
        raise InputError(
            f"The input has {n:,} usable row{'s' * (n > 1)}, too few for {n_neighbors} neighbours each. {fix}"
        )
    k = max(1, min(n_neighbors, cells.n_rows - 1))
    effort, truth, n_parts = EXACT, None, min(max(2, cells.n_blocks // 16), 32)
    if cells.n_rows > SMALL and recall < 1:
        n_queries = int(np.clip(max(25 / (1 - recall), min(cells.n_rows / 100, 2048)), 512, 8192))
        truth = job.map("truth", n_parts, _truth, cells, k, n_queries, n_parts, seed, keep=False)
        effort = _tune(job, cells, truth, n_parts, k, recall)

    # Tuning used one half of the sample. The other half now judges the whole search.
    for attempt in itertools.count():
        found = job.map(f"search-{attempt}", cells.n_blocks, _search_block, Search(cells, effort), k, keep=False)
        hits = np.ones(1) if truth is None else np.concatenate(job.ask("recall", n_parts, _judge, cells, truth, found))
        if effort == EXACT or _surely(hits, 2) >= recall:
            break
        effort = effort.wider()
    job.keep(f"search-{attempt}", cells.n_blocks)
    return {
        "step": f"search-{attempt}",
        "k": k,
        "asked": n_neighbors,
        "effort": dataclasses.asdict(effort),
        "spacing": float(np.quantile(np.concatenate(found.collect("spacing", cells.n_blocks)), 0.75)),
        "summary": {"recall": float(hits.mean()), "exact": effort == EXACT},
    }


@stage(version=1, cost=neighbors_cost, name="neighbors")
def fewer_neighbors(job: Job, partition: Checkpoint, search: Checkpoint, *, n_neighbors: int) -> Facts:
    """The first few of each row's neighbours in a wider `search`."""
    lists, k = neighbor_lists(search, Cells(partition)), min(n_neighbors, search["k"])
    job.map("fewer", lists.n_blocks, _first_few, lists, k)
    return dict(search.manifest["facts"]) | {"step": "fewer", "k": k, "asked": n_neighbors}


def _first_few(lists: BlockedMatrix, k: int, block: int) -> Outputs:
    return {"lists": leading_entries(lists.block(block), k)}


def _search_block(search: Search, k: int, block: int) -> Outputs:
    points = search.cells.points(block)
    lists = search(points, search.cells.homes(block), k).as_graph(search.cells.n_rows)
    return {"lists": lists, "spacing": _spacing(points, search.cells.metric == "manhattan")}


def _spacing(points: Points, manhattan: bool) -> list[float]:
    """For a few rows, about how far off their 64th neighbour is: far enough to look past a clump of near-copies."""
    n, spacings = len(points.ids), []
    for row in np.linspace(0, n - 1, min(n, 16)).astype(int):
        nearby = np.arange(max(0, row - 256), min(n, row + 256))
        distances = np.sort(pair_distances(points.rows, points.rows, np.full(len(nearby), row), nearby, manhattan))
        spacings.append(float(distances[min(SPACING_RANK, len(nearby) // 4)]))
    return spacings


def _surely(hits: Array, errors: float) -> float:
    """The recall, less some standard errors."""
    return float(hits.mean() - errors * hits.std() / math.sqrt(len(hits)))


def _truth(cells: Cells, k: int, n_queries: int, n_parts: int, seed: int, part: int) -> Outputs:
    """Exact neighbours of a part of the sample, and how deep each query would have had to probe for them."""
    strata = np.array_split(np.arange(n_queries), n_parts)[part]
    ids = np.unique(((strata + scramble(strata, seed) / 2**64) * cells.n_rows / n_queries).astype(np.int64))
    queries, homes = cells.queries(ids)
    lists = Search(cells, EXACT)(queries, homes, k)
    found, position = np.unique(lists.ids, return_inverse=True)
    their_cells = cells.homes_of(found)
    needed, cheap = np.empty(lists.ids.shape), np.empty(len(ids))
    for tile in tiles(len(ids), 32):
        depths = _wall_depths(cells, lists, homes, tile)
        needed[tile] = np.take_along_axis(depths, their_cells[position[tile]], axis=1)
        rank = min(CHEAP_PROBES, depths.shape[1] - 1)
        cheap[tile] = np.partition(depths, rank)[:, rank]
    return {"ids": ids, "farthest": lists.distances[:, -1].astype(np.float32), "needed": needed, "cheap": cheap}


def _wall_depths(cells: Cells, lists: NearestLists, homes: Array, tile: slice) -> Array:
    """(queries, cells): the distance to the wall between the home cell and each other, over the neighbours' spread."""
    squares = squared_distances(lists.queries.sketch[tile], cells.centroids)
    squares -= np.take_along_axis(squares, homes[tile, None], axis=1)
    between = np.sqrt(squared_distances(cells.centroids[homes[tile]], cells.centroids))
    return squares / np.maximum(2 * between * lists.spread[tile, None], 1e-200)


def _tune(job: Job, cells: Cells, truth: Step, n_parts: int, k: int, recall: float) -> SearchParams:
    """The least effort that reaches the recall on the tuning half of the sample."""
    needed, cheap = (
        np.concatenate([part[::2] for part in truth.collect(name, n_parts)]) for name in ("needed", "cheap")
    )
    trials = (f"trial-{number}" for number in itertools.count())

    def probe_that_misses(share: float) -> float:
        return float(max(np.quantile(needed, 1 - min(share, 1)), min(1, np.median(cheap)), 0.01))

    def attempt(effort: SearchParams) -> tuple[Array, float]:
        """Each query's recall, and the exact distances that the sketch asked for in vain, for each pair scanned."""
        tried = job.map(next(trials), n_parts, _trial, Search(cells, effort), truth, k, keep=False)
        hits, scanned, wasted = (tried.collect(name, n_parts) for name in ("hits", "scanned", "wasted"))
        return np.concatenate(hits), sum(wasted) / max(sum(scanned), 1)

    axes, rows, manhattan = cells.layout.read(0, "axes"), cells.points(0).rows, cells.metric == "manhattan"
    saved = 0 if axes is None else 1 - len(axes) * rows.shape[0] / max(rows.size, 1)  # By scanning sketches.
    effort = SearchParams(probe_that_misses(0.55 * (1 - recall)), 1.1 if manhattan or saved >= 0.5 else None)
    hits, wasted = attempt(effort)
    if not manhattan and OFFER_COST * wasted > saved:
        effort = SearchParams(effort.probe, None)
    while _surely(hits, 3) < recall and (effort := effort.wider()) != EXACT:
        hits, _ = attempt(effort)
    if effort.probe:  # Take back some of what is to spare, but not so much that the judging half is likely to fail.
        less = probe_that_misses(np.mean(needed > effort.probe) + 0.7 * max(_surely(hits, 4) - recall, 0))
        if less < 0.96 * effort.probe and _surely(attempt(SearchParams(less, effort.widen))[0], 4) >= recall:
            return SearchParams(less, effort.widen)
    return effort


def _trial(search: Search, truth: Step, k: int, part: int) -> Outputs:
    lists = search(*search.cells.queries(truth.read(part, "ids")[::2]), k)
    hits = _hits(lists.distances.astype(np.float32), truth.read(part, "farthest")[::2])
    # Even a scan of whole rows offers each list about five times its length.
    return {"hits": hits, "scanned": lists.n_scanned, "wasted": lists.n_offered - 5 * lists.ids.size}


def _judge(cells: Cells, truth: Step, found: Step, part: int) -> Array:
    lists = found.gather("lists", cells.starts, truth.read(part, "ids")[1::2])
    return _hits(lists.data.reshape(lists.shape[0], -1), truth.read(part, "farthest")[1::2])


def _hits(distances: Array, farthest: Array) -> Array:
    """Each query's recall. A neighbour that ties with the true k-th counts."""
    return (distances <= farthest[:, None]).mean(axis=1)
