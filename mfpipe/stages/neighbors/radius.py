"""The neighbours stage for --radius: all rows within a distance, found exactly."""

import dataclasses

import numpy as np

from mfpipe.arrays import Array, Sparse, replace_rows, stack, tiles
from mfpipe.errors import InputError
from mfpipe.execution import Facts, Job, stage
from mfpipe.kernels.neighbors.top_k import Points
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.input.prepare import Preparation
from mfpipe.stages.neighbors.ivf_search import EXACT, Search
from mfpipe.stages.neighbors.knn import neighbors_cost
from mfpipe.store import Checkpoint, Outputs

MOST_NEIGHBORS = 1000  # Of one row. A wider radius is refused, so that a block's lists stay bounded.
PLACING_NEIGHBORS = 12  # New rows are placed by their nearest, wherever those lie.


@stage(version=1, cost=neighbors_cost, name="neighbors")
def within_radius(job: Job, prepare: Checkpoint, partition: Checkpoint, *, radius: float) -> Facts:
    """Reads the stored rows. Writes each row's `lists` of all rows within the radius, nearest first."""
    cells, prepared = Cells(partition), Preparation(prepare)
    sample = job.once("sample", _sample, cells, prepared.length(radius), prepared, keep=False)
    typical = sample.read(0, "typical")
    found = job.map("search", cells.n_blocks, _search_block, cells, prepared.length(radius), prepared, 2 * typical + 8)
    n_edges = sum(found.collect("n_edges", cells.n_blocks))
    return {
        "size": {"k": n_edges / cells.n_rows},
        "step": "search",
        "k": max(1, min(typical, PLACING_NEIGHBORS)),
        "asked": None,
        "effort": dataclasses.asdict(EXACT),
        "spacing": None,
        "summary": {"recall": 1.0, "exact": True, "n_edges": n_edges},
    }


def too_wide(advice: str = "") -> InputError:
    return InputError(
        f"With this --radius, some rows have over {MOST_NEIGHBORS:,} neighbours. {advice}"
        "Pass a smaller one, or use --n-neighbors."
    )


def _sample(cells: Cells, radius: float, prepared: Preparation) -> Outputs:
    """Try a few rows first, so that a radius that is far too wide is refused at once."""
    queries, homes = cells.queries(np.unique(np.linspace(0, cells.n_rows - 1, 64).astype(np.int64)))
    lists = _within(cells, queries, homes, radius, prepared, MOST_NEIGHBORS + 1)
    return {"typical": int(np.median(np.diff(lists.indptr)))}


def _search_block(cells: Cells, radius: float, prepared: Preparation, k: int, block: int) -> Outputs:
    lists = _within(cells, cells.points(block), cells.homes(block), radius, prepared, min(k, MOST_NEIGHBORS + 1))
    return {"lists": lists, "n_edges": lists.nnz}


def _within(cells: Cells, queries: Points, homes: Array, radius: float, prepared: Preparation, k: int) -> Sparse:
    """Search for up to k neighbours, and again for more wherever k were found."""
    search = Search(cells, EXACT, radius=radius)
    parts = [search(queries[tile], homes[tile], k).as_graph(cells.n_rows) for tile in tiles(len(homes), 2**20 // k)]
    lists: Sparse = stack(parts)
    full = np.flatnonzero(np.diff(lists.indptr) == k)
    if not len(full):
        return lists
    if k > MOST_NEIGHBORS:
        enough = prepared.distances(np.median(lists.data[lists.indptr[full] + PLACING_NEIGHBORS - 1]))
        raise too_wide(f"For them, {enough:.3g} would give about {PLACING_NEIGHBORS}. ")
    return replace_rows(
        lists, full, _within(cells, queries[full], homes[full], radius, prepared, min(4 * k, MOST_NEIGHBORS + 1))
    )
