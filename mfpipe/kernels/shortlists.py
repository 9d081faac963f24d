"""The pairs that are worth a closer look, found in float32. Any pair that its rounding leaves in doubt is kept."""

import numpy as np

from mfpipe.arrays import Array, Rows, buffers
from mfpipe.kernels.jit import vectorised
from mfpipe.kernels.tile import ROWS, STRIP, lowest_bit, signs

FARTHEST = 1e18  # Stands for infinity, and has a square in float32.
SPARSE_STRIP = 128


def within_reach(queries: Rows, which: Array, reach: Array, base: Rows) -> tuple[Array, Array]:
    """The pairs of a query among `which` and a base row no farther apart than that query's `reach`."""
    if isinstance(base, np.ndarray):
        return _dense_within(queries, which, reach, base)
    return _sparse_within(buffers(queries), which, reach, buffers(base), base.shape[1])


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

    Some of the cell must be within the query's `reach`, and the wall between it and the query's own within `depth`.
    """
    cells, askers = np.empty(len(which) * len(radii), np.int16), np.empty(len(which) * len(radii), np.int32)
    near, between = np.empty(len(radii), np.int64), np.empty(len(radii))
    allowed, deep = np.empty(len(which)), np.empty(len(which))
    count = start = 0
    while start < len(which):
        home, stop, extent = homes[which[start]], start, 0.0
        while stop < len(which) and homes[which[stop]] == home:
            query = which[stop]
            allowed[stop], deep[stop] = to_home[query] ** 2, min(depth[query], FARTHEST)
            extent, stop = max(extent, to_home[query] + reach[query]), stop + 1
        n_near = 0
        for cell in range(len(radii)):
            near[n_near], between[n_near] = first + cell, _distance(centroids[first + cell], centroids[home])
            n_near += between[n_near] - radii[cell] <= (1 + 1e-9) * extent
        strips = _pack(centroids, near[:n_near], centroids[home], between)
        found = _close(queries, which[start:stop], centroids[home], allowed[start:], deep[start:], strips, n_near)
        for pair in range(len(found[0])):
            query, cell = found[0][pair], near[found[1][pair]] - first
            cells[count], askers[count] = cell, query
            count += _distance(queries[query], centroids[first + cell]) <= (1 + 1e-9) * (radii[cell] + reach[query])
        start = stop
    return cells[:count].copy(), askers[:count].copy()


@vectorised
def _distance(a: Array, b: Array) -> float:
    total = 0.0
    for column in range(len(a)):
        total += (np.float64(a[column]) - b[column]) ** 2
    return np.sqrt(total)


@vectorised
def _dense_within(queries: Array, which: Array, reach: Array, base: Array) -> tuple[Array, Array]:
    origin, allowed, zeros = base[len(base) // 2], np.empty(len(which)), np.zeros(max(len(which), len(base)))
    for at in range(len(which)):
        allowed[at] = min(reach[which[at]], FARTHEST) ** 2
    return _close(queries, which, origin, allowed, zeros, _pack(base, np.arange(len(base)), origin, zeros), len(base))


@vectorised
def _lift(row: Array, origin: Array, lifted: Array, allowed: float) -> float:
    """Write the row, from the origin, and return half of what is `allowed` beyond its squared length."""
    square, doubt = np.float32(0), (len(row) + 16) * 1.2e-7  # That bounds the rounding of an inner product.
    for column in range(len(row)):
        lifted[column] = value = np.float32(row[column] - origin[column])
        square += value * value
    return ((1 + doubt) * allowed - (1 - doubt) * float(square) + 1e-36) / 2


@vectorised
def _pack(rows: Array, which: Array, origin: Array, factors: Array) -> Array:
    """Strips of rows, with three more columns that turn the test in `_close` into the sign of an inner product."""
    width = rows.shape[1]
    space = np.zeros(((len(which) + STRIP - 1) // STRIP * (width + 3) + 1) * STRIP, np.float32)
    skip = -(np.int64(space.ctypes.data) // 4) % 16  # To the start of a cache line.
    strips, lifted = (
        space[skip : skip + len(space) - STRIP].reshape(-1, width + 3, STRIP),
        np.ones(width + 3, np.float32),
    )
    for at in range(len(which)):
        lifted[width + 1], lifted[width + 2] = _lift(rows[which[at]], origin, lifted, 0.0), factors[at]
        strip, lane = strips[at // STRIP], np.uint64(at % STRIP)
        for column in range(width + 3):
            strip[column, lane] = lifted[column]
    return strips


@vectorised
def _close(
    queries: Array, which: Array, origin: Array, allowed: Array, factors: Array, strips: Array, n: int
) -> tuple[Array, Array]:
    """The pairs whose squared distance is at most what the query is `allowed`, plus twice their factors' product."""
    width, count = queries.shape[1], 0
    i, j = np.empty(len(which) * n, np.int64), np.empty(len(which) * n, np.int64)
    left, masks = np.ones((ROWS, width + 3), np.float32), np.empty(ROWS, np.uint32)
    for first in range(0, len(which), ROWS):
        n_rows = min(ROWS, len(which) - first)
        for row in range(n_rows):
            left[row, width] = _lift(queries[which[first + row]], origin, left[row], allowed[first + row])
            left[row, width + 2] = (1 + 1e-4) * factors[first + row]
        for strip in range(len(strips)):
            if signs(left, strips, strip, masks):
                for row in range(n_rows):
                    mask = np.int64(masks[row]) & ((1 << min(STRIP, n - strip * STRIP)) - 1)
                    while mask:
                        i[count], j[count] = which[first + row], strip * STRIP + lowest_bit(mask)
                        count, mask = count + 1, mask & (mask - 1)
    return i[:count], j[:count]


@vectorised
def _sparse_within(
    queries: tuple[Array, ...], which: Array, reach: Array, base: tuple[Array, ...], n_columns: int
) -> tuple[Array, Array]:
    """A strip of base rows is made dense in the columns that it uses. Each entry of a query then adds a whole line."""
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
