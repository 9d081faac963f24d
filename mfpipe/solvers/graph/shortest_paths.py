"""Shortest paths over a stored graph, which is cut into parts if it does not fit in one process.

A task relaxes one part for a batch of lanes, and offers the distances that it reaches in other parts. Rounds of such
tasks go on until no offer is an improvement. The distances are the same bits however the graph is cut.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfpipe.arrays import Array, from_counts, run_of
from mfpipe.execution import MIB, Cost, Job, Size
from mfpipe.execution.machine import trim
from mfpipe.kernels.paths.bellman_ford import LANES
from mfpipe.kernels.paths.delta_stepping import from_each, relax
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.store import Checkpoint, Outputs, Segments, Step, cache

PART_LANES = 64  # In a task on a part with few edges to others.

type Written = tuple[Step, int]  # A step and a block.
type Latest = dict[int, Written]  # For each lane that has reached a part.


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
        part, step = int(run_of(self.first_blocks, block)), self.checkpoint.step(self.name)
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
    index, width = 4 if edges < 2**31 else 8, _whole_width(size.n, n_lanes)
    task = 4 * (size.n + n_lanes) * (width + 2 + LANES * (width > LANES // 2)) + 48 * size.block
    return (4 + index) * edges + index * size.n, task


def _whole_width(n_rows: int, n_lanes: int) -> int:
    return max(1, min(2**24 // n_rows, max(n_lanes // 8, 2**18 // n_rows), n_lanes))


def _part_bytes(size: Size, edges: float, rows: float) -> float:
    return (rows + size.block) * (10 * edges / size.n + 5 * PART_LANES)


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
    found = from_each(edges, [sources.of_lane(lane) for lane in range(lanes.start, lanes.stop)])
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
    runs = np.array_split(columns, len(columns) // 2**20 + 1)  # In many dimensions, most edges leave.
    halo = functools.reduce(
        np.union1d, (run[(run < starts[part]) | (run >= starts[part + 1])] for run in runs), columns[:0]
    )
    for run in runs:
        leaving = (run < starts[part]) | (run >= starts[part + 1])
        run[leaving] = n + np.searchsorted(halo, run[leaving])
        run[~leaving] -= starts[part]
    return {
        "edges": from_counts(edges.data, columns, np.pad(np.diff(edges.indptr), (0, len(halo))), n + len(halo)),
        "halo": Segments(halo, np.searchsorted(halo, starts)),
        "n_nodes": n + len(halo),
    }


def _settle(job: Job, parts: Step, starts: Array, sources: Sources, paths: Paths) -> dict[int, Latest]:
    """Run the rounds. Returns where each task's last distances lie. A resumed run retraces this from the receipts."""
    homes = (run_of(starts, sources.of_lane(lane)) for lane in range(paths.n_lanes))
    inbox: dict[int, list[tuple[int, Written]]] = {
        int(part) * paths.n_batches + lane // paths.width: [] for lane, own in enumerate(homes) for part in own
    }
    latest: dict[int, Latest] = defaultdict(dict)
    for count in itertools.count():
        work = [(number, latest[number], senders) for number, senders in sorted(inbox.items())]
        if not work:
            break
        step = job.map(f"{paths.name}-{count}", len(work), _relax_part, parts, starts, sources, paths, work, keep=False)
        inbox = defaultdict(list)
        for block, (number, earlier, _) in enumerate(work):
            part, batch = divmod(number, paths.n_batches)
            for lane in earlier.keys() & step.read(block, "lanes"):
                earlier[lane][0].free(earlier[lane][1], f"lane-{lane}")
            latest[number] = earlier | dict.fromkeys(step.read(block, "lanes"), (step, block))
            for other in step.read(block, "reached"):
                inbox[int(other) * paths.n_batches + batch].append((part, (step, block)))
    return dict(latest)


def _known(latest: Latest, lane: int, n_nodes: int) -> Array:
    if lane not in latest:
        return np.full(n_nodes, np.inf, np.float32)
    step, block = latest[lane]
    return step.read_once(block, f"lane-{lane}")


def _relax_part(parts: Step, starts: Array, sources: Sources, paths: Paths, work: list[Any], block: int) -> Outputs:
    """Stores only the `lanes` that changed, and says which of them `reached` each other part by a shorter way."""
    trim()  # The many arrays of earlier tasks leave holes, which this one's few large ones cannot use.
    number, latest, senders = work[block]
    (part, lanes), offers = paths.task(number), defaultdict(list)
    first, n = starts[part], starts[part + 1] - starts[part]
    for lane in range(lanes.start, lanes.stop) if not senders else ():
        rows = sources.of_lane(lane) - first
        if len(rows := rows[(rows >= 0) & (rows < n)]):
            offers[lane].append((rows, np.zeros(len(rows), np.float32)))
    for sender, (step, written) in senders:
        rows, offered = parts.read(sender, "halo", part) - first, step.read(written, "offers", part)
        for lane in step.read(written, "reached")[str(part)]:
            offers[lane].append((rows, offered[:, step.read(written, "lanes").index(lane)]))

    edges, halo = functools.cache(lambda: parts.read_once(part, "edges")), parts.read_once(part, "halo")
    distances, reached = np.empty((len(offers), n + len(halo)), np.float32), defaultdict(list)
    changed: list[int] = []
    for lane in sorted(offers):
        own, known = distances[len(changed)], _known(latest, lane, n + len(halo))
        own[:] = known
        for rows, offered in offers[lane]:
            own[rows] = np.minimum(own[rows], offered)
        if len(seeds := np.flatnonzero(own < known)):
            relax(edges(), own, seeds)
            changed.append(lane)
            for other in np.unique(run_of(starts, halo[own[n:] < known[n:]])):
                reached[str(other)].append(lane)
    edges.cache_clear()
    return {f"lane-{lane}": own for lane, own in zip(changed, distances, strict=False)} | {
        "offers": Segments(distances[: len(changed), n:].T, np.searchsorted(halo, starts)),
        "lanes": changed,
        "reached": dict(reached),
    }


def _collect(starts: Array, sources: Sources, paths: Paths, latest: dict[int, Latest], number: int) -> Outputs:
    part, lanes = paths.task(number)
    own = starts[paths.first_blocks[part] : paths.first_blocks[part + 1] + 1]
    found = (_known(latest.get(number, {}), lane, own[-1] - own[0]) for lane in range(lanes.start, lanes.stop))
    return _by_block(found, lanes.stop - lanes.start, own, sources.ids)
