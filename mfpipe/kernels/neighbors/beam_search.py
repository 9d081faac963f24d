"""Best-first search through a graph of near rows, with distances estimated from their codes.

A query's *beam* is the nearest rows that it has met. In each *wave* it follows the links of the nearest few that are
within its reach and not yet followed, and it ends when there are none. The reach is a multiple of a near row's
distance, so a query with many rows at about the same distance searches further (Al-Jazzazi and others, 2025).

The graph may be shown one *window* of rows at a time. A wave then waits for every window that it needs, so the answer
does not depend on the windows.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from mfpipe.arrays import Array
from mfpipe.kernels.jit import array_data, call_llvm, compiled, inlined, prefetch
from mfpipe.kernels.neighbors.entries import EMPTY, empty_lists, entry_of, id_in, offer, square_in
from mfpipe.kernels.neighbors.quantizer import GROUP, Queries
from mfpipe.kernels.neighbors.simd_dot import MULTIPLIES_BYTES

N_LINKS = 32  # Of each row: two cache lines.
WAVE_ROWS = 8  # Following several rows at once gives the prefetches time to arrive.
MOST_PENDING = WAVE_ROWS * N_LINKS
PREFETCH_AHEAD = 12  # Rows.
DOUBT = 2  # Steps of a code, times a distance: 2.4 standard errors of the gap between two estimated squares.


class Effort(NamedTuple):
    """A query follows its nearest `depth` rows, and up to `width` that are within `reach` times the last one's squared
    distance. It gives back `n_kept` rows."""

    depth: int
    reach: float
    width: int
    n_kept: int


class Window(NamedTuple):
    """The codes and links of the consecutive rows from `first`."""

    first: int
    digits: Array
    terms: Array
    links: Array


class Beams:
    """The state of some queries' searches. `own` is the id that each must not find, or -1.

    `seeds` is (n, few). A query starts from the rows in it, and from the links of any that it gives as ~id.
    """

    def __init__(self, queries: Queries, own: Array, seeds: Array, effort: Effort) -> None:
        self._queries, self._own, self._effort = queries, own.astype(np.int32), effort
        self._entries = empty_lists(len(own), max(effort.width, effort.n_kept))
        self._pending = np.empty((len(own), MOST_PENDING), np.int32)
        self._pending[:, : seeds.shape[1]] = seeds
        self._n_pending = np.full(len(own), seeds.shape[1])
        # Nearly all searches end in half as many. The rest would each cost a sweep of the windows.
        self._waves_left = np.full(len(own), 8 + 2 * effort.width // WAVE_ROWS)

    @staticmethod
    def bytes_per_query(effort: Effort) -> int:
        return 4 * MOST_PENDING + 8 * effort.width + 24 * effort.n_kept

    @property
    def have_ended(self) -> bool:
        return not self._n_pending.any()

    def advance(self, window: Window) -> None:
        """Take every search as far as it can go in this window."""
        state = self._entries, self._pending, self._n_pending, self._waves_left
        _advance(*window, *self._queries, self._own, *self._effort, *state)

    def lists(self) -> Array:
        """(n, n_kept) entries, with estimated squared distances."""
        kept = self._entries[:, : self._effort.n_kept]
        return np.where(kept == EMPTY, EMPTY, kept & ~1)  # Without the marks.


@compiled
def contenders(lists: Array, steps: Array, k: int) -> Array:
    """The ids in some beams that may be among their k nearest, given the step of each query's code. Others are -1."""
    ids = np.full(lists.shape, -1, np.int32)
    for query in range(len(lists)):
        square = square_in(lists[query, k - 1])
        for rank, entry in enumerate(lists[query]):
            if entry != EMPTY and not square_in(entry) > square + DOUBT * steps[query] * np.sqrt(square):
                ids[query, rank] = id_in(entry)
    return ids


@compiled
def _advance(
    first: int,
    digits: Array,
    terms: Array,
    links: Array,
    values: Array,
    query_terms: Array,
    own: Array,
    depth: int,
    reach: float,
    width: int,
    n_kept: int,
    entries: Array,
    pending: Array,
    n_pending: Array,
    waves_left: Array,
) -> None:
    """A query's `pending` work is rows to score, and as ~id, rows whose links to follow."""
    n_rows = np.uint64(len(digits))
    # The latest row met at each slot. A row that is forgotten is scored again, which changes nothing.
    met = np.empty(1 << int(np.log2(4 * N_LINKS * width)), np.int32)
    slots = np.uint64(len(met) - 1)
    found, here = np.empty(2 * MOST_PENDING, np.int32), np.zeros(2 * MOST_PENDING, np.uint32)
    scored = np.empty(2 * MOST_PENDING, np.int64)
    for query in range(len(own)):
        if not n_pending[query]:
            continue
        work, beam, count = pending[query], entries[query], n_pending[query]
        met[:] = -1
        while count:
            # Follow the links that are in this window.
            n_found = n_left = n_here = np.uint64(0)
            for item in work[:count]:
                if item >= 0:
                    found[n_found], n_found = item, n_found + np.uint64(1)
                elif np.uint64(~item - first) >= n_rows:
                    work[n_left], n_left = item, n_left + np.uint64(1)
                else:
                    for rank in range(N_LINKS):
                        other = links[np.uint64(~item - first), rank]
                        slot = np.uint64(other) & slots
                        found[n_found], n_found = other, n_found + np.uint64((met[slot] != other) & (other >= 0))
                        met[slot] = other
            # Score the rows that are in this window.
            for at in range(n_found):
                is_here = np.uint64(np.uint64(found[at] - first) < n_rows)
                here[n_here], n_here = found[at] - first, n_here + is_here
                work[n_left], n_left = found[at], n_left + np.uint64(1) - is_here
            _score(first, digits, terms, here, np.int64(n_here), values[query], query_terms[query], scored)
            # Offer those that may yet be followed or kept.
            bar, n_offered = max(_last_in_reach(beam, depth, reach, width), beam[n_kept - 1]), np.uint64(0)
            for at in range(n_here):
                scored[n_offered] = entry = scored[at]
                n_offered += np.uint64((entry < bar) & (id_in(entry) != own[query]))
            for at in range(n_offered):
                offer(beam, 0, len(beam), scored[at])
            count = np.int64(n_left)
            if count or not waves_left[query]:
                break
            # Start the next wave.
            waves_left[query] -= 1
            last = _last_in_reach(beam, depth, reach, width)
            for rank in range(width):
                if count == WAVE_ROWS or beam[rank] > last:
                    break
                if not beam[rank] & 1:
                    row = id_in(beam[rank])
                    beam[rank], work[count], count = beam[rank] | 1, ~row, count + 1
                    prefetch(links, (row - first) * N_LINKS)
                    prefetch(links, (row - first + 1) * N_LINKS - 1)
        n_pending[query] = count


@inlined
def _last_in_reach(beam: Array, depth: int, reach: float, width: int) -> int:
    """No greater entry is followed. It only ever falls."""
    near = beam[depth - 1]
    return min(max(near, entry_of(reach * square_in(near), 0)), beam[width - 1]) | 1


@compiled
def _score(
    first: int, digits: Array, terms: Array, rows: Array, count: int, query: Array, own_terms: Array, entries: Array
) -> None:
    """Write the `entries` of the first `count` of some rows of a window."""
    n_bytes, plane_bytes, total = digits.shape[1], len(query) // 2, np.int32(0)
    for column in range(len(query)):
        total += query[column]
    middle_product = total * (7.5 if n_bytes == plane_bytes else 127.5)
    for at in range(min(count, PREFETCH_AHEAD)):
        _prefetch_code(digits, terms, rows[at])
    for at in range(count):
        _prefetch_code(digits, terms, rows[np.uint64(at + PREFETCH_AHEAD)])
        row = rows[at]
        product = np.int64(_digit_product(digits, row * n_bytes, query, plane_bytes))
        if n_bytes > plane_bytes:
            product = 16 * product + _digit_product(digits, row * n_bytes + plane_bytes, query, plane_bytes)
        scaled = np.float32(2 * (product - middle_product)) * own_terms[0] * terms[row, 0]
        entries[at] = entry_of(max(own_terms[1] + terms[row, 1] - scaled, np.float32(0)), first + row)


@inlined
def _prefetch_code(digits: Array, terms: Array, row: int) -> None:
    for offset in range(0, digits.shape[1], 64):
        prefetch(digits, row * digits.shape[1] + offset)
    prefetch(terms, 2 * row)


def _digit_product_of(typing_context: Any, digits: Any, start: Any, query: Any, n_bytes: Any) -> Any:
    """The inner product of an int8 query with one plane of digits, which is `n_bytes` of `digits` from `start`."""
    octets, shorts = ir.VectorType(ir.IntType(8), GROUP // 2), ir.VectorType(ir.IntType(16), GROUP // 2)
    words = ir.VectorType(ir.IntType(32), GROUP // 8 if MULTIPLIES_BYTES else GROUP // 2)

    def products(builder: Any, unsigned: list[Any], signed: list[Any]) -> Any:
        """Words that sum to the product of 64 digits with 64 bytes. Every variant gives the same integer."""
        pairs = zip(unsigned, signed, strict=True)
        if not MULTIPLIES_BYTES:
            widened = (builder.mul(builder.zext(a, shorts), builder.sext(b, shorts)) for a, b in pairs)
            return builder.sext(builder.add(*widened), words)
        sums = ir.VectorType(ir.IntType(16), GROUP // 4)
        both = builder.add(*(call_llvm(builder, "x86.avx2.pmadd.ub.sw", sums, *pair) for pair in pairs))
        return call_llvm(builder, "x86.avx2.pmadd.wd", words, both, sums([1] * sums.count))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        digits, query = (array_data(context, builder, signature, arguments, at) for at in (0, 2))
        (_, start, _, n_bytes), index = arguments, arguments[1].type

        def load(data: Any, position: Any) -> Any:
            return builder.load(builder.bitcast(builder.gep(data, [position]), octets.as_pointer()), align=1)

        total = cgutils.alloca_once_value(builder, words(None))
        with cgutils.for_range_slice(builder, index(0), n_bytes, index(octets.count)) as (offset, _):
            packed, column = load(digits, builder.add(start, offset)), builder.mul(offset, index(2))
            low, high = (
                builder.and_(packed, octets([15] * octets.count)),
                builder.lshr(packed, octets([4] * octets.count)),
            )
            values = [load(query, builder.add(column, index(shift))) for shift in (0, octets.count)]
            builder.store(builder.add(builder.load(total), products(builder, [low, high], values)), total)
        return call_llvm(builder, f"vector.reduce.add.v{words.count}i32", words.element, builder.load(total))

    return numba.int32(digits, numba.int64, query, numba.int64), generate


_digit_product: Any = intrinsic(_digit_product_of)
