"""Inner products of a few rows with a strip of others: which of them pass a threshold, or how they rank.

BLAS writes every product to memory, to be read back and compared. On rows as short as sketches, that takes longer than
multiplying. This keeps them in registers. It is written in LLVM's vector types, which every processor can run.

The processor's features choose one of five variants at import. With AVX2 or AVX-512, each with or without VNNI, rows
may be quantised to bytes. Any other processor multiplies float32 only.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, codegen
from numba.extending import intrinsic

from mfpipe.kernels.jit import array_data, call_llvm, in_every_lane

_CHOSEN = vars(numba.config)["CPU_FEATURES"]  # Set by users who want a portable cache.
_FEATURES = (codegen.get_host_cpu_features() if _CHOSEN is None else _CHOSEN).split(",")

ROWS = 6  # At once. Each takes two registers of sums, and these twelve leave four of AVX2's for the operands.
STRIP = 32 if "+avx512bw" in _FEATURES else 16  # The float32 lanes of two registers.
MULTIPLIES_BYTES = "+avx2" in _FEATURES  # AVX2 does up to four int8 products in the time of one float32 product.
_VNNI = "+avx512vnni" in _FEATURES or ("+avxvnni" in _FEATURES and STRIP == 16)

# Byte products are summed in 32 bits with VNNI, and in 16 without. The narrow sums set these limits.
SUM_BITS = -1 if _VNNI else 0xFFFF  # A mask of the bits in a sum.
LARGEST_SIGNED = 127 if _VNNI else 64  # The largest signed byte: two products must fit, and 2 * 64 * 255 < 2¹⁵.
STRETCH = 2**15 if _VNNI else 128  # The columns that are summed before the sum is widened to 32 bits.
LONGEST = 2**15 if _VNNI else 181  # The largest norm of a stretch: its inner products must fit, and 181² < 2¹⁵.

LANES = STRIP // 2
KEPT = 8  # The ranks that `keep_least` holds for each lane, a register for each.
NO_RANK = 2**31 - 1

_WORD = ir.IntType(32)
_FLOATS, _WORDS = (ir.VectorType(kind, LANES) for kind in (ir.FloatType(), _WORD))
_SMIN, _SMAX = f"smin.v{LANES}i32", f"smax.v{LANES}i32"


def _signs(typing_context: Any, left: Any, first: Any, strips: Any, strip: Any, n_packed: Any, masks: Any) -> Any:
    """For float32 `left` (n, w) and `strips` (count, w, STRIP), set bit j of the uint32 `masks[i]` unless
    left[first + i] · strips[strip, :, j] < 0, for i up to ROWS. Returns whether any is set.

    The first `n_packed` of the w numbers are really four bytes each, signed in `left` and unsigned in `strips`. Before
    each STRETCH of bytes, `left` has an integer to add to their products. The number after them all is their scale.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = _multiply(context, builder, signature, arguments)
        # An unordered comparison is true for NaN, so a sum that overflowed keeps its pair.
        passed = [builder.fcmp_unordered(">=", total, _FLOATS(None)) for total in sums]
        return _write_masks(builder, passed, array_data(context, builder, signature, arguments, 5))

    return numba.boolean(left, numba.int64, strips, numba.int64, numba.int64, masks), generate


def _ranks(
    typing_context: Any, left: Any, first: Any, strips: Any, strip: Any, n_packed: Any, shift: Any, ranks: Any
) -> Any:
    """For the products p of `signs`, write int32 that sort as max(-p, 0) does into ranks[first + i, j].

    They are the bits of that float32, with the lowest `shift` cleared to make room for a position.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        sums = _multiply(context, builder, signature, arguments)
        ranks = builder.bitcast(array_data(context, builder, signature, arguments, 6), _WORDS.as_pointer())
        first, index = arguments[1], arguments[1].type
        kept = in_every_lane(builder, _WORDS, builder.shl(_WORD(-1), builder.trunc(arguments[5], _WORD)))
        for at, total in enumerate(sums):
            bits = call_llvm(builder, _SMAX, _WORDS, builder.bitcast(builder.fneg(total), _WORDS), _WORDS(None))
            place = builder.add(builder.mul(first, index(2)), index(at))
            builder.store(builder.and_(bits, kept), builder.gep(ranks, [place]), align=4)

    return numba.void(left, numba.int64, strips, numba.int64, numba.int64, numba.int64, ranks), generate


def _keep_least(
    typing_context: Any, ranks: Any, n_rows: Any, column: Any, first: Any, own: Any, least: Any, at: Any
) -> Any:
    """Merge LANES columns of `ranks`, from `column` on, into the KEPT least of each so far, which are `least[at]`.

    `least` is int32 (count, KEPT, LANES). Row i of `ranks` has first + i put in its low bits. Lane j takes nothing from
    the row for which that is own + j. There is no branch: sorted insertion would mispredict one for most entries.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        ranks = context.make_array(signature.args[0])(context, builder, arguments[0])
        (_, n_rows, column, first, own, _, at), index = arguments, arguments[1].type
        least = builder.bitcast(array_data(context, builder, signature, arguments, 5), _WORDS.as_pointer())
        places = [builder.gep(least, [builder.add(builder.mul(at, index(KEPT)), index(rank))]) for rank in range(KEPT)]
        held = [cgutils.alloca_once_value(builder, builder.load(place, align=4)) for place in places]
        owns = builder.add(in_every_lane(builder, _WORDS, builder.trunc(own, _WORD)), _WORDS(list(range(LANES))))
        with cgutils.for_range(builder, n_rows) as loop:
            start = builder.add(builder.mul(loop.index, builder.extract_value(ranks.shape, 1)), column)
            line = builder.load(builder.bitcast(builder.gep(ranks.data, [start]), _WORDS.as_pointer()), align=4)
            position = in_every_lane(builder, _WORDS, builder.trunc(builder.add(first, loop.index), _WORD))
            is_own = builder.icmp_signed("==", position, owns)
            new = builder.select(is_own, _WORDS([NO_RANK] * LANES), builder.or_(line, position))
            for register in held:
                old = builder.load(register)
                builder.store(call_llvm(builder, _SMIN, _WORDS, old, new), register)
                new = call_llvm(builder, _SMAX, _WORDS, old, new)
        for place, register in zip(places, held, strict=True):
            builder.store(builder.load(register), place, align=4)

    return numba.void(ranks, numba.int64, numba.int64, numba.int64, numba.int64, least, numba.int64), generate


def _multiply(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """The products of ROWS rows with a strip, in two registers for each row. The first five arguments are `signs`'s."""
    rows, lines = (context.make_array(signature.args[at])(context, builder, arguments[at]) for at in (0, 2))
    (_, first, _, strip, n_packed), width = arguments[:5], builder.extract_value(rows.shape, 1)
    index = width.type
    sums, partial = ([cgutils.alloca_once_value(builder, _FLOATS(None)) for _ in range(2 * ROWS)] for _ in range(2))
    start = cgutils.alloca_once_value(builder, index(0))

    def update(sums: list[Any], column: Any, combine: Callable[[Any, Any, Any], Any]) -> None:
        """Each sum becomes combine(itself, its half of the strip's line, its row's number)."""
        line = builder.mul(builder.add(builder.mul(strip, width), column), index(2))
        halves = builder.bitcast(lines.data, _FLOATS.as_pointer())
        lanes = [builder.load(builder.gep(halves, [builder.add(line, index(half))]), align=4) for half in (0, 1)]
        for at, total in enumerate(sums):
            place = builder.add(builder.mul(width, builder.add(first, index(at // 2))), column)
            spread = in_every_lane(builder, _FLOATS, builder.load(builder.gep(rows.data, [place])))
            builder.store(combine(builder.load(total), lanes[at % 2], spread), total)

    def in_words(combine: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *given: builder.bitcast(
            combine(builder, *(builder.bitcast(each, _WORDS) for each in given)), _FLOATS
        )

    def scale(total: Any, lanes: Any, spread: Any) -> Any:
        return builder.fmul(builder.fmul(builder.sitofp(builder.bitcast(total, _WORDS), _FLOATS), lanes), spread)

    def add_floats(total: Any, lanes: Any, spread: Any) -> Any:
        return builder.fadd(total, builder.fmul(lanes, spread, flags=("contract",)), flags=("contract",))

    if MULTIPLIES_BYTES:
        with builder.if_then(builder.icmp_signed(">", n_packed, index(0))):
            with cgutils.for_range_slice(builder, index(0), n_packed, index(STRETCH // 4 + 1)) as (head, _):
                end = builder.add(head, index(STRETCH // 4 + 1))
                end = builder.select(builder.icmp_signed("<", end, n_packed), end, n_packed)
                update(partial, head, lambda _, lanes, spread: spread)
                with cgutils.for_range(builder, end, start=builder.add(head, index(1))) as loop:
                    update(partial, loop.index, in_words(_add_bytes))
                for total, part in zip(sums, partial, strict=True):
                    builder.store(in_words(_add_stretch)(builder.load(total), builder.load(part)), total)
            update(sums, n_packed, scale)
            builder.store(builder.add(n_packed, index(1)), start)
    with cgutils.for_range(builder, width, start=builder.load(start)) as loop:
        update(sums, loop.index, add_floats)
    return [builder.load(total) for total in sums]


def _write_masks(builder: Any, passed: list[Any], masks: Any) -> Any:
    """Join each row's two registers of comparisons into one mask, and say whether any bit is set."""
    any_set = _WORD(0)
    for row in range(ROWS):
        both = builder.shuffle_vector(*passed[2 * row : 2 * row + 2], ir.VectorType(_WORD, STRIP)(list(range(STRIP))))
        mask = builder.zext(builder.bitcast(both, ir.IntType(STRIP)), _WORD)
        builder.store(mask, builder.gep(masks, [_WORD(row)]))
        any_set = builder.or_(any_set, mask)
    return builder.icmp_unsigned("!=", any_set, _WORD(0))


def _add_bytes(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """Add to each word of `sums` the four products of its bytes in the others. Without VNNI, each half takes two."""
    if _VNNI:
        return call_llvm(builder, f"x86.avx512.vpdpbusd.{16 * STRIP}", _WORDS, sums, unsigned, signed)
    octets, shorts = ir.VectorType(ir.IntType(8), 2 * STRIP), ir.VectorType(ir.IntType(16), STRIP)
    name = "avx2.pmadd.ub.sw" if STRIP == 16 else "avx512.pmaddubs.w.512"
    pairs = call_llvm(
        builder, f"x86.{name}", shorts, builder.bitcast(unsigned, octets), builder.bitcast(signed, octets)
    )
    return builder.add(builder.bitcast(sums, shorts), pairs)


def _add_stretch(builder: Any, sums: Any, stretch: Any) -> Any:
    """Add a stretch's sums to the 32-bit totals.

    Without VNNI each word holds two 16-bit sums. Either may have wrapped round, but their sum is right in its low 16
    bits.
    """
    if not _VNNI:
        half = _WORDS([16] * _WORDS.count)
        stretch = builder.ashr(builder.add(stretch, builder.shl(stretch, half)), half)
    return builder.add(sums, stretch)


def _lowest_bit(typing_context: Any, mask: Any) -> Any:
    """The position of the lowest set bit."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return numba.int64(numba.int64), generate


signs: Any = intrinsic(_signs)
write_ranks: Any = intrinsic(_ranks)
keep_least: Any = intrinsic(_keep_least)
lowest_bit: Any = intrinsic(_lowest_bit)
