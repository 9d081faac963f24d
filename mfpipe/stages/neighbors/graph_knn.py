"""The neighbours of every stored row by graph search, whose time grows about in line with the rows.

An index is built from overlapping leaves. Each row then searches it from its own links, with a beam as wide as the
recall needs. If no modest beam will do, the beams of a narrow search first give the index better links.
"""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mfpipe.arrays import Array, offsets
from mfpipe.execution import MIB, Cost, Facts, Job, Size
from mfpipe.kernels.neighbors.beam_search import Beams
from mfpipe.kernels.neighbors.quantizer import Queries, encode_queries, padded_width
from mfpipe.kernels.neighbors.top_k import Points
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.neighbors.clumps import row_spacings
from mfpipe.stages.neighbors.graph_index import build_index, fit_model, link
from mfpipe.stages.neighbors.graph_search import (
    LEAST_WINDOW,
    GraphIndex,
    GraphSearch,
    exact_distances,
    least_width,
    n_candidates,
)
from mfpipe.stages.neighbors.ivf_search import Search, search_bytes
from mfpipe.stages.neighbors.recall_tuning import (
    HELD_OUT_MARGIN,
    TUNING,
    WIDENING_MARGIN,
    GroundTruth,
    held_out_recalls,
    lower_bound,
    recalls_of,
)
from mfpipe.store import Outputs, Step

# The beams to try, as multiples of the narrowest. A new row has no links to start from, and needs a wider one.
FITTING_WIDTHS = (1, 1.25, 1.6, 2, 2.5, 3.2)
PLACING_WIDTHS = (2, 3, 4.5, 7, 10)
RELINKING_WIDTH = 1.6
MOST_ROUNDS = 4  # Each doubles the widths. After them, the data has too little structure for a graph to help.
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


def search_by_graph(job: Job, fallback: Search, truth: GroundTruth, k: int, recall: float, seed: int) -> Found | None:
    """None if the recall is out of reach."""
    cells = fallback.cells
    sample = (np.concatenate(truth.step.collect(name, truth.n_parts)) for name in ("ids", "farthest"))
    job.limit(Cost(task=min(graph_task_bytes(job.size), job.size.room)))
    index = build_index(job, cells, job.once("model", fit_model, cells, *sample, seed), seed)
    for number in range(MOST_ROUNDS):
        widths = [round(each * 2**number * least_width(k)) for each in (0.5, 0.7) * (number > 0) + FITTING_WIDTHS]
        tuned = _tune(job, f"beams-{number}.trial", index, truth, k, recall, widths)
        width = tuned.fitting or round(RELINKING_WIDTH * least_width(k) * 1.5**number)
        beams = _search_all(job, f"beams-{number}", index, width, max(n_candidates(k), 32))
        if tuned.fitting:
            search, step = GraphSearch(index, tuned.placing, fallback), f"search-{number}.graph"
            recalls = held_out_recalls(job, cells, truth, _measure_all(job, step, search, beams, k))
            if lower_bound(recalls, HELD_OUT_MARGIN) >= recall:
                job.keep(f"links-{number}", cells.n_blocks)
                address = {"key": job.checkpoint.key, "links": f"links-{number}", "width": tuned.placing}
                summary = {"search": "graph", "beam": width, "placing_recall": tuned.placing_recall}
                return Found(
                    step, recalls, {"index": address, "size": {"index_bytes": index.n_bytes}, "summary": summary}
                )
        job.executor.forget()
        job.limit(Cost(task=min(graph_task_bytes(job.size), job.size.room)))
        index = dataclasses.replace(index, links=link(job, f"links-{number + 1}", cells, beams))
    return None


@dataclass(frozen=True)
class _Widths:
    fitting: int | None  # None if no width that was tried reaches the recall.
    placing: int
    placing_recall: float


def _tune(
    job: Job, name: str, index: GraphIndex, truth: GroundTruth, k: int, recall: float, widths: list[int]
) -> _Widths:
    """The narrowest beams that reach the recall on the tuning half of the sample."""
    placing_widths = [round(each * least_width(k)) for each in PLACING_WIDTHS]
    job.limit(Cost(task=min(search_bytes(job.size, 0), job.size.room), index=index.n_bytes))
    tried = job.map(name, truth.n_parts, _trial, index, truth, k, widths, placing_widths, keep=False)
    fitting, placing = (np.concatenate(tried.collect(each, truth.n_parts)).T for each in ("fitting", "placing"))
    enough = [
        width for width, hits in zip(widths, fitting, strict=True) if lower_bound(hits, WIDENING_MARGIN) >= recall
    ]
    chosen = min([*np.flatnonzero(placing.mean(axis=1) >= recall), len(placing) - 1])
    return _Widths(min(enough, default=None), placing_widths[chosen], float(placing[chosen].mean()))


def _trial(
    index: GraphIndex, truth: GroundTruth, k: int, widths: list[int], placing_widths: list[int], part: int
) -> Outputs:
    """(queries, widths) recalls, for searches from the queries' own links, and for some as if they were new rows."""
    ids, farthest = (truth.step.read(part, name)[TUNING] for name in ("ids", "farthest"))
    rows, few = index.cells.gather(ids), slice(None, None, math.ceil(len(ids) * truth.n_parts / PLACING_QUERIES))
    queries = encode_queries(index.quantizer.rotate(rows))
    candidates = np.full((len(ids), len(widths) + len(placing_widths), n_candidates(k)), -1, np.int32)
    for at, width in enumerate(widths):
        candidates[:, at, :width] = index.from_own_links(queries, ids, width)[0][:, : n_candidates(k)]
    for at, width in enumerate(placing_widths, len(widths)):
        beams, _ = index.from_leaders(Points(rows, rows, ids)[few], width, as_new=True)
        candidates[few, at, :width] = beams[:, : n_candidates(k)]
    distances = exact_distances(index.cells, rows, candidates.reshape(len(ids), -1)).reshape(candidates.shape)
    nearest = np.sort(distances)[..., :k]
    recalls = np.column_stack([recalls_of(nearest[:, at], farthest) for at in range(nearest.shape[1])])
    return {"fitting": recalls[:, : len(widths)], "placing": recalls[few, len(widths) :]}


def _search_all(job: Job, name: str, index: GraphIndex, width: int, n_kept: int) -> Step:
    """Each row's beam. If the index must be read in parts, a task takes as many blocks as fit, to share that cost."""
    size, batch = job.size, 1
    block_bytes = size.block * (2 * index.quantizer.width + 20 * width)
    job.limit(Cost(task=min(block_bytes + 16 * MIB, size.room), index=index.n_bytes))
    if not job.executor.limits.index:
        share, block_bytes = size.room / size.threads, block_bytes + size.block * Beams.bytes_per_query(width)
        index = dataclasses.replace(index, window_bytes=max(LEAST_WINDOW, share / 4))
        batch = max(1, int((share - 2 * index.window_bytes) // block_bytes))
        job.limit(Cost(task=min(batch * block_bytes + 2 * index.window_bytes, size.room)))
    return job.map_batches(name, index.cells.n_blocks, batch, _search_blocks, index, width, n_kept)


def _search_blocks(index: GraphIndex, width: int, n_kept: int, blocks: list[int]) -> Iterator[Outputs]:
    names = "query_values", "query_terms"
    queries = Queries(*(np.concatenate([index.codes.read_once(block, name) for block in blocks]) for name in names))
    own, spans = _ids_in(index.cells, blocks)
    ids, squares = index.from_own_links(queries, own, width)
    return ({"ids": ids[span, :n_kept], "squares": squares[span, :n_kept]} for span in spans)


def _measure_all(job: Job, name: str, search: GraphSearch, beams: Step, k: int) -> Step:
    """Each row's true nearest among its beam. A task reads all the rows, so it takes several blocks."""
    size, n_blocks = job.size, search.index.cells.n_blocks
    job.executor.forget()
    block_bytes = size.block * (size.row_bytes + 10 * n_candidates(k) + 24 * k)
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
    candidates = np.ascontiguousarray(_joined(beams, "ids", blocks, spans)[:, : n_candidates(k)])
    points = Points(rows, sketch, ids)
    lists = search.among_candidates(points, homes, candidates, k)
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
