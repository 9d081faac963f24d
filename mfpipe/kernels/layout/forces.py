"""Attraction and repulsion in UMAP and t-SNE, where two points have the similarity 1 / (1 + a·distance²ᵇ).

Points and forces are (d, n) float32. A kernel reads all points, and writes the forces of its own range of rows alone.
So the sums are the same however the rows are shared among threads.
"""

from typing import Any

import numpy as np

from mfpipe.arrays import Array
from mfpipe.kernels.jit import inlined, vectorised

RUN = 256  # Rows that are worked on together, in SIMD lanes. Ranges start at a multiple of this.
ONE = np.float32(1)


@inlined
def _power(base: Any, exponent: Any) -> Any:
    """base ** exponent within 0.2%, for a positive float32 base. The library's power would not vectorise."""
    # log₂ is the exponent bits plus a cubic in the mantissa. 2ˣ is built the same way, in reverse.
    bits = np.float32(base).view(np.int32)
    x = np.int32((bits & 0x7FFFFF) | 0x3F800000).view(np.float32) - ONE
    log = np.float32(np.int32((bits >> 23) - 127)) + x + x * (ONE - x) * (np.float32(0.42286) - np.float32(0.15639) * x)
    raised = min(max(log * exponent, np.float32(-120)), np.float32(120))
    whole = np.floor(raised)
    y = raised - whole
    scale = np.int32((np.int32(whole) + 127) << 23).view(np.float32)
    return scale * (ONE + y - y * (ONE - y) * (np.float32(0.30411) + np.float32(0.07902) * y))


@vectorised
def pull(
    starts: Array, columns: Array, weights: Array, points: Array, a: Any, b: Any, forces: Array, first: int, last: int
) -> None:
    """Set the forces to the attraction along each row's edges: half the gradient of Σ weight · log(similarity).

    `starts`, `columns` and `weights` are the graph in CSR form.
    """
    most = 0
    for low in range(first, last, 16):
        most = max(most, starts[min(low + 16, last)] - starts[low])
    steps, strengths = np.empty((len(points), most), np.float32), np.empty(most, np.float32)
    for low in range(first, last, 16):
        high = min(low + 16, last)
        ends, own = columns[starts[low] : starts[high]], weights[starts[low] : starts[high]]
        for edge in range(len(own)):
            strengths[edge] = 1e-12
        for axis in range(len(points)):
            along, step = points[axis], steps[axis]
            for row in range(low, high):
                here = along[row]
                for edge in range(np.uint64(starts[row] - starts[low]), np.uint64(starts[row + 1] - starts[low])):
                    step[edge] = along[ends[edge]] - here
            for edge in range(len(own)):
                strengths[edge] += step[edge] * step[edge]
        # `strengths` now holds squared distances, and becomes each edge's force over its length.
        if b == 1:
            for edge in range(len(own)):
                strengths[edge] = own[edge] * a / (ONE + a * strengths[edge])
        else:
            for edge in range(len(own)):
                scaled = a * _power(strengths[edge], b)
                strengths[edge] = own[edge] * b * scaled / (strengths[edge] * (ONE + scaled))
        for axis in range(len(points)):
            step = steps[axis]
            for row in range(low, high):
                total = np.float32(0)
                for edge in range(np.uint64(starts[row] - starts[low]), np.uint64(starts[row + 1] - starts[low])):
                    total += strengths[edge] * step[edge]
                forces[axis, row] = total


@vectorised
def push_from_some(
    points: Array, shuffled: Array, draws: Array, weights: Array, a: Any, b: Any, forces: Array, first: int, last: int
) -> None:
    """Add UMAP's repulsion from negative samples, times each row's weight.

    `draws` is (runs, samples). For each of its draws, a run of rows meets the run of `shuffled` points that starts
    there.
    """
    strengths, limit = np.empty(RUN, np.float32), np.float32(4)  # umap-learn clips its gradients at 4 too.
    for low in range(first, last, RUN):
        count, own = min(RUN, last - low), weights[low:]
        for draw in draws[low // RUN]:
            for row in range(count):
                strengths[row] = 1e-12
            for axis in range(len(points)):
                here, there = points[axis, low:], shuffled[axis, draw:]
                for row in range(count):
                    strengths[row] += (here[row] - there[row]) * (here[row] - there[row])
            for row in range(count):
                square = strengths[row]
                strengths[row] = (b + b) / ((np.float32(1e-3) + square) * (ONE + a * _power(square, b)))
            for axis in range(len(points)):
                here, there, force = points[axis, low:], shuffled[axis, draw:], forces[axis, low:]
                for row in range(count):
                    force[row] += own[row] * min(max(strengths[row] * (here[row] - there[row]), -limit), limit)


@vectorised
def push_from_all(points: Array, forces: Array) -> float:
    """Set the forces to t-SNE's repulsion between all pairs. Returns its normaliser, the sum of the similarities."""
    n, similarities, total = points.shape[1], np.empty(points.shape[1], np.float32), 0.0
    for row in range(n):
        for other in range(n):
            similarities[other] = 1
        for along in points:
            for other in range(n):
                similarities[other] += (along[row] - along[other]) * (along[row] - along[other])
        own = np.float32(0)
        for other in range(n):
            similarities[other] = ONE / similarities[other]
            own += similarities[other]
        total += float(own) - 1
        for axis in range(len(points)):
            along, force = points[axis], np.float32(0)
            for other in range(n):
                force += similarities[other] * similarities[other] * (along[row] - along[other])
            forces[axis, row] = force
    return total


@vectorised
def adam_step(forces: Array, means: Array, squares: Array, rate: Any, steps: Array, first: int, last: int) -> None:
    """Update Adam's running moments of the forces, with β₁ = 0.5 and β₂ = 0.9, and set the (d, n) steps."""
    for axis in range(len(forces)):
        force, mean, square, step = (
            forces[axis, first:],
            means[axis, first:],
            squares[axis, first:],
            steps[axis, first:],
        )
        for row in range(last - first):
            mean[row] += np.float32(0.5) * (force[row] - mean[row])
            square[row] += np.float32(0.1) * (force[row] * force[row] - square[row])
            step[row] = rate * mean[row] / (np.sqrt(square[row]) + np.float32(1e-7))
