"""How hot loops are compiled: once, to a cache on disk, and without the GIL so that tasks run side by side."""

from typing import Any

import numba
from llvmlite import ir
from llvmlite.binding import newpassmanagers
from numba.core import cgutils
from numba.extending import intrinsic

from mfpipe.kernels.jit_cache import cached

# llvmlite never frees a pass manager, since an empty method hides the one that would. A first run, which compiles,
# would keep 100 MiB of them against its budget.
if _dispose := vars(newpassmanagers.NewPassManager).get("_dispose"):
    newpassmanagers.ModulePassManager._dispose = newpassmanagers.FunctionPassManager._dispose = _dispose

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def _compiler(**options: Any) -> Any:
    return lambda function: cached(numba.njit(**_OPTIONS, **options)(function))


compiled: Any = _compiler()

# Sums may be reordered so that they vectorise. The order is still the same for every row, wherever it stands.
vectorised: Any = _compiler(fastmath={"reassoc", "contract"})
inlined: Any = numba.njit(inline="always", error_model="numpy")  # Into the kernels that call it.


def in_every_lane(builder: Any, vector: Any, number: Any) -> Any:
    """For intrinsics: a value of LLVM's type `vector` that repeats the number."""
    word = ir.IntType(32)
    alone = builder.insert_element(vector(None), number, word(0))
    return builder.shuffle_vector(alone, alone, ir.VectorType(word, vector.count)(None))


def array_data(context: Any, builder: Any, signature: Any, arguments: Any, position: int) -> Any:
    """For intrinsics: a pointer to the first element of an argument."""
    return context.make_array(signature.args[position])(context, builder, arguments[position]).data


def call_llvm(builder: Any, name: str, result_type: Any, *operands: Any) -> Any:
    """For intrinsics: call one of LLVM's own."""
    signature = ir.FunctionType(result_type, [each.type for each in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), operands)


def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]` into the cache. An index out of range is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data, word = array_data(context, builder, signature, arguments, 0), ir.IntType(32)
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        # For reading, into every level, as data.
        call_llvm(builder, "prefetch.p0", ir.VoidType(), address, word(0), word(3), word(1))

    return numba.void(array, numba.uint64), generate


prefetch: Any = intrinsic(_prefetch)
