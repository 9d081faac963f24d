"""Sorted lists of near rows, nearest first, whose length is a multiple of CHUNK.

An *entry* is an int64: a float32 squared distance, then the row's id, then a bit that a search may set as a mark.
Entries therefore sort by distance and then by id. A short list ends in EMPTY.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from mfpipe.arrays import Array
from mfpipe.kernels.jit import array_data, call_llvm, compiled, in_every_lane, inlined

EMPTY = np.iinfo(np.int64).max
ID_BITS = 0xFFFFFFFE
CHUNK = 8  # Entries that are compared at once.


def empty_lists(n: int, least_length: int) -> Array:
    return np.full((n, -(-least_length // CHUNK) * CHUNK), EMPTY)


def ids_in(entries: Array) -> Array:
    """int32 ids, with -1 for EMPTY."""
    return entries.astype(np.int32) >> 1 & np.where(entries == EMPTY, np.int32(-1), np.int32(2**31 - 1))


def with_ids(entries: Array, ids: Array) -> Array:
    """The same distances to other rows."""
    return np.where(entries == EMPTY, EMPTY, entries >> 32 << 32 | ids.astype(np.int64) << 1)


@inlined
def entry_of(square: float, row: int) -> int:
    return int(np.int64(np.float32(square).view(np.int32) & 0x7FFFFFFF) << 32 | np.int64(row) << 1)


@inlined
def square_in(entry: int) -> float:
    return float(np.int32(entry >> 32).view(np.float32))


@inlined
def id_in(entry: int) -> int:
    return (entry & ID_BITS) >> 1


@compiled
def merge_lists(owners: Array, offered: Array, lists: Array) -> None:
    """Offer each row of `offered` to the list of its owner."""
    for at, owner in enumerate(owners):
        for rank in range(offered.shape[1]):
            offer(lists, owner * lists.shape[1], lists.shape[1], offered[at, rank])


def _offer(typing_context: Any, lists: Any, start: Any, length: Any, entry: Any) -> Any:
    """Put an entry in its place among `length` of the flat `lists` from `start`, unless its row is there already.

    There is no branch on the entries, since the processor could not predict one.
    """
    word = ir.IntType(64)
    chunks = ir.VectorType(word, CHUNK)
    one_later = ir.VectorType(ir.IntType(32), CHUNK)(list(range(CHUNK - 1, 2 * CHUNK - 1)))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _, start, length, entry = arguments
        first = builder.gep(array_data(context, builder, signature, arguments, 0), [start])

        def chunk_at(offset: Any) -> Any:
            return builder.bitcast(builder.gep(first, [offset]), chunks.as_pointer())

        new, matches = in_every_lane(builder, chunks, entry), cgutils.alloca_once_value(builder, ir.IntType(CHUNK)(0))
        with cgutils.for_range_slice(builder, word(0), length, word(CHUNK)) as (offset, _):
            gaps = builder.and_(builder.xor(builder.load(chunk_at(offset), align=8), new), chunks([ID_BITS] * CHUNK))
            same = builder.bitcast(builder.icmp_signed("==", gaps, chunks(None)), ir.IntType(CHUNK))
            builder.store(builder.or_(builder.load(matches), same), matches)
        is_known = builder.icmp_unsigned("!=", builder.load(matches), ir.IntType(CHUNK)(0))
        new = in_every_lane(builder, chunks, builder.select(is_known, word(EMPTY), entry))
        # Each place gets the median of the entry before it, the new entry and its own.
        before = cgutils.alloca_once_value(builder, chunks(None))
        with cgutils.for_range_slice(builder, word(0), length, word(CHUNK)) as (offset, _):
            old = builder.load(chunk_at(offset), align=8)
            earlier = builder.shuffle_vector(builder.load(before), old, one_later)
            least = call_llvm(builder, f"smin.v{CHUNK}i64", chunks, old, new)
            builder.store(call_llvm(builder, f"smax.v{CHUNK}i64", chunks, earlier, least), chunk_at(offset), align=8)
            builder.store(old, before)

    return numba.void(lists, numba.int64, numba.int64, numba.int64), generate


offer: Any = intrinsic(_offer)
