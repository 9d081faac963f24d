"""Shortest paths, and the undirected graph that they run on."""

from collections.abc import Iterator

import numpy as np

from mfpipe.arrays import Array, Sparse, from_counts, tiles
from mfpipe.kernels.jit import compiled, prefetch
from mfpipe.kernels.paths.bellman_ford import LANES, sweep

FEW_HOPS = 14  # If the median distance is under this many median edges, Bellman-Ford on many sources is tried.
ONE = np.uint64(1)  # Unsigned indices spare Numba its test for negative ones.


def from_each(graph: Sparse, sources: list[Array]) -> Iterator[Array]:
    """The (n,) distances from each set of sources in an undirected graph.

    The first search is by Delta-stepping. If its paths have few hops, the others run together by Bellman-Ford.
    """

    def alone(seeds: Array) -> Array:
        distances = np.full(graph.shape[0], np.inf, np.float32)
        distances[seeds] = 0
        relax(graph, distances, seeds)
        return distances

    yield (first := alone(sources[0]))
    sweeping = _median(first) < FEW_HOPS * _median(graph.data)
    for group in (sources[1:][tile] for tile in tiles(len(sources) - 1, LANES)):
        together = sweep(graph, group) if sweeping and len(group) >= LANES // 2 else None
        sweeping = together is not None
        yield from map(alone, group) if together is None else together.T[: len(group)]
        del together


def _median(values: Array) -> float:
    """The median of a sample of the finite values."""
    sample = values[:: len(values) // 1024 + 1]
    return float(np.median(np.append(sample[np.isfinite(sample)], 0)))


def relax(graph: Sparse, distances: Array, seeds: Array) -> None:
    """Lower the float32 `distances` in place, along all paths that start at the nodes `seeds`.

    This is Delta-stepping (Meyer and Sanders, 2003) with the step taken from the frontier itself: each round settles
    about its nearest quarter, whatever the scale of the edges. Knowing a round's nodes beforehand lets their edges be
    prefetched, and no branch depends on the data. The answer is Dijkstra's, bit for bit.
    """
    unsigned = f"u{graph.indices.itemsize}"
    starts, targets = graph.indptr.view(unsigned), graph.indices.view(unsigned)
    _relax(starts, targets, graph.data, distances, seeds.astype(unsigned))


@compiled
def through_neighbors(distances: Array, known: Array, rows: Array, neighbors: Array, lengths: Array) -> None:
    """Lower (searches, new rows) `distances` in place, by edges to rows with `known` (searches, rows) ones."""
    for search in range(len(known)):
        for edge in range(len(rows)):
            row = np.uint64(rows[edge])
            distances[search, row] = min(
                distances[search, row], known[search, np.uint64(neighbors[edge])] + lengths[edge]
            )


def merge_edges(n: int, width: int, rows: Array, columns: Array, values: Array) -> Sparse:
    """Sparse rows with sorted columns. An edge given twice keeps its smaller value, and zeros stay stored."""
    counts, columns, values = _merge_edges(n, rows.astype(np.int64), columns.astype(np.int64), values)
    return from_counts(values, columns, counts, width)


@compiled
def _relax(starts: Array, targets: Array, lengths: Array, distances: Array, seeds: Array) -> None:
    nodes, labels = seeds.copy(), distances[seeds]  # The frontier. An entry is stale once its node has a lower label.
    size = np.uint64(len(seeds))
    ready = seeds.copy()
    sample = np.empty(32, np.float32)
    while size:
        threshold = _lower_quartile(labels, np.int64(size), sample)
        waiting = n_ready = np.uint64(0)
        for entry in range(size):
            node, label = nodes[entry], labels[entry]
            live, near = label == distances[node], label <= threshold
            nodes[waiting], labels[waiting], ready[n_ready] = node, label, node
            waiting += np.uint64(live & (not near))
            n_ready += np.uint64(live & near)
        size = waiting
        done = np.uint64(0)
        while done < n_ready:
            done, size = _settle(starts, targets, lengths, distances, ready, done, n_ready, nodes, labels, size)
            if done < n_ready:  # The frontier is full.
                nodes, labels, ready = _doubled(nodes), _doubled(labels), _doubled(ready)


@compiled
def _settle(
    starts: Array,
    targets: Array,
    lengths: Array,
    distances: Array,
    ready: Array,
    first: np.uint64,
    n_ready: np.uint64,
    nodes: Array,
    labels: Array,
    size: np.uint64,
) -> tuple[np.uint64, np.uint64]:
    """Relax the edges of the ready nodes until the frontier is full. Returns how far it got, and the new size."""
    last = n_ready - ONE
    for position in range(first, n_ready):
        prefetch(starts, np.uint64(ready[min(position + np.uint64(24), last)]))
        soon = np.uint64(starts[ready[min(position + np.uint64(8), last)]])
        for ahead in (soon, soon + np.uint64(15)):
            prefetch(targets, ahead)
            prefetch(lengths, ahead)
        node = ready[position]
        begin, end, here = np.uint64(starts[node]), np.uint64(starts[node + ONE]), distances[node]
        if size + end - begin > np.uint64(len(nodes)):
            return np.uint64(position), size
        for edge in range(begin, end):
            target, offered = targets[edge], here + lengths[edge]
            known = distances[target]
            distances[target] = min(offered, known)
            nodes[size], labels[size] = target, offered  # Always written, and kept only if it is an improvement.
            size += np.uint64(offered < known)
    return n_ready, size


@compiled
def _lower_quartile(labels: Array, size: int, sample: Array) -> np.float32:
    """About the lower quartile of the first `size` labels, from an evenly spaced sample that is sorted by insertion."""
    count = min(len(sample), size)
    for taken in range(count):
        label, place = labels[taken * size // count], taken
        while place and sample[place - 1] > label:
            sample[place] = sample[place - 1]
            place -= 1
        sample[place] = label
    return sample[count // 4]


@compiled
def _doubled(array: Array) -> Array:
    larger = np.empty(2 * len(array) + 256, array.dtype)
    for position in range(len(array)):
        larger[position] = array[position]
    return larger


@compiled
def _merge_edges(n: int, rows: Array, columns: Array, values: Array) -> tuple[Array, Array, Array]:
    starts = np.zeros(n + 1, np.int64)
    for row in rows:
        starts[row + 1] += 1
    for row in range(n):
        starts[row + 1] += starts[row]
    counts = np.zeros(n, np.int64)
    out_columns, out_values = np.empty_like(columns), np.empty_like(values)
    for edge in range(len(rows)):  # Rows are short, and their edges come nearly sorted: insert each in its place.
        row, column = rows[edge], columns[edge]
        begin = starts[row]
        place = end = begin + counts[row]
        while place > begin and out_columns[place - 1] > column:
            place -= 1
        if place > begin and out_columns[place - 1] == column:
            out_values[place - 1] = min(out_values[place - 1], values[edge])
            continue
        for later in range(end, place, -1):
            out_columns[later], out_values[later] = out_columns[later - 1], out_values[later - 1]
        out_columns[place], out_values[place] = column, values[edge]
        counts[row] += 1
    size = 0
    for row in range(n):
        for entry in range(starts[row], starts[row] + counts[row]):
            out_columns[size], out_values[size] = out_columns[entry], out_values[entry]
            size += 1
    return counts, out_columns[:size], out_values[:size]
