"""Choose how widely the IVF search looks, so that it reaches the recall that the user asked for.

A sample of rows is searched exactly, for ground truth. Its even rows tune the search. Its odd rows are held out, and
measure the recall of the full search afterwards.
"""

import dataclasses
import itertools
import math
from dataclasses import dataclass

import numpy as np

from mfpipe.arrays import Array, tiles
from mfpipe.execution import Job
from mfpipe.kernels.neighbors.distances import squared_distances
from mfpipe.kernels.neighbors.hashing import scramble
from mfpipe.kernels.neighbors.top_k import NearestLists
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.neighbors.clumps import clump_tolerance, enlarged_sample, is_noise, split_sample
from mfpipe.stages.neighbors.ivf_search import EXACT, Search, SearchParams
from mfpipe.store import Outputs, Step

TUNING, HELD_OUT = slice(0, None, 2), slice(1, None, 2)  # The two halves of the sample.

# Standard errors by which a measured recall must exceed the target. Tuning asks for more than the held-out check, so
# that the check seldom fails: a failure repeats the whole search.
HELD_OUT_MARGIN, WIDENING_MARGIN, NARROWING_MARGIN = 2, 3, 4

FIRST_MISS_SHARE = 0.55  # Of the misses that the target allows, the share that the first trial spends on probing.
SPARE_RECALL_SHARE = 0.7  # Of the recall beyond the target, the share that narrowing gives up.
WORTH_NARROWING = 0.96  # A narrower probe gets a trial only if it is below this share of the current one.
CHEAP_PROBES = 4  # Cells that a query may always search, needed or not.
SKETCH_WIDENING = 1.1  # The first `SearchParams.widen` to try.
OFFER_COST = 16  # The time of one exact distance, over that of the same pair in a scan.
SKETCH_OVERHEAD = 3  # Sketches are short, so that choosing and packing cells takes longer than scanning them.
OFFERS_PER_NEIGHBOR = 5  # Even a scan of whole rows offers each list about five times its length.


@dataclass(frozen=True)
class GroundTruth:
    """The exact neighbours of a sample. Each of the step's `n_parts` blocks is as `_search_exactly` describes."""

    step: Step
    n_parts: int
    tolerance: float = 0.0  # If there are clumps. The sample then leaves their rows out.

    def for_tuning(self, name: str) -> Array:
        return np.concatenate([part[TUNING] for part in self.step.collect(name, self.n_parts)])


def find_ground_truth(job: Job, cells: Cells, k: int, recall: float, seed: int) -> GroundTruth:
    n_parts = min(max(2, cells.n_blocks // 64), 16)  # Few, since each may read all the rows.
    # A target nearer to 1 has rarer misses, and takes more queries to count them.
    to_count_misses = 25 / (1 - recall)
    one_in_a_hundred = min(cells.n_rows / 100, 2048)
    n_queries = int(np.clip(max(to_count_misses, one_in_a_hundred), 512, 8192))
    step = job.map("ground-truth", n_parts, _search_exactly, cells, k, n_queries, n_parts, seed, 0.0, keep=False)
    farthest = np.concatenate(step.collect("farthest", n_parts))
    if tolerance := clump_tolerance(farthest):
        sample = enlarged_sample(n_queries, farthest, tolerance), n_parts, seed, tolerance
        outside = job.map("truth-outside-clumps", n_parts, _search_exactly, cells, k, *sample, keep=False)
        if is_noise(np.concatenate(outside.collect("clumped", n_parts))):
            return GroundTruth(outside, n_parts, tolerance)
    return GroundTruth(step, n_parts)


@dataclass(frozen=True)
class Trial:
    """How a search did on the tuning half of the sample. The pairs are means over the queries."""

    params: SearchParams
    recalls: Array
    pairs_scanned: float
    pairs_wasted: float  # Exact distances that the sketch asked for in vain.
    work: float = 0  # The time of a query, in units of one column of one scanned pair.


def first_trial(job: Job, cells: Cells, truth: GroundTruth, k: int, recall: float) -> Trial:
    """Try about the search that the recall will need."""
    # Filter candidates by their sketches if that halves the work of a scan. The Manhattan metric always does.
    manhattan, saved = cells.metric == "manhattan", _saved_by_sketches(cells)
    widen = SKETCH_WIDENING if manhattan or saved >= 0.5 else None
    params = SearchParams(_probe_that_misses(truth, FIRST_MISS_SHARE * (1 - recall)), widen)
    trial = _try_out(job, "trial-0", Search(cells, params), truth, k)
    whole_rows = trial.pairs_scanned  # The work of each choice, in scans of a whole row.
    filtered = (1 - saved) * trial.pairs_scanned + OFFER_COST * trial.pairs_wasted
    if widen and (manhattan or filtered <= whole_rows):
        return dataclasses.replace(trial, work=SKETCH_OVERHEAD * filtered * cells.n_columns)
    return dataclasses.replace(trial, params=SearchParams(params.probe, None), work=whole_rows * cells.n_columns)


def tune_search(job: Job, cells: Cells, truth: GroundTruth, k: int, recall: float) -> SearchParams:
    """The narrowest search that reaches the recall on the tuning half of the sample."""
    first, trial_names = first_trial(job, cells, truth, k, recall), (f"trial-{number}" for number in itertools.count(1))
    params, recalls = first.params, first.recalls

    def try_out(params: SearchParams) -> Array:
        return _try_out(job, next(trial_names), Search(cells, params), truth, k).recalls

    while lower_bound(recalls, WIDENING_MARGIN) < recall:
        params = params.wider()
        if params == EXACT:
            break
        recalls = try_out(params)

    if params.probe:  # If recall exceeds the target, probe fewer cells, keeping four standard errors of margin.
        spare = max(lower_bound(recalls, NARROWING_MARGIN) - recall, 0)
        missed = np.mean(truth.for_tuning("needed") > params.probe)
        probe = _probe_that_misses(truth, missed + SPARE_RECALL_SHARE * spare)
        if probe < WORTH_NARROWING * params.probe:
            narrower = SearchParams(probe, params.widen)
            recalls = try_out(narrower)
            if lower_bound(recalls, NARROWING_MARGIN) >= recall:
                return narrower
    return params


def held_out_recalls(job: Job, cells: Cells, truth: GroundTruth, found: Step) -> Array:
    """The recall of each held-out query in the `lists` that a full search `found`."""
    return np.concatenate(job.ask("recall", truth.n_parts, _held_out_part, cells, truth.step, found))


def lower_bound(recalls: Array, standard_errors: float) -> float:
    """The queries' mean recall, less some standard errors."""
    return float(recalls.mean() - standard_errors * recalls.std() / math.sqrt(len(recalls)))


def recalls_of(distances: Array, farthest: Array) -> Array:
    """Each query's recall. A neighbour that ties with the true k-th counts."""
    return (distances <= farthest[:, None]).mean(axis=1)


def _probe_that_misses(truth: GroundTruth, share: float) -> float:
    """The probe depth that leaves this share of true neighbours unvisited, unless a deeper one is cheap."""
    depth = np.quantile(truth.for_tuning("needed"), 1 - min(share, 1))
    return float(max(depth, min(1, np.median(truth.for_tuning("cheap"))), 0.01))


def _try_out(job: Job, name: str, search: Search, truth: GroundTruth, k: int) -> Trial:
    tried = job.map(name, truth.n_parts, _trial, search, truth.step, k, keep=False)
    recalls = np.concatenate(tried.collect("hits", truth.n_parts))
    scanned, wasted = (sum(tried.collect(each, truth.n_parts)) / len(recalls) for each in ("scanned", "wasted"))
    return Trial(search.effort, recalls, scanned, wasted)


def _saved_by_sketches(cells: Cells) -> float:
    """The share of a row's values that a scan is spared by reading its sketch instead."""
    axes, rows = cells.layout.read(0, "axes"), cells.points(0).rows
    return 0 if axes is None else float(1 - len(axes) * rows.shape[0] / max(rows.size, 1))


def _search_exactly(
    cells: Cells, k: int, n_queries: int, n_parts: int, seed: int, tolerance: float, part: int
) -> Outputs:
    """For a part of a stratified sample: the queries' `ids`, the distance to each one's `farthest` true neighbour,
    the probe depth `needed` for each true neighbour, and the depth that is `cheap`, as it reaches only a few cells."""
    strata = np.array_split(np.arange(n_queries), n_parts)[part]
    if tolerance:  # A clump may fill a run of strata, and leave a part with no query.
        strata = np.arange(part, n_queries, n_parts)
    within_stratum = scramble(strata, seed) / 2**64
    ids = np.unique(((strata + within_stratum) * cells.n_rows / n_queries).astype(np.int64))
    ids, clumped = split_sample(cells, ids, k, tolerance) if tolerance else (ids, None)
    queries, homes = cells.queries(ids)
    lists = Search(cells, EXACT)(queries, homes, k)
    found, position = np.unique(lists.ids, return_inverse=True)
    their_cells = cells.homes_of(found)
    needed, cheap = np.empty(lists.ids.shape), np.empty(len(ids))
    for tile in tiles(len(ids), 32):
        depths = _probe_depths(cells, lists, homes, tile)
        needed[tile] = np.take_along_axis(depths, their_cells[position[tile]], axis=1)
        rank = min(CHEAP_PROBES, depths.shape[1] - 1)
        cheap[tile] = np.partition(depths, rank)[:, rank]
    farthest = lists.distances[:, -1].astype(np.float32)
    return {"ids": ids, "farthest": farthest, "needed": needed, "cheap": cheap, "clumped": clumped}


def _probe_depths(cells: Cells, lists: NearestLists, homes: Array, tile: slice) -> Array:
    """(queries, cells): the distance to the hyperplane that bisects the home centroid and each other one, over the
    spread of the query's neighbours."""
    squares = squared_distances(lists.queries.sketch[tile], cells.centroids)
    squares -= np.take_along_axis(squares, homes[tile, None], axis=1)
    between = np.sqrt(squared_distances(cells.centroids[homes[tile]], cells.centroids))
    return squares / np.maximum(2 * between * lists.spread[tile, None], 1e-200)


def _trial(search: Search, truth: Step, k: int, part: int) -> Outputs:
    lists = search(*search.cells.queries(truth.read(part, "ids")[TUNING]), k)
    return {
        "hits": recalls_of(lists.distances.astype(np.float32), truth.read(part, "farthest")[TUNING]),
        "scanned": lists.n_scanned,
        "wasted": lists.n_offered - OFFERS_PER_NEIGHBOR * lists.ids.size,
    }


def _held_out_part(cells: Cells, truth: Step, found: Step, part: int) -> Array:
    lists = found.gather("lists", cells.starts, truth.read(part, "ids")[HELD_OUT])
    return recalls_of(lists.data.reshape(lists.shape[0], -1), truth.read(part, "farthest")[HELD_OUT])
