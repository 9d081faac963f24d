"""Shortest paths over a stored graph, which is cut into parts if it does not fit in one process.

A task relaxes one part for a batch of lanes, and offers the distances that it reaches in other parts. Rounds of such
tasks go on until no offer is an improvement. The distances are the same bits however the graph is cut.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfpipe.arrays import Array, Sparse, from_counts
from mfpipe.execution import MIB, Cost, Job, Size
from mfpipe.kernels.paths import relax
from mfpipe.solvers.blocked import BlockedMatrix
from mfpipe.store import Checkpoint, Outputs, Segments, Step, cache

PART_LANES = 32  # In a task on a part with few edges to others.

Written = tuple[Step, int]  # A step and a block.


@dataclass(frozen=True)
class Sources:
    """Lane j starts from the j-th of the step's `ids` in each piece. Those of piece p start at `bounds[p]`."""

    step: Step
    n_lanes: int

    @property
    def ids(self) -> Array:
        return self.step.read(0, "ids")

    def of_lane(self, lane: int) -> Array:
        bounds = self.step.read(0, "bounds")
        return self.ids[bounds[:-1][np.diff(bounds) > lane] + lane]


@dataclass(frozen=True)
class Paths:
    """Found distances. The step has a block for each part and each batch of `width` lanes."""

    checkpoint: Checkpoint
    name: str
    first_blocks: list[int]  # Of each part, and the number of blocks.
    n_lanes: int
    width: int

    @property
    def layout(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("name", "first_blocks", "n_lanes", "width")}

    @property
    def n_parts(self) -> int:
        return len(self.first_blocks) - 1

    @property
    def n_batches(self) -> int:
        return math.ceil(self.n_lanes / self.width)

    def task(self, number: int) -> tuple[int, slice]:
        """Its part and its lanes."""
        part, batch = divmod(number, self.n_batches)
        return part, slice(batch * self.width, min((batch + 1) * self.width, self.n_lanes))

    def to_block(self, block: int) -> Iterator[tuple[slice, Array]]:
        """Batches of lanes, each with its (lanes, rows) distances to the rows of a block."""
        part, step = int(np.searchsorted(self.first_blocks, block, side="right")) - 1, self.checkpoint.step(self.name)
        for number in range(part * self.n_batches, (part + 1) * self.n_batches):
            lanes, flat = self.task(number)[1], step.read(number, "distances", block - self.first_blocks[part])
            yield lanes, flat.reshape(lanes.stop - lanes.start, -1)

    def to_sources(self, count: int) -> Array:
        """(lanes, all `count` ids of the sources)"""
        distances, step = np.empty((self.n_lanes, count), np.float32), self.checkpoint.step(self.name)
        for number in range(self.n_parts * self.n_batches):
            distances[self.task(number)[1], step.read_once(number, "which")] = step.read_once(number, "between")
        return distances


def paths_cost(size: Size, edges: float, n_lanes: int) -> Cost:
    """Of the whole graph in each process if there is room, and otherwise of its largest parts that fit."""
    stored, estimate = 4 * n_lanes * (size.n + n_lanes), not size.counted_edges
    if rows := part_rows(size, edges, n_lanes):
        task, path = _part_bytes(size, edges, rows), f"in about {math.ceil(size.n / rows)} parts"
        return Cost(task=task, disk=stored, scratch=1.5 * stored + 8 * edges, estimate=estimate, path=path)
    graph, task = _whole_bytes(size, edges, n_lanes)
    return Cost(task=task, shared=graph, disk=stored, estimate=estimate, path="on the whole graph")


def part_rows(size: Size, edges: float, n_lanes: int) -> int | None:
    """The rows in a part, or None for one part. It moves in steps, so that a similar budget can resume the work."""
    if sum(_whole_bytes(size, edges, n_lanes)) + 32 * MIB <= max(size.room, _part_bytes(size, edges, size.block)):
        return None
    choices = (int(2 ** (half / 2)) for half in range(46, 20, -1))
    fitting = (rows for rows in choices if _part_bytes(size, edges, rows) * min(size.threads, 2) <= size.room)
    return max(next(fitting, 0), int(size.block))


def _whole_bytes(size: Size, edges: float, n_lanes: int) -> tuple[float, float]:
    index = 4 if edges < 2**31 else 8
    task = 4 * (size.n + n_lanes) * (_whole_width(size.n, n_lanes) + 2) + 48 * size.block
    return (4 + index) * edges + index * size.n, task


def _whole_width(n_rows: int, n_lanes: int) -> int:
    return max(1, min(2**23 // n_rows, max(n_lanes // 8, 2**18 // n_rows), n_lanes))


def _part_bytes(size: Size, edges: float, rows: float) -> float:
    return (rows + size.block) * (10 * edges / size.n + 8 * PART_LANES)


def shortest_paths(job: Job, name: str, graph: BlockedMatrix, sources: Sources, keep: bool = False) -> Paths:
    rows, n_lanes = part_rows(job.size, graph.n_entries, sources.n_lanes), sources.n_lanes
    if rows is None:
        paths = Paths(job.checkpoint, name, [0, graph.n_blocks], n_lanes, _whole_width(graph.n_rows, n_lanes))
        job.map(name, paths.n_batches, _on_whole_graph, graph, sources, paths, keep=keep)
        return paths

    firsts = np.searchsorted(graph.starts, np.arange(0, graph.n_rows, rows))
    first_blocks, name = np.unique([*firsts, graph.n_blocks]).tolist(), f"{name}.{rows}"
    parts = job.map(f"{name}-parts", len(first_blocks) - 1, _cut_out, graph, first_blocks, keep=False)
    largest = max(parts.collect("n_nodes", len(first_blocks) - 1))
    width = int(np.clip(PART_LANES * (rows + job.size.block) // largest, 1, min(n_lanes, PART_LANES)))
    paths = Paths(job.checkpoint, name, first_blocks, n_lanes, width)
    latest = _settle(job, parts, graph.starts[first_blocks], sources, paths)
    job.map(name, paths.n_parts * paths.n_batches, _collect, graph.starts, sources, paths, latest, keep=keep)
    return paths


def _on_whole_graph(graph: BlockedMatrix, sources: Sources, paths: Paths, number: int) -> Outputs:
    edges, lanes = cache.resident.get(graph.step, graph.whole), paths.task(number)[1]

    def distances_from(seeds: Array) -> Array:
        distances = np.full(graph.n_rows, np.inf, np.float32)
        distances[seeds] = 0
        relax(edges, distances, seeds)
        return distances

    found = (distances_from(sources.of_lane(lane)) for lane in range(lanes.start, lanes.stop))
    return _by_block(found, lanes.stop - lanes.start, graph.starts, sources.ids)


def _by_block(lanes: Iterable[Array], width: int, starts: Array, ids: Array) -> Outputs:
    """The distances to the blocks with these `starts`, in a segment for each, and to those `ids` that lie in them."""
    which = np.flatnonzero((ids >= starts[0]) & (ids < starts[-1]))
    watched, starts = ids[which] - starts[0], starts - starts[0]
    flat, between = np.empty(width * starts[-1], np.float32), np.empty((width, len(which)), np.float32)
    for lane, distances in enumerate(lanes):
        between[lane] = distances[watched]
        for start, stop in itertools.pairwise(starts):
            flat[start * width : stop * width].reshape(width, -1)[lane] = distances[start:stop]
    return {"distances": Segments(flat, starts * width), "which": which, "between": between}


def _cut_out(graph: BlockedMatrix, first_blocks: list[int], part: int) -> Outputs:
    """A part's nodes are its own rows and then its `halo`: the rows elsewhere that its edges lead to."""
    starts, edges = graph.starts[first_blocks], graph.whole(range(*first_blocks[part : part + 2]))
    (n, _), columns = edges.shape, edges.indices
    leaving = (columns < starts[part]) | (columns >= starts[part + 1])
    halo, position = np.unique(columns[leaving], return_inverse=True)
    columns -= starts[part]
    columns[leaving] = n + position
    return {
        "edges": from_counts(edges.data, columns, np.pad(np.diff(edges.indptr), (0, len(halo))), n + len(halo)),
        "halo": Segments(halo, np.searchsorted(halo, starts)),
        "n_nodes": n + len(halo),
    }


def _settle(job: Job, parts: Step, starts: Array, sources: Sources, paths: Paths) -> dict[int, Written]:
    """Run the rounds. Returns where the last distances of each task lie. A resumed run retraces it from receipts."""
    homes = (np.searchsorted(starts, sources.of_lane(lane), side="right") - 1 for lane in range(paths.n_lanes))
    inbox: dict[int, list[tuple[int, Written]]] = {
        int(part) * paths.n_batches + lane // paths.width: [] for lane, own in enumerate(homes) for part in own
    }
    latest: dict[int, Written] = {}
    for count in itertools.count():
        work = [(number, latest.get(number), senders) for number, senders in sorted(inbox.items())]
        if not work:
            break
        step = job.map(f"{paths.name}-{count}", len(work), _relax_part, parts, starts, sources, paths, work, keep=False)
        inbox = defaultdict(list)
        for block, (number, earlier, _) in enumerate(work):
            if (reached := step.read(block, "reached")) is not None:
                latest[number], (part, batch) = (step, block), divmod(number, paths.n_batches)
                if earlier:
                    earlier[0].free(earlier[1])
                for other in reached:
                    inbox[other * paths.n_batches + batch].append((part, (step, block)))
    return latest


def _relax_part(parts: Step, starts: Array, sources: Sources, paths: Paths, work: list[Any], block: int) -> Outputs:
    number, earlier, senders = work[block]
    part, lanes = paths.task(number)
    first, n = starts[part], starts[part + 1] - starts[part]
    if earlier:
        distances = earlier[0].read_once(earlier[1], "distances")
    else:
        distances = np.full((lanes.stop - lanes.start, parts.read(part, "n_nodes")), np.inf, np.float32)
    lowered = np.zeros((len(distances), n), bool)

    def offer(which: slice, rows: Array, offered: Array | float) -> None:
        lowered[which, rows] |= offered < distances[which, rows]
        distances[which, rows] = np.minimum(offered, distances[which, rows])

    for at, lane in enumerate(range(lanes.start, lanes.stop)):
        rows = sources.of_lane(lane) - first
        offer(slice(at, at + 1), rows[(rows >= 0) & (rows < n)], 0)
    for sender, (step, written) in senders:
        offer(slice(None), parts.read(sender, "halo", part) - first, step.read(written, "offers", part).T)
    if not lowered.any():
        return {}

    edges: Sparse = parts.read_once(part, "edges")
    improved = np.zeros(distances.shape[1] - n, bool)
    for own, seeds in zip(distances, lowered, strict=True):
        before = own[n:].copy()
        relax(edges, own, np.flatnonzero(seeds))
        improved |= own[n:] < before
    del edges
    halo = parts.read_once(part, "halo")
    return {
        "distances": distances,
        "offers": Segments(distances[:, n:].T, np.searchsorted(halo, starts)),
        "reached": np.unique(np.searchsorted(starts, halo[improved], side="right") - 1).tolist(),
    }


def _collect(starts: Array, sources: Sources, paths: Paths, latest: dict[int, Written], number: int) -> Outputs:
    part, lanes = paths.task(number)
    own, width = starts[paths.first_blocks[part] : paths.first_blocks[part + 1] + 1], lanes.stop - lanes.start
    if number in latest:
        distances = latest[number][0].read_once(latest[number][1], "distances")
    else:
        distances = np.broadcast_to(np.float32(np.inf), (width, own[-1] - own[0]))
    return _by_block(distances, width, own, sources.ids)
