"""Metric MDS: points whose distances are near given ones, by least squares (Kruskal, 1964).

A point's stress is Σ (its distance to an anchor - the wanted distance)². Anchors are (d, m) float32.
"""

from typing import Any

import numpy as np

from mfpipe.arrays import Array
from mfpipe.kernels.jit import inlined, vectorised

LONGEST_STRIDE = 30  # In steps of majorisation.
MOST_STEPS = 200
TOLERANCE = 1e-6  # The step of majorisation at which a point has settled, as a share of the anchors' radius.


@inlined
def _majorise(anchors: Array, wanted: Array, point: Array, step: Array, ratios: Array) -> Any:
    """Return a point's stress, and set the step to its Guttman transform (de Leeuw, 1977), which never raises that."""
    ratios[:] = 1e-20
    for axis in range(len(anchors)):
        along, here = anchors[axis], point[axis]
        for anchor in range(len(wanted)):
            ratios[anchor] += (here - along[anchor]) * (here - along[anchor])
    stress = np.float32(0)
    for anchor in range(len(wanted)):
        length = np.sqrt(ratios[anchor])
        stress += (wanted[anchor] - length) * (wanted[anchor] - length)
        ratios[anchor] = wanted[anchor] / length - np.float32(1)
    for axis in range(len(anchors)):
        along, here, total = anchors[axis], point[axis], np.float32(0)
        for anchor in range(len(wanted)):
            total += ratios[anchor] * (here - along[anchor])
        step[axis] = total / len(wanted)
    return stress


@vectorised
def sweep(anchors: Array, distances: Array, stride: Any) -> float:
    """Move each anchor in turn by `stride` steps of majorisation, towards the (m, m) distances. Returns the stress."""
    d, m = anchors.shape
    point, step, ratios, total = np.empty(d, np.float32), np.empty(d, np.float32), np.empty(m, np.float32), 0.0
    for anchor in range(m):
        for axis in range(d):
            point[axis] = anchors[axis, anchor]
        total += _majorise(anchors, distances[anchor], point, step, ratios)
        for axis in range(d):
            anchors[axis, anchor] += stride * step[axis]
    return total


@vectorised
def best_starts(spans: Array, distances: Array) -> Array:
    """For each row of the (n, m) wanted distances, which of some places has the least stress.

    `spans` is (places, m): their distances to the anchors.
    """
    best = np.zeros(len(distances), np.int64)
    for row in range(len(distances)):
        wanted, least = distances[row], np.float32(np.inf)
        for place in range(len(spans)):
            span, stress = spans[place], np.float32(0)
            for anchor in range(len(wanted)):
                stress += (span[anchor] - wanted[anchor]) * (span[anchor] - wanted[anchor])
            if stress < least:
                best[row], least = place, stress
    return best


@vectorised
def settle(anchors: Array, distances: Array, points: Array) -> Array:
    """Move each of the (n, d) points down to a minimum of its stress, and return that. The anchors have radius 1.

    Majorisation is slow along a valley, so its steps are lengthened by the secant rule of Barzilai and Borwein (1988).
    """
    d, stresses = len(anchors), np.empty(len(points))
    step, tried, next_step = np.empty(d, np.float32), np.empty(d, np.float32), np.empty(d, np.float32)
    ratios = np.empty(anchors.shape[1], np.float32)
    for row in range(len(points)):
        point, stride = points[row], 1.0
        stress = _majorise(anchors, distances[row], point, step, ratios)
        for _ in range(MOST_STEPS):
            square = change = 0.0
            for axis in range(d):
                tried[axis], square = point[axis] + stride * step[axis], square + step[axis] * step[axis]
            if square < TOLERANCE**2:
                break
            found = _majorise(anchors, distances[row], tried, next_step, ratios)
            if found > stress * (1 + 1e-6) and stride > 1:
                stride = 1.0
                continue
            for axis in range(d):
                change += step[axis] * (step[axis] - next_step[axis])
                point[axis], step[axis] = tried[axis], next_step[axis]
            stress, stride = found, max(1.0, stride * square / max(change, stride * square / LONGEST_STRIDE))
        stresses[row] = stress
    return stresses
