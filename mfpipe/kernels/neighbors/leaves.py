"""First neighbour lists, from all the pairs within small, overlapping groups of rows (PiPNN: Rubel and others, 2026).

Each row joins the *buckets* of its nearest few *leaders*, which are rows drawn at random. A large bucket is cut into
overlapping *leaves* in the same way. Leaders are judged by angle, seen from the mean of the rows. By distance, those
near the mean would take nearly every row.

Lists are (n, length) arrays of int32 `ids` and float32 `squares`, nearest first. Short ones end in -1 and infinity.
"""

import numpy as np

from mfpipe.arrays import Array, offsets, tiles
from mfpipe.kernels.jit import compiled, inlined, vectorised
from mfpipe.kernels.neighbors.lifting import BATCH, QUERY, lift, pack, packed_words
from mfpipe.kernels.neighbors.quantizer import decode
from mfpipe.kernels.neighbors.simd_dot import ROWS, STRIP, lowest_bit, products_over

LEAF_ROWS = 384  # On average. Smaller leaves cost more to choose and to pack than their pairs save.
LEAVES_PER_ROW = 2  # In each of its buckets.
LARGEST_LEAF = 1024  # A larger one is cut into runs, so that no clump costs quadratic time.


def empty_lists(n: int, length: int) -> tuple[Array, Array]:
    return np.full((n, length), -1, np.int32), np.full((n, length), np.inf, np.float32)


def nearest_leaders(rows: Array, leaders: Array, count: int, centre: Array | None = None) -> Array:
    """(n, count): for float32 rows, the positions of the leaders at the smallest angles, seen from the `centre`."""
    centre = np.zeros(rows.shape[1], np.float32) if centre is None else centre
    ids, squares = empty_lists(len(rows), min(count, len(leaders)))
    directions = _directions(rows, centre), _directions(leaders, centre)
    _compare(*directions, np.zeros_like(centre), np.arange(len(rows)), np.bool_(False), ids, squares)
    return ids


def search_bucket(
    digits: Array, steps: Array, width: int, length: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """For the codes of a bucket's rows, lists of the nearest that each meets in its leaves, by position."""
    n = len(digits)
    members, sizes = np.arange(n), np.array([n])
    if n > LARGEST_LEAF:
        drawn = rng.choice(n, max(LEAVES_PER_ROW * n // LEAF_ROWS, 256), replace=False)
        sample = decode(digits, steps, drawn, width)
        leaders, centre = sample[: LEAVES_PER_ROW * n // LEAF_ROWS], sample.mean(axis=0)
        parts = (decode(digits, steps, members[tile], width) for tile in tiles(n, max(2**17 // width, len(leaders))))
        leaves = np.concatenate([nearest_leaders(part, leaders, LEAVES_PER_ROW, centre) for part in parts]).ravel()
        members, sizes = np.argsort(leaves.astype(np.uint16), kind="stable") // LEAVES_PER_ROW, np.bincount(leaves)
    ids, squares = empty_lists(n, length)
    _search_leaves(digits, steps, width, members, offsets(sizes), ids, squares)
    return ids, squares


@compiled
def merge_lists(owners: Array, offered_ids: Array, offered_squares: Array, ids: Array, squares: Array) -> None:
    """Offer each of some lists to the list of its owner."""
    for at, owner in enumerate(owners):
        for rank in range(offered_ids.shape[1]):
            if not offered_squares[at, rank] < squares[owner, -1]:
                break
            _insert(ids, squares, owner, offered_ids[at, rank], offered_squares[at, rank])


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
def _search_leaves(
    digits: Array, steps: Array, width: int, members: Array, bounds: Array, ids: Array, squares: Array
) -> None:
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
            _compare(rows, rows, origin, which, np.bool_(True), ids, squares)


@vectorised
def _compare(
    queries: Array, base: Array, origin: Array, owners: Array, mutual: bool, ids: Array, squares: Array
) -> None:
    """Offer the position of every base row to the list of every query, which is `owners[query]`.

    If they are `mutual`, the base rows are the queries and go by their owners, and each pair is multiplied only once.
    The product of two lifted rows is minus half their squared distance.
    """
    n, n_packed, zeros = len(base), packed_words(base.shape[1]), np.zeros(max(len(base), BATCH))
    strips, positions = pack(base, np.arange(n), origin, zeros, n_packed), np.arange(len(queries))
    lifted, masks = np.zeros((BATCH, strips.shape[1]), np.float32), np.empty(ROWS, np.uint32)
    products = np.empty((ROWS, STRIP), np.float32)
    # The product that a query's list would still take. A lane's floor is the same for a base row's own list.
    floors = np.full(len(queries) + max(BATCH, STRIP), np.inf, np.float32)
    for query, owner in enumerate(owners):
        floors[query] = squares[owner, -1] / -2
    lane_floors = floors if mutual else np.full(n + STRIP, np.inf, np.float32)
    for start in range(0, len(queries), BATCH):
        batch, row_floors = positions[start : start + BATCH], floors[start:]
        lift(queries, batch, origin, zeros, zeros, np.int64(QUERY), n_packed, lifted)
        if n_packed:  # An estimate is wanted, so leave out the allowance for rounding.
            lifted[:, n_packed + 1 : n_packed + 3] = 0
        for strip in range(start // STRIP if mutual else 0, len(strips)):
            in_use = (1 << min(STRIP, n - strip * STRIP)) - 1
            for first in range(0, len(batch), ROWS):
                if not products_over(lifted, first, strips, strip, n_packed, masks, row_floors, lane_floors, products):
                    continue
                for row in range(min(ROWS, len(batch) - first)):
                    query, mask = start + first + row, np.int64(masks[row]) & in_use
                    while mask:
                        lane, mask = lowest_bit(mask), mask & (mask - 1)
                        other, product = strip * STRIP + lane, products[row, lane]
                        if mutual and other <= query:
                            continue
                        if product > floors[query]:
                            _insert(ids, squares, owners[query], owners[other] if mutual else other, -2 * product)
                            floors[query] = squares[owners[query], -1] / -2
                        if product > lane_floors[other]:
                            _insert(ids, squares, owners[other], owners[query], -2 * product)
                            floors[other] = squares[owners[other], -1] / -2


@inlined
def _insert(ids: Array, squares: Array, owner: int, new: int, square: float) -> None:
    """Put a row in its place in a list, unless it is there already. It must be nearer than the last."""
    row, one, is_known = np.uint64(owner), np.uint64(1), False
    for rank in range(ids.shape[1]):
        is_known |= ids[row, rank] == new
    if not is_known:
        place = np.uint64(ids.shape[1] - 1)
        while place and squares[row, place - one] > square:
            ids[row, place], squares[row, place] = ids[row, place - one], squares[row, place - one]
            place -= one
        ids[row, place], squares[row, place] = new, square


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
