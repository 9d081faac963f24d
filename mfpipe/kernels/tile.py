"""Which inner products of a few rows with a strip of others are not negative, without ever storing the products.

BLAS writes every product to memory, to be read back and compared. On rows as short as sketches, that takes longer than
multiplying. This keeps them in registers. It is written in LLVM's vector types, which every processor can run.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, codegen
from numba.extending import intrinsic

ROWS = 6
STRIP = 32 if "+avx512f" in codegen.get_host_cpu_features() else 16  # As many sums as the registers hold.


def _signs(typing_context: Any, left: Any, strips: Any, strip: Any, masks: Any) -> Any:
    """For float32 `left` (ROWS, w) and `strips` (count, w, STRIP), set bit j of the uint32 `masks[i]` if
    left[i] · strips[strip, :, j] >= 0. Returns whether any is set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows, columns, found = (
            context.make_array(signature.args[at])(context, builder, arguments[at]) for at in (0, 1, 3)
        )
        width, word = builder.extract_value(rows.shape, 1), ir.IntType(32)
        vector, flags = ir.VectorType(ir.FloatType(), STRIP), ("contract",)
        zero, first = vector(None), builder.mul(arguments[2], width)
        sums = [cgutils.alloca_once_value(builder, zero) for _ in range(ROWS)]
        with cgutils.for_range(builder, width) as loop:
            start = builder.mul(builder.add(first, loop.index), width.type(STRIP))
            lanes = builder.load(builder.bitcast(builder.gep(columns.data, [start]), vector.as_pointer()), align=4)
            for row, total in enumerate(sums):
                value = builder.load(
                    builder.gep(rows.data, [builder.add(builder.mul(width, width.type(row)), loop.index)])
                )
                spread = builder.shuffle_vector(
                    builder.insert_element(zero, value, word(0)), zero, ir.VectorType(word, STRIP)(None)
                )
                builder.store(
                    builder.fadd(builder.load(total), builder.fmul(spread, lanes, flags=flags), flags=flags), total
                )
        any_set = word(0)
        for row, total in enumerate(sums):
            mask = builder.bitcast(builder.fcmp_ordered(">=", builder.load(total), zero), ir.IntType(STRIP))
            builder.store(mask := builder.zext(mask, word), builder.gep(found.data, [word(row)]))
            any_set = builder.or_(any_set, mask)
        return builder.icmp_unsigned("!=", any_set, word(0))

    return numba.boolean(left, strips, numba.int64, masks), generate


def _lowest_bit(typing_context: Any, mask: Any) -> Any:
    """The position of the lowest set bit."""
    return numba.int64(numba.int64), lambda context, builder, signature, arguments: builder.cttz(
        arguments[0], cgutils.true_bit
    )


signs: Any = intrinsic(_signs)
lowest_bit: Any = intrinsic(_lowest_bit)
