"""The neighbours of every stored row by graph search, whose time grows about in line with the rows.

An index is built from overlapping leaves. Each row then searches it from its own links, with as much effort as the
recall needs. If no modest effort will do, the beams of a first search give the index better links.
"""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mfpipe.arrays import Array, offsets
from mfpipe.execution import MIB, Cost, Facts, Job, Size
from mfpipe.kernels.neighbors.beam_search import Beams, Effort, contenders
from mfpipe.kernels.neighbors.quantizer import Queries, encode_queries, padded_width
from mfpipe.kernels.neighbors.top_k import Points
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.neighbors.clumps import row_spacings
from mfpipe.stages.neighbors.graph_index import first_lists, fit_model, link
from mfpipe.stages.neighbors.graph_search import (
    LEAST_WINDOW,
    GraphIndex,
    GraphSearch,
    exact_distances,
    fitting_effort,
    is_beyond_codes,
    n_candidates,
    placing_effort,
)
from mfpipe.stages.neighbors.ivf_search import Search, search_bytes
from mfpipe.stages.neighbors.recall_tuning import (
    WIDENING_MARGIN,
    GroundTruth,
    held_out_recalls,
    lower_bound,
    recalls_of,
)
from mfpipe.store import Outputs, Step

# The levels of effort that each round tries. After the last, the data has too little structure for a graph to help.
ROUNDS = (range(9), range(13), range(8, 17), range(14, 21))
PLACING_LEVELS = range(7)
PLACING_QUERIES = 400
LARGEST_BATCH = 1024 * MIB  # Of the rows that a task measures against all the others.


@dataclass(frozen=True)
class Found:
    step: str  # Has each block's `lists`.
    recalls: Array  # Of the held-out queries.
    facts: Facts  # For `search_for` to find the index by, and for the user.


def graph_work(n_columns: int, k: int) -> float:
    """About the time of a graph search for one row, in units of one column of one pair in an IVF scan."""
    return 20_000 * (padded_width(n_columns) + 150) * max(1, k / 24)


def graph_task_bytes(size: Size) -> float:
    """The most that a task needs: it holds a block's rows and their codes, or the codes' copies for their buckets."""
    return size.block * (3 * size.row_bytes + 1000) + 24 * MIB


def window_bytes(task_bytes: float) -> float:
    """How much of an index a task holds at once, if it cannot hold it all. The rest of its memory is for queries."""
    return max(LEAST_WINDOW, task_bytes / 4)


def search_by_graph(job: Job, fallback: Search, truth: GroundTruth, k: int, recall: float, seed: int) -> Found | None:
    """None if the recall is out of reach."""
    cells = fallback.cells
    sample = (np.concatenate(truth.step.collect(name, truth.n_parts)) for name in ("ids", "farthest"))
    job.limit(Cost(task=min(graph_task_bytes(job.size), job.size.room)))
    model = job.once("model", fit_model, cells, *sample, seed)
    codes, lists = first_lists(job, cells, model, seed)
    for number, levels in enumerate(ROUNDS):
        job.limit(Cost(task=min(graph_task_bytes(job.size), job.size.room)))
        index = GraphIndex(cells, model, link(job, f"links-{number}", cells, codes, lists))
        fitting = _Trial(index, fallback, truth, k, levels, as_new=False).run(job, f"beams-{number}.trial")
        enough = [level for level, hits in fitting.items() if lower_bound(hits, WIDENING_MARGIN) >= recall]
        if enough:
            placing = _Trial(index, fallback, truth, k, PLACING_LEVELS, as_new=True).run(job, f"beams-{number}.placing")
        elif levels is ROUNDS[-1]:
            break
        level = min(enough, default=levels[len(levels) // 2])
        lists = _search_all(job, f"beams-{number}", index, codes, fitting_effort(k, level))
        job.executor.forget()
        if not enough:
            continue
        placing_level = min([each for each, hits in placing.items() if hits.mean() >= recall], default=max(placing))
        search, step = GraphSearch(index, placing_level, fallback), f"search-{number}.graph"
        recalls = held_out_recalls(job, cells, truth, _measure_all(job, step, search, lists, k))
        if recalls.mean() >= recall:
            job.keep(f"links-{number}", cells.n_blocks)
            address = {"key": job.checkpoint.key, "step": f"links-{number}", "level": placing_level}
            summary = {"search": "graph", "placing_recall": float(placing[placing_level].mean())}
            return Found(step, recalls, {"index": address, "size": {"index_bytes": index.n_bytes}, "summary": summary})
    return None


@dataclass(frozen=True)
class _Trial:
    """Searches for the sample at several levels of effort: from the rows' own links, or for a few rows `as_new`.

    A row's answer depends on that row alone, so the full search will do just as well on the sample.
    """

    index: GraphIndex
    fallback: Search
    truth: GroundTruth
    k: int
    levels: range
    as_new: bool

    def run(self, job: Job, name: str) -> dict[int, Array]:
        """The queries' recalls at each level."""
        job.limit(Cost(task=min(search_bytes(job.size, 0), job.size.room), index=self.index.n_bytes))
        tried = job.map(name, self.truth.n_parts, self._part, keep=False)
        return dict(zip(self.levels, np.concatenate(tried.collect("recalls", self.truth.n_parts)).T, strict=True))

    def _part(self, part: int) -> Outputs:
        index, k = self.index, self.k
        ids, farthest = self.truth.step.outputs(part, "ids", "farthest")
        if self.as_new:
            stride = math.ceil(len(ids) * self.truth.n_parts / PLACING_QUERIES)
            ids, farthest = ids[::stride], farthest[::stride]
        rows = index.cells.gather(ids)
        queries, steps = encode_queries(index.quantizer.rotate(rows)), index.steps(rows)
        beams = (
            index.from_leaders(Points(rows, rows, ids), placing_effort(k, level), as_new=True)
            if self.as_new
            else index.from_own_links(queries, ids, fitting_effort(k, level))
            for level in self.levels
        )
        candidates = np.stack([contenders(each, steps, k) for each in beams], axis=1)
        distances = exact_distances(index.cells, rows, candidates.reshape(len(ids), -1)).reshape(candidates.shape)
        nearest = np.sort(distances)[..., :k]
        needs_fallback = is_beyond_codes(nearest[..., -1], steps[:, None])
        if len(again := np.flatnonzero(needs_fallback.any(axis=1))):
            by_cells = self.fallback(*index.cells.queries(ids[again]), k).distances.astype(np.float32)
            nearest[again] = np.where(needs_fallback[again, :, None], by_cells[:, None], nearest[again])
        return {"recalls": np.column_stack([recalls_of(nearest[:, at], farthest) for at in range(len(self.levels))])}


def _search_all(job: Job, name: str, index: GraphIndex, codes: Step, effort: Effort) -> Step:
    """Each row's beam. If the index must be read in parts, a task takes as many blocks as fit, to share that cost."""
    size, batch = job.size, 1
    block_bytes = size.block * (2 * index.quantizer.width + 16 * effort.n_kept)
    job.limit(Cost(task=min(block_bytes + 16 * MIB, size.room), index=index.n_bytes))
    if not job.executor.limits.index:
        share, block_bytes = size.room / size.threads, block_bytes + size.block * Beams.bytes_per_query(effort)
        index = dataclasses.replace(index, window_bytes=window_bytes(share))
        batch = max(1, int((share - 2 * index.window_bytes) // block_bytes))
        job.limit(Cost(task=min(batch * block_bytes + 2 * index.window_bytes, size.room)))
    return job.map_batches(name, index.cells.n_blocks, batch, _search_blocks, index, codes, effort)


def _search_blocks(index: GraphIndex, codes: Step, effort: Effort, blocks: list[int]) -> Iterator[Outputs]:
    own, spans = _ids_in(index.cells, blocks)
    queries = Queries(*(_joined(codes, name, blocks, spans) for name in ("query_values", "query_terms")))
    lists = index.from_own_links(queries, own, effort)
    return ({"lists": lists[span]} for span in spans)


def _measure_all(job: Job, name: str, search: GraphSearch, beams: Step, k: int) -> Step:
    """Each row's true nearest among its beam. A task reads all the rows, so it takes several blocks."""
    size, n_blocks = job.size, search.index.cells.n_blocks
    block_bytes = size.block * (size.row_bytes + 18 * n_candidates(k) + 24 * k)
    besides = size.block * size.row_bytes + 16 * MIB
    room = min(size.room / size.threads - besides, LARGEST_BATCH)
    batch = max(1, min(int(room // block_bytes), math.ceil(n_blocks / max(4, size.threads))))
    job.limit(Cost(task=min(batch * block_bytes + besides, size.room)))
    return job.map_batches(name, n_blocks, batch, _measure_blocks, search, beams, k)


def _measure_blocks(search: GraphSearch, beams: Step, k: int, blocks: list[int]) -> Iterator[Outputs]:
    cells = search.index.cells
    ids, spans = _ids_in(cells, blocks)
    rows = _joined(cells.blocks, "rows", blocks, spans)
    sketch = rows if cells.layout.read(0, "axes") is None else _joined(cells.blocks, "sketch", blocks, spans)
    homes = np.concatenate([cells.homes(block) for block in blocks])
    points = Points(rows, sketch, ids)
    lists = search.among_beams(points, homes, _joined(beams, "lists", blocks, spans), k)
    return ({"lists": lists[span], "spacing": row_spacings(points[span], cells.metric)} for span in spans)


def _ids_in(cells: Cells, blocks: list[int]) -> tuple[Array, list[slice]]:
    """The ids of some blocks' rows, and where each block lies among them."""
    ids = [np.arange(*cells.starts[block : block + 2]) for block in blocks]
    bounds = offsets([len(each) for each in ids])
    return np.concatenate(ids), [slice(*bounds[at : at + 2]) for at in range(len(blocks))]


def _joined(step: Step, name: str, blocks: list[int], spans: list[slice]) -> Array:
    """An array of several blocks, without holding it twice."""
    joined = None
    for block, span in zip(blocks, spans, strict=True):
        part = step.read_once(block, name)
        if joined is None:
            joined = np.empty((spans[-1].stop, *part.shape[1:]), part.dtype)
        joined[span] = part
    return np.asarray(joined)
