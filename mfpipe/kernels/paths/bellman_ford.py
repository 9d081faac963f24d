"""Shortest paths from many sources at once, for graphs that few hops cross, as in data of many dimensions.

A node's distances from all the sources fill one cache line, so an edge costs about as much for all of them as for one.
But each edge is relaxed several times, and more often the more hops the paths take.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from mfpipe.arrays import Array, Sparse
from mfpipe.kernels.jit import compiled, in_every_lane

LANES = 16  # One search in each SIMD lane. Sixteen float32 fill a 64-byte cache line.
MOST_VISITS = 40  # To each node, on average. Beyond that, one source at a time is quicker.


def sweep(graph: Sparse, sources: list[Array]) -> Array | None:
    """The (nodes, LANES) distances from each set of sources in an undirected graph, unless they settle too slowly."""
    n, unsigned = graph.shape[0], f"u{graph.indices.itemsize}"
    space, waiting = np.full((n + 1) * LANES, np.inf, np.float32), np.zeros(n, bool)
    aligned = -(space.ctypes.data // 4) % LANES  # The first entry that starts a cache line.
    distances = space[aligned : aligned + n * LANES].reshape(n, LANES)
    for lane, seeds in enumerate(sources):
        distances[seeds, lane], waiting[graph[seeds].indices] = 0, True
    _sweep(graph.indptr.view(unsigned), graph.indices.view(unsigned), graph.data, distances, waiting, MOST_VISITS * n)
    return None if waiting.any() else distances


@compiled
def _sweep(starts: Array, targets: Array, lengths: Array, distances: Array, waiting: Array, allowed: int) -> None:
    """Bellman-Ford, up and down the nodes in turn. A node is `waiting` if a neighbour has changed since its visit."""
    n, visits, upwards = len(waiting), 1, True
    while visits and allowed > 0:
        visits = 0
        for turn in range(n):
            node = np.uint64(turn if upwards else n - 1 - turn)
            if waiting[node]:
                waiting[node], visits = False, visits + 1
                first, last = np.uint64(starts[node]), np.uint64(starts[node + np.uint64(1)])
                if lower(distances, targets, lengths, node, first, last):
                    for edge in range(first, last):
                        waiting[targets[edge]] = True
        allowed, upwards = allowed - visits - n // 16, not upwards  # The scan itself is charged too.


def _lower(typing_context: Any, distances: Any, targets: Any, lengths: Any, node: Any, first: Any, last: Any) -> Any:
    """Lower a node's distances, in every lane, by its edges from `first` to `last`. Returns whether any fell."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        floats, mask = ir.VectorType(ir.FloatType(), LANES), ir.IntType(LANES)
        lines, ends, steps = (
            context.make_array(signature.args[at])(context, builder, arguments[at]).data for at in range(3)
        )
        lines, (node, first, last) = builder.bitcast(lines, floats.as_pointer()), arguments[3:]
        known = builder.load(builder.gep(lines, [node]), align=4)
        least = cgutils.alloca_once_value(builder, known)
        with cgutils.for_range(builder, last, start=first) as loop:
            end, step = (builder.load(builder.gep(each, [loop.index])) for each in (ends, steps))
            spread = in_every_lane(builder, floats, step)
            offered = builder.fadd(builder.load(builder.gep(lines, [builder.zext(end, node.type)]), align=4), spread)
            best = builder.load(least)
            builder.store(builder.select(builder.fcmp_ordered("<", offered, best), offered, best), least)
        builder.store(builder.load(least), builder.gep(lines, [node]), align=4)
        fell = builder.fcmp_ordered("<", builder.load(least), known)
        return builder.icmp_unsigned("!=", builder.bitcast(fell, mask), mask(0))

    return numba.boolean(distances, targets, lengths, numba.uint64, numba.uint64, numba.uint64), generate


lower: Any = intrinsic(_lower)
