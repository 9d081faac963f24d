"""Which inner products of a few rows with a strip of others pass a threshold.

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

_WORD = ir.IntType(32)
_FLOATS, _WORDS = (ir.VectorType(kind, STRIP // 2) for kind in (ir.FloatType(), _WORD))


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


def _products_over(
    typing_context: Any,
    left: Any,
    first: Any,
    strips: Any,
    strip: Any,
    n_packed: Any,
    masks: Any,
    row_floors: Any,
    lane_floors: Any,
    products: Any,
) -> Any:
    """As `signs`, but a bit is set if its product exceeds `row_floors[first + i]` or `lane_floors[strip, j]`.

    The products are written to the float32 `products`, of shape (ROWS, STRIP).
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = _multiply(context, builder, signature, arguments)
        masks, row_floors, lane_floors, products = (
            array_data(context, builder, signature, arguments, at) for at in (5, 6, 7, 8)
        )
        lane_floors, products = (builder.bitcast(each, _FLOATS.as_pointer()) for each in (lane_floors, products))
        first, strip, index = arguments[1], arguments[3], arguments[1].type
        halves = [builder.add(builder.mul(strip, index(2)), index(half)) for half in (0, 1)]
        of_lanes = [builder.load(builder.gep(lane_floors, [half]), align=4) for half in halves]
        passed = []
        for at, total in enumerate(sums):
            of_row = builder.load(builder.gep(row_floors, [builder.add(first, index(at // 2))]))
            floors = in_every_lane(builder, _FLOATS, of_row), of_lanes[at % 2]
            passed.append(builder.or_(*(builder.fcmp_ordered(">", total, floor) for floor in floors)))
            builder.store(total, builder.gep(products, [index(at)]), align=4)
        return _write_masks(builder, passed, masks)

    given = left, numba.int64, strips, numba.int64, numba.int64, masks, row_floors, lane_floors, products
    return numba.boolean(*given), generate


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
products_over: Any = intrinsic(_products_over)
lowest_bit: Any = intrinsic(_lowest_bit)
