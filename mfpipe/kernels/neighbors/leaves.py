"""First neighbour lists, from all the pairs within small, overlapping groups of rows (PiPNN: Rubel and others, 2026).

Each row joins the *buckets* of its nearest few *leaders*, which are rows drawn at random. A large bucket is cut into
overlapping *leaves* in the same way. Leaders are judged by angle, seen from the mean of the rows. By distance, those
near the mean would take nearly every row.
"""

import numpy as np

from mfpipe.arrays import Array, offsets, tiles
from mfpipe.kernels.jit import compiled, vectorised
from mfpipe.kernels.neighbors.entries import empty_lists, entry_of, offer
from mfpipe.kernels.neighbors.lifting import QUERY, lift, pack, packed_words
from mfpipe.kernels.neighbors.quantizer import decode
from mfpipe.kernels.neighbors.simd_dot import KEPT, LANES, NO_RANK, ROWS, STRIP, keep_least, write_ranks

LEAF_ROWS = 384  # On average. Smaller leaves cost more to choose and to pack than their pairs save.
LEAVES_PER_ROW = 2  # In each of its buckets.
LARGEST_LEAF = 1024  # A larger one is cut into runs, so that no clump costs quadratic time.
BATCH = ROWS * LANES  # Rows that are lifted together. They fill three strips.
POSITION_BITS = 12  # Of a rank. They leave a squared distance 11 bits of precision.
MOST_LEADERS = 2**POSITION_BITS  # Every row meets every leader. With more rows, the buckets grow.


def nearest_leaders(rows: Array, leaders: Array, count: int, centre: Array | None = None) -> Array:
    """(n, count): for float32 rows, the positions of the leaders at the smallest angles, seen from the `centre`."""
    centre = np.zeros(rows.shape[1], np.float32) if centre is None else centre
    directions = _directions(leaders, centre), _directions(rows, centre)
    ranks = _least_ranks(*directions, np.zeros_like(centre), np.bool_(False))
    return ranks[:, : min(count, len(leaders))] & (MOST_LEADERS - 1)


def search_bucket(digits: Array, steps: Array, width: int, rng: np.random.Generator) -> Array:
    """For the codes of a bucket's rows, (n, KEPT) entries for the nearest that each meets, by position."""
    n = len(digits)
    members, sizes = np.arange(n), np.array([n])
    if n > LARGEST_LEAF:
        drawn = rng.choice(n, max(LEAVES_PER_ROW * n // LEAF_ROWS, 256), replace=False)
        sample = decode(digits, steps, drawn, width)
        leaders, centre = sample[: LEAVES_PER_ROW * n // LEAF_ROWS], sample.mean(axis=0)
        parts = (decode(digits, steps, members[tile], width) for tile in tiles(n, max(2**17 // width, len(leaders))))
        leaves = np.concatenate([nearest_leaders(part, leaders, LEAVES_PER_ROW, centre) for part in parts]).ravel()
        members, sizes = np.argsort(leaves.astype(np.uint16), kind="stable") // LEAVES_PER_ROW, np.bincount(leaves)
    lists = empty_lists(n, KEPT)
    _search_leaves(digits, steps, width, members, offsets(sizes), lists)
    return lists


@vectorised
def _directions(rows: Array, centre: Array) -> Array:
    directions = np.empty(rows.shape, np.float32)
    for row in range(len(rows)):
        square = np.float32(1e-30)
        for column in range(rows.shape[1]):
            square += (rows[row, column] - centre[column]) * (rows[row, column] - centre[column])
        inverse = np.float32(1) / np.sqrt(square)
        for column in range(rows.shape[1]):
            directions[row, column] = (rows[row, column] - centre[column]) * inverse
    return directions


@vectorised
def _search_leaves(digits: Array, steps: Array, width: int, members: Array, bounds: Array, lists: Array) -> None:
    origin = np.empty(width, np.float32)
    for leaf in range(len(bounds) - 1):
        size = bounds[leaf + 1] - bounds[leaf]
        n_runs = (size + LARGEST_LEAF - 1) // LARGEST_LEAF
        for run in range(n_runs):
            which = members[bounds[leaf] + size * run // n_runs : bounds[leaf] + size * (run + 1) // n_runs]
            rows = decode(digits, steps, which, width)
            origin[:] = 0  # Amid the rows, so that little is lost to rounding.
            for sixteenth in range(16):
                for column in range(width):
                    origin[column] += rows[len(rows) * sixteenth // 16, column] / np.float32(16)
            ranks = _least_ranks(rows, rows, origin, np.bool_(True))
            halves = ranks.view(np.float32)
            for rank in range(min(KEPT, len(which) - 1)):
                for at, owner in enumerate(which):
                    other = which[np.uint64(ranks[at, rank] & (MOST_LEADERS - 1))]
                    offer(lists, owner * KEPT, KEPT, entry_of(2 * halves[at, rank], other))


@vectorised
def _least_ranks(offered: Array, owners: Array, origin: Array, mutual: bool) -> Array:
    """(owners, KEPT) int32 *ranks* of the nearest rows among those offered.

    A rank is the float32 bits of half a squared distance, with the offered row's position in the lowest.
    If the rows are `mutual`, the two sets are the same. No row then ranks itself, and each pair is multiplied once.
    """
    n, n_packed, zeros = len(owners), packed_words(owners.shape[1]), np.zeros(max(len(owners), BATCH))
    strips, positions = pack(owners, np.arange(n), origin, zeros, n_packed), np.arange(len(offered))
    least = np.full((2 * len(strips) + BATCH // LANES, KEPT, LANES), NO_RANK, np.int32)
    lifted = np.zeros((BATCH, strips.shape[1]), np.float32)
    ranks, turned = np.empty((BATCH, STRIP), np.int32), np.empty((STRIP, BATCH), np.int32)
    for start in range(0, len(offered), BATCH):
        batch = positions[start : start + BATCH]
        lift(offered, batch, origin, zeros, zeros, np.int64(QUERY), n_packed, lifted)
        if n_packed:  # An estimate is wanted, so leave out the allowance for rounding.
            lifted[:, n_packed + 1 : n_packed + 3] = 0
        for strip in range(start // STRIP if mutual else 0, len(strips)):
            for first in range(0, len(batch), ROWS):
                write_ranks(lifted, first, strips, strip, n_packed, POSITION_BITS, ranks)
            for lane in range(0, STRIP, LANES):
                owner = strip * STRIP + lane
                keep_least(ranks, len(batch), lane, start, owner if mutual else -LANES, least, owner // LANES)
            if mutual and strip * STRIP >= start + BATCH:  # These pairs will not come again the other way round.
                for lane in range(STRIP):
                    for row in range(BATCH):
                        turned[lane, row] = ranks[row, lane]
                n_used = min(STRIP, n - strip * STRIP)
                for row in range(0, BATCH, LANES):
                    keep_least(turned, n_used, row, strip * STRIP, -LANES, least, (start + row) // LANES)
    by_owner = np.empty((n, KEPT), np.int32)
    for owner in range(n):
        for rank in range(KEPT):
            by_owner[owner, rank] = least[owner // LANES, rank, owner % LANES]
    return by_owner


@compiled
def choose_links(ids: Array, reverse: Array, n_forward: int) -> Array:
    """The links of each row: its `n_forward` nearest, then the nearest that list it, then more of its own.

    `reverse` holds the rows that list it, and is as long as the links. Any places that are left hold -1.
    """
    links = np.full(reverse.shape, -1, np.int32)
    for row in range(len(ids)):
        count = 0
        for part in (ids[row, :n_forward], reverse[row], ids[row, n_forward:]):
            for other in part:
                is_known = other < 0
                for rank in range(count):
                    is_known |= links[row, rank] == other
                if not is_known and count < links.shape[1]:
                    links[row, count], count = other, count + 1
    return links
