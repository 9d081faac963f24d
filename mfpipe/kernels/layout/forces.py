"""Attraction and repulsion in UMAP and t-SNE, where two points have the similarity 1 / (1 + a·distance²ᵇ).

Points are (d, n) float32. A kernel reads all of them, and works on a range of m rows from `first`, whose forces are
(d, m). So the sums are the same however the ranges are shared among threads and workers.
"""

from typing import Any

import numpy as np

from mfpipe.arrays import Array
from mfpipe.kernels.jit import inlined, vectorised

RUN = 256  # Rows that meet their negatives together, in SIMD lanes. Ranges start at a multiple of this in their block.
GROUP = 16  # Rows whose edges are worked on together.
CLIP = np.float32(4)  # The most force from one pair, as in umap-learn.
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


@inlined
def _widest_group(starts: Array) -> int:
    most = 0
    for low in range(0, len(starts) - 1, GROUP):
        most = max(most, starts[min(low + GROUP, len(starts) - 1)] - starts[low])
    return most


@inlined
def _measure(starts: Array, ends: Array, points: Array, first: int, steps: Array, squares: Array) -> None:
    """Set the (d, edges) steps along the edges of a group of rows, and their squared lengths."""
    for edge in range(len(ends)):
        squares[edge] = 1e-12
    for axis in range(len(points)):
        along, step = points[axis], steps[axis]
        for row in range(len(starts) - 1):
            here = along[first + row]
            for edge in range(np.uint64(starts[row] - starts[0]), np.uint64(starts[row + 1] - starts[0])):
                step[edge] = along[ends[edge]] - here
        for edge in range(len(ends)):
            squares[edge] += step[edge] * step[edge]


@inlined
def _add_by_row(starts: Array, strengths: Array, values: Array, sums: Array) -> None:
    """Add strengths times values over the edges of each row of a group."""
    for row in range(len(starts) - 1):
        total = np.float32(0)
        for edge in range(np.uint64(starts[row] - starts[0]), np.uint64(starts[row + 1] - starts[0])):
            total += strengths[edge] * values[edge]
        sums[row] += total


@vectorised
def pull(starts: Array, columns: Array, weights: Array, points: Array, first: int, a: Any, b: Any) -> Array:
    """The attraction along each row's edges: half the gradient of Σ weight · log(similarity).

    `starts`, `columns` and `weights` are the range's edges in CSR form.
    """
    forces, most = np.zeros((len(points), len(starts) - 1), np.float32), _widest_group(starts)
    steps, strengths = np.empty((len(points), most), np.float32), np.empty(most, np.float32)
    for low in range(0, len(starts) - 1, GROUP):
        group = starts[low : low + GROUP + 1]
        own = weights[group[0] : group[-1]]
        _measure(group, columns[group[0] : group[-1]], points, first + low, steps, strengths)
        # `strengths` now holds squared distances, and becomes each edge's force over its length.
        if b == 1:
            for edge in range(len(own)):
                strengths[edge] = own[edge] * a / (ONE + a * strengths[edge])
        else:
            for edge in range(len(own)):
                scaled = a * _power(strengths[edge], b)
                strengths[edge] = own[edge] * b * scaled / (strengths[edge] * (ONE + scaled))
        for axis in range(len(points)):
            _add_by_row(group, strengths, steps[axis], forces[axis, low:])
    return forces


@vectorised
def pull_to_density(
    starts: Array,
    columns: Array,
    weights: Array,
    points: Array,
    first: int,
    a: Any,
    b: Any,
    wishes: Array,
    forces: Array,
) -> Array:
    """Add densMAP's force, and return each row's (2, m) sums over its edges: of similarities, Z, and of those times
    squared lengths, S. A row's local radius is log(S / Z).

    `wishes` is (2, n): how much each row gains as that radius grows, over its Z and over its S.
    """
    sums, most = np.zeros((2, len(starts) - 1), np.float32), _widest_group(starts)
    steps, squares = np.empty((len(points), most), np.float32), np.empty(most, np.float32)
    similarities, strengths, ones = np.empty_like(squares), np.empty_like(squares), np.ones_like(squares)
    for low in range(0, len(starts) - 1, GROUP):
        group = starts[low : low + GROUP + 1]
        ends, own = columns[group[0] : group[-1]], weights[group[0] : group[-1]]
        _measure(group, ends, points, first + low, steps, squares)
        for edge in range(len(ends)):
            similarities[edge] = ONE / (ONE + a * _power(squares[edge], b))
        for row in range(len(group) - 1):
            for edge in range(np.uint64(group[row] - group[0]), np.uint64(group[row + 1] - group[0])):
                over_z = wishes[0, first + low + row] + wishes[0, ends[edge]]
                over_s = wishes[1, first + low + row] + wishes[1, ends[edge]]
                decay = b * (ONE - similarities[edge])  # Of the similarity's logarithm, by the squared length's.
                strength = -similarities[edge] * (over_s * (ONE - decay) + over_z * decay / squares[edge])
                limit = own[edge] * (CLIP / np.float32(2)) / np.sqrt(squares[edge])
                strengths[edge] = min(max(strength, -limit), limit)
        for axis in range(len(points)):
            _add_by_row(group, strengths, steps[axis], forces[axis, low:])
        _add_by_row(group, similarities, ones, sums[0, low:])
        _add_by_row(group, similarities, squares, sums[1, low:])
    return sums


@vectorised
def push_from_some(
    points: Array, first: int, negatives: Array, draws: Array, weights: Array, a: Any, b: Any, forces: Array
) -> None:
    """Add UMAP's repulsion from the (d, any) `negatives`, times each row's weight.

    `draws` is (runs, samples). For each of its draws, a run of rows meets the run of negatives that starts there.
    """
    strengths = np.empty(RUN, np.float32)
    for low in range(0, len(weights), RUN):
        count, own = min(RUN, len(weights) - low), weights[low:]
        for draw in draws[low // RUN]:
            for row in range(count):
                strengths[row] = 1e-12
            for axis in range(len(points)):
                here, there = points[axis, first + low :], negatives[axis, draw:]
                for row in range(count):
                    strengths[row] += (here[row] - there[row]) * (here[row] - there[row])
            for row in range(count):
                square = strengths[row]
                strengths[row] = (b + b) / ((np.float32(1e-3) + square) * (ONE + a * _power(square, b)))
            for axis in range(len(points)):
                here, there, force = points[axis, first + low :], negatives[axis, draw:], forces[axis, low:]
                for row in range(count):
                    force[row] += own[row] * min(max(strengths[row] * (here[row] - there[row]), -CLIP), CLIP)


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
