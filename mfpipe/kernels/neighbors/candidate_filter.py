"""Candidate pairs for exact distances, found in float32 or bytes. Any pair that rounding leaves in doubt is kept."""

import numpy as np

from mfpipe.arrays import Array, Rows, buffers
from mfpipe.kernels.jit import vectorised
from mfpipe.kernels.neighbors.lifting import BATCH, FARTHEST, QUERY, lift, pack, packed_words
from mfpipe.kernels.neighbors.simd_dot import ROWS, STRIP, lowest_bit, signs

SPARSE_STRIP = 4 * STRIP  # The sparse base rows that are made dense together.


def within_reach(queries: Rows, which: Array, reach: Array, base: Rows) -> tuple[Array, Array]:
    """Positions (i, j) of each query among `which` and base row no farther apart than `reach[i]`.

    A few pairs that are slightly farther may be included.
    """
    which = which.astype(np.int64, copy=False)
    if isinstance(base, np.ndarray):
        return _dense_within(queries, which, reach, base)
    return _sparse_within(buffers(queries), which, reach, buffers(base), base.shape[1])


@vectorised
def nearest_row(queries: Array, base: Array) -> Array:
    """For each query, the position of the nearest base row. It is quickest if the likeliest come first."""
    best, reach, start, stop = np.zeros(len(queries), np.int64), np.full(len(queries), np.inf), 0, 3
    which = np.arange(len(queries))
    while start < len(base):
        i, j = _dense_within(queries, which, reach, base[start:stop])
        for pair in range(len(i)):
            distance = _distance(queries, i[pair], base, start + j[pair])
            if distance < reach[i[pair]]:
                best[i[pair]], reach[i[pair]] = start + j[pair], distance
        start, stop = stop, 6 * stop  # The batches grow, since each is filtered by the best distance so far.
    return best


@vectorised
def cells_to_probe(
    queries: Array,
    which: Array,
    homes: Array,
    to_home: Array,
    reach: Array,
    depth: Array,
    centroids: Array,
    first: int,
    radii: Array,
) -> tuple[Array, Array]:
    """The pairs of a cell, counted from `first`, and a query among `which` that should search it.

    The cell's ball must come within the query's `reach`. The wall between the cell and the query's own, which is the
    hyperplane midway between their centroids, must lie within its `depth`.

    `homes`, `to_home`, `reach` and `depth` have an entry for each query. `homes` is its own cell, and `to_home` its
    distance to that centroid. `radii` has an entry for each cell from `first` on.
    """
    cells, askers = np.empty(len(which) * len(radii), np.int16), np.empty(len(which) * len(radii), np.int32)
    near, between = np.empty(len(radii), np.int64), np.empty(len(radii))
    allowed, deep = np.empty(len(which)), np.empty(len(which))
    count = start = 0
    while start < len(which):
        # Take a run of queries with one home cell. They reach no farther than `extent` from its centroid.
        home, stop, extent = homes[which[start]], start, 0.0
        while stop < len(which) and homes[which[stop]] == home:
            query = which[stop]
            allowed[stop], deep[stop] = to_home[query] ** 2, min(depth[query], FARTHEST)
            extent, stop = max(extent, to_home[query] + reach[query]), stop + 1
        n_near = np.int64(0)  # A plain 0 would have `_close` compiled once more.
        for cell in range(len(radii)):
            near[n_near], between[n_near] = first + cell, _distance(centroids, first + cell, centroids, home)
            n_near += between[n_near] - radii[cell] <= (1 + 1e-9) * extent
        # Filter the cells in that range by the distance to the wall, and then by the distance to their ball.
        origin = centroids[home]
        strips = pack(centroids, near[:n_near], origin, between, np.int64(0))
        found = _close(queries, which[start:stop], origin, allowed[start:], deep[start:], strips, n_near, np.int64(0))
        for pair in range(len(found[0])):
            query, cell = found[0][pair], near[found[1][pair]] - first
            cells[count], askers[count], limit = cell, query, (1 + 1e-9) * (radii[cell] + reach[query])
            surely = to_home[query] ** 2 + 2 * depth[query] * between[found[1][pair]] <= limit**2
            count += surely or _distance(queries, query, centroids, first + cell) <= limit
        start = stop
    return cells[:count].copy(), askers[:count].copy()


@vectorised
def _distance(a: Array, i: int, b: Array, j: int) -> float:
    total = 0.0
    for column in range(a.shape[1]):
        total += (np.float64(a[i, column]) - b[j, column]) ** 2
    return np.sqrt(total)


@vectorised
def _dense_within(queries: Array, which: Array, reach: Array, base: Array) -> tuple[Array, Array]:
    (n, width), allowed, zeros = base.shape, np.empty(len(which)), np.zeros(max(len(which), len(base)))
    for at in range(len(which)):
        allowed[at] = min(reach[which[at]], FARTHEST) ** 2
    origin = np.zeros(width, base.dtype)  # Amid the base rows, so that little is lost to rounding.
    for sixteenth in range(16):
        for column in range(width):
            origin[column] += base[n * (2 * sixteenth + 1) // 32, column] / 16
    n_packed = packed_words(width)
    return _close(
        queries, which, origin, allowed, zeros, pack(base, np.arange(n), origin, zeros, n_packed), n, n_packed
    )


@vectorised
def _close(
    queries: Array, which: Array, origin: Array, allowed: Array, factors: Array, strips: Array, n: int, n_packed: int
) -> tuple[Array, Array]:
    """The pairs whose squared distance is at most what the query is `allowed`, plus twice their factors' product."""
    i, j, count = np.empty(len(which) * n, np.int64), np.empty(len(which) * n, np.int64), 0
    lifted, masks = np.zeros((BATCH, strips.shape[1]), np.float32), np.empty(ROWS, np.uint32)
    for start in range(0, len(which), BATCH):
        batch = which[start : start + BATCH]
        lift(queries, batch, origin, allowed[start:], factors[start:], np.int64(QUERY), n_packed, lifted)
        for strip in range(len(strips)):
            in_use = (1 << min(STRIP, n - strip * STRIP)) - 1
            for first in range(0, len(batch), ROWS):
                if signs(lifted, first, strips, strip, n_packed, masks):
                    for row in range(min(ROWS, len(batch) - first)):
                        mask = np.int64(masks[row]) & in_use
                        while mask:
                            i[count], j[count] = batch[first + row], strip * STRIP + lowest_bit(mask)
                            count, mask = count + 1, mask & (mask - 1)
    return i[:count], j[:count]


@vectorised
def _sparse_within(
    queries: tuple[Array, ...], which: Array, reach: Array, base: tuple[Array, ...], n_columns: int
) -> tuple[Array, Array]:
    """`within_reach` for the buffers of CSR matrices.

    A strip of base rows is made dense in the columns that it uses. Each entry of a query then updates its inner
    products with the whole strip at once.
    """
    (values, columns, starts), (base_values, base_columns, base_starts) = queries, base
    n, count, slots = len(base_starts) - 1, 0, np.zeros(n_columns, np.uint32)
    i, j = np.empty(len(which) * n, np.int64), np.empty(len(which) * n, np.int64)
    sums, halves = np.empty(SPARSE_STRIP, np.float32), np.empty(SPARSE_STRIP, np.float32)
    for first in range(0, n, SPARSE_STRIP):
        size, n_slots = min(SPARSE_STRIP, n - first), 1
        used = base_columns[base_starts[first] : base_starts[first + size]]
        for column in used:
            if not slots[column]:
                slots[column], n_slots = n_slots, n_slots + 1
        lines = np.zeros((n_slots, SPARSE_STRIP), np.float32)
        for row in range(size):
            square = 0.0
            for entry in range(base_starts[first + row], base_starts[first + row + 1]):
                lines[slots[base_columns[entry]], row] = base_values[entry]
                square += np.float64(base_values[entry]) ** 2
            halves[row] = square / 2
        for query in which:
            square, doubt = 0.0, np.float32((starts[query + 1] - starts[query] + 16) * 1.2e-7)
            for row in range(SPARSE_STRIP):
                sums[row] = (doubt - np.float32(1)) * halves[row]
            for entry in range(np.uint64(starts[query]), np.uint64(starts[query + 1])):
                value, slot = np.float32(values[entry]), slots[np.uint64(columns[entry])]
                square += np.float64(value) ** 2
                for row in range(SPARSE_STRIP):
                    sums[row] += value * lines[slot, row]
            least = ((1 - 2 * doubt) * square - (1 + 1e-6) * min(reach[query], FARTHEST) ** 2) / 2 - 1e-36
            for row in range(size):
                if sums[row] >= least:
                    i[count], j[count], count = query, first + row, count + 1
        for column in used:
            slots[column] = 0
    return i[:count], j[:count]
