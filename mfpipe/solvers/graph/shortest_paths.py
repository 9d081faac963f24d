"""Shortest paths over a stored graph, which is cut into parts if it does not fit in one process.

A task relaxes one part for a batch of searches, and offers the distances that it reaches in other parts. Rounds of such
tasks go on until no offer is an improvement. The distances are the same bits however the graph is cut.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mfpipe.arrays import Array, from_counts, run_of
from mfpipe.execution import MIB, Cost, Job, Size
from mfpipe.execution.machine import trim
from mfpipe.kernels.paths.bellman_ford import LANES
from mfpipe.kernels.paths.delta_stepping import from_each, relax
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.store import Checkpoint, Outputs, Segments, Step, cache

PART_LANES = 64  # The most searches in one task. A part with many edges to others gets fewer.

type Written = tuple[Step, int]  # A step and a block.
type Latest = dict[int, Written]  # For each search that has reached a part.


@dataclass(frozen=True)
class Sources:
    """Search j starts from the j-th of the step's `ids` in each piece. Those of piece p start at `bounds[p]`."""

    step: Step
    n_searches: int

    @property
    def ids(self) -> Array:
        return self.step.read(0, "ids")

    def of_search(self, search: int) -> Array:
        bounds = self.step.read(0, "bounds")
        return self.ids[bounds[:-1][np.diff(bounds) > search] + search]


@dataclass(frozen=True)
class Paths:
    """Found distances. The step has a block for each part and each batch of `width` searches."""

    checkpoint: Checkpoint
    name: str
    first_blocks: list[int]  # Of each part, and the number of blocks.
    n_searches: int
    width: int

    @classmethod
    def stored(cls, checkpoint: Checkpoint, layout: dict[str, Any]) -> Self:
        return cls(checkpoint, layout["name"], layout["first_blocks"], layout["n_lanes"], layout["width"])

    @property
    def layout(self) -> dict[str, Any]:
        """What a manifest records, so that the distances can be read again."""
        # "n_lanes" is the stored name of the number of searches.
        return {"name": self.name, "first_blocks": self.first_blocks, "n_lanes": self.n_searches, "width": self.width}

    @property
    def n_parts(self) -> int:
        return len(self.first_blocks) - 1

    @property
    def n_batches(self) -> int:
        return math.ceil(self.n_searches / self.width)

    def task(self, number: int) -> tuple[int, slice]:
        """The part and the searches of the task with this number."""
        part, batch = divmod(number, self.n_batches)
        return part, slice(batch * self.width, min((batch + 1) * self.width, self.n_searches))

    def to_block(self, block: int) -> Iterator[tuple[slice, Array]]:
        """Batches of searches, each with its (searches, rows) distances to the rows of a block."""
        part, step = int(run_of(self.first_blocks, block)), self.checkpoint.step(self.name)
        for number in range(part * self.n_batches, (part + 1) * self.n_batches):
            searches, flat = self.task(number)[1], step.read(number, "distances", block - self.first_blocks[part])
            yield searches, flat.reshape(searches.stop - searches.start, -1)

    def to_sources(self, count: int) -> Array:
        """The distances of each search to all `count` source rows. Shape (searches, count)."""
        distances, step = np.empty((self.n_searches, count), np.float32), self.checkpoint.step(self.name)
        for number in range(self.n_parts * self.n_batches):
            distances[self.task(number)[1], step.read_once(number, "which")] = step.read_once(number, "between")
        return distances


def paths_cost(size: Size, edges: float, n_searches: int) -> Cost:
    """Of the whole graph in each process if there is room, and otherwise of its largest parts that fit."""
    stored, estimate = 4 * n_searches * (size.n + n_searches), not size.counted_edges
    if rows := part_rows(size, edges, n_searches):
        task, path = _part_bytes(size, edges, rows), f"in about {math.ceil(size.n / rows)} parts"
        return Cost(task=task, disk=stored, scratch=1.5 * stored + 8 * edges, estimate=estimate, path=path)
    graph, task = _whole_bytes(size, edges, n_searches)
    return Cost(task=task, shared=graph, disk=stored, estimate=estimate, path="on the whole graph")


def part_rows(size: Size, edges: float, n_searches: int) -> int | None:
    """The rows in a part, or None for one part. It moves in steps, so that a similar budget can resume the work."""
    if sum(_whole_bytes(size, edges, n_searches)) + 32 * MIB <= max(size.room, _part_bytes(size, edges, size.block)):
        return None
    choices = (int(2 ** (half / 2)) for half in range(46, 20, -1))  # From 2²³ down, by factors of √2.
    fitting = (rows for rows in choices if _part_bytes(size, edges, rows) * min(size.threads, 2) <= size.room)
    return max(next(fitting, 0), int(size.block))


def _whole_bytes(size: Size, edges: float, n_searches: int) -> tuple[float, float]:
    """The bytes of the whole graph, which a process's tasks share, and those of one task."""
    index, width = 4 if edges < 2**31 else 8, _whole_width(size.n, n_searches)
    swept = LANES if width > LANES // 2 else 0  # Bellman-Ford's own distances, if there are enough searches to use it.
    task = 4 * (size.n + n_searches) * (width + 2 + swept) + 48 * size.block
    return (4 + index) * edges + index * size.n, task


def _whole_width(n_rows: int, n_searches: int) -> int:
    """The searches in one task on the whole graph."""
    fitting = 2**24 // n_rows  # 64 MiB of distances.
    wanted = max(n_searches // 8, 2**18 // n_rows)  # Eight tasks to share out, unless each would have under 1 MiB.
    return max(1, min(fitting, wanted, n_searches))


def _part_bytes(size: Size, edges: float, rows: float) -> float:
    return (rows + size.block) * (10 * edges / size.n + 5 * PART_LANES)


def shortest_paths(job: Job, name: str, graph: BlockedMatrix, sources: Sources, keep: bool = False) -> Paths:
    """Run every search: on the whole graph if it fits in memory, and otherwise in rounds over its parts."""
    rows, n_searches = part_rows(job.size, graph.n_entries, sources.n_searches), sources.n_searches
    if rows is None:
        paths = Paths(job.checkpoint, name, [0, graph.n_blocks], n_searches, _whole_width(graph.n_rows, n_searches))
        job.map(name, paths.n_batches, _on_whole_graph, graph, sources, paths, keep=keep)
        return paths

    firsts = np.searchsorted(graph.starts, np.arange(0, graph.n_rows, rows))
    first_blocks, name = np.unique([*firsts, graph.n_blocks]).tolist(), f"{name}.{rows}"
    parts = job.map(f"{name}-parts", len(first_blocks) - 1, _cut_out, graph, first_blocks, keep=False)
    largest = max(parts.collect("n_nodes", len(first_blocks) - 1))
    width = int(np.clip(PART_LANES * (rows + job.size.block) // largest, 1, min(n_searches, PART_LANES)))
    paths = Paths(job.checkpoint, name, first_blocks, n_searches, width)
    latest = _settle(job, parts, graph.starts[first_blocks], sources, paths)
    job.map(name, paths.n_parts * paths.n_batches, _collect, graph.starts, sources, paths, latest, keep=keep)
    return paths


def _on_whole_graph(graph: BlockedMatrix, sources: Sources, paths: Paths, number: int) -> Outputs:
    edges, searches = cache.resident.get(graph.step, graph.whole), paths.task(number)[1]
    found = from_each(edges, [sources.of_search(search) for search in range(searches.start, searches.stop)])
    return _by_block(found, searches.stop - searches.start, graph.starts, sources.ids)


def _by_block(searches: Iterable[Array], width: int, starts: Array, ids: Array) -> Outputs:
    """The distances to the blocks with these `starts`, in a segment for each, and to those `ids` that lie in them."""
    which = np.flatnonzero((ids >= starts[0]) & (ids < starts[-1]))
    watched, starts = ids[which] - starts[0], starts - starts[0]
    flat, between = np.empty(width * starts[-1], np.float32), np.empty((width, len(which)), np.float32)
    for search, distances in enumerate(searches):
        between[search] = distances[watched]
        for start, stop in itertools.pairwise(starts):
            flat[start * width : stop * width].reshape(width, -1)[search] = distances[start:stop]
    return {"distances": Segments(flat, starts * width), "which": which, "between": between}


def _cut_out(graph: BlockedMatrix, first_blocks: list[int], part: int) -> Outputs:
    """A part's nodes are its own rows and then its `halo`: the rows elsewhere that its edges lead to."""
    starts, edges = graph.starts[first_blocks], graph.whole(range(*first_blocks[part : part + 2]))
    (n, _), columns = edges.shape, edges.indices
    runs = np.array_split(columns, len(columns) // 2**20 + 1)  # Bounds the copies, as most edges may leave the part.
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
    homes = (run_of(starts, sources.of_search(search)) for search in range(paths.n_searches))
    inbox: dict[int, list[tuple[int, Written]]] = {
        int(part) * paths.n_batches + search // paths.width: [] for search, own in enumerate(homes) for part in own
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
            for search in earlier.keys() & step.read(block, "searches"):
                earlier[search][0].free(earlier[search][1], f"search-{search}")
            latest[number] = earlier | dict.fromkeys(step.read(block, "searches"), (step, block))
            for other in step.read(block, "reached"):
                inbox[int(other) * paths.n_batches + batch].append((part, (step, block)))
    return dict(latest)


def _known(latest: Latest, search: int, n_nodes: int) -> Array:
    """A search's (n_nodes,) distances in a part so far, which are infinite until it gets there."""
    if search not in latest:
        return np.full(n_nodes, np.inf, np.float32)
    step, block = latest[search]
    return step.read_once(block, f"search-{search}")


def _relax_part(parts: Step, starts: Array, sources: Sources, paths: Paths, work: list[Any], block: int) -> Outputs:
    """Stores only the `searches` that changed, and says which of them `reached` each other part by a shorter way."""
    trim()  # Earlier tasks' many small arrays fragment the heap, which this one's few large ones cannot reuse.
    number, latest, senders = work[block]
    (part, searches), offers = paths.task(number), defaultdict(list)
    first, n = starts[part], starts[part + 1] - starts[part]
    if not senders:  # The first round, which starts from the sources in this part.
        for search in range(searches.start, searches.stop):
            rows = sources.of_search(search) - first
            if len(rows := rows[(rows >= 0) & (rows < n)]):
                offers[search].append((rows, np.zeros(len(rows), np.float32)))
    for sender, (step, written) in senders:
        rows, offered = parts.read(sender, "halo", part) - first, step.read(written, "offers", part)
        for search in step.read(written, "reached")[str(part)]:
            offers[search].append((rows, offered[:, step.read(written, "searches").index(search)]))

    edges, halo = functools.cache(lambda: parts.read_once(part, "edges")), parts.read_once(part, "halo")
    distances, reached = np.empty((len(offers), n + len(halo)), np.float32), defaultdict(list)
    changed: list[int] = []
    for search in sorted(offers):
        own, known = distances[len(changed)], _known(latest, search, n + len(halo))
        own[:] = known
        for rows, offered in offers[search]:
            own[rows] = np.minimum(own[rows], offered)
        if len(seeds := np.flatnonzero(own < known)):
            relax(edges(), own, seeds)
            changed.append(search)
            for other in np.unique(run_of(starts, halo[own[n:] < known[n:]])):
                reached[str(other)].append(search)
    edges.cache_clear()
    return {f"search-{search}": own for search, own in zip(changed, distances, strict=False)} | {
        "offers": Segments(distances[: len(changed), n:].T, np.searchsorted(halo, starts)),
        "searches": changed,
        "reached": dict(reached),
    }


def _collect(starts: Array, sources: Sources, paths: Paths, latest: dict[int, Latest], number: int) -> Outputs:
    """A task's final distances, laid out by block as `Paths` reads them."""
    part, searches = paths.task(number)
    own = starts[paths.first_blocks[part] : paths.first_blocks[part + 1] + 1]
    found = (
        _known(latest.get(number, {}), search, own[-1] - own[0]) for search in range(searches.start, searches.stop)
    )
    return _by_block(found, searches.stop - searches.start, own, sources.ids)
