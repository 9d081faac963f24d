"""Keep small clusters near the rest of a layout.

A cluster with hardly any edge to the others feels only their repulsion, and would drift off for as long as the layout
runs. A fence around most of the rows pushes it back, as a whole.
"""

from typing import NamedTuple, Self

import numpy as np

from mfpipe.arrays import Array
from mfpipe.kernels.jit import compiled
from mfpipe.kernels.layout.forces import RUN

SAMPLE = 2048  # The rows of a piece around which its fence is drawn.
OUTLYING = 0.02  # The share of those, at each end of an axis, that are not in the bulk.
CLEARANCE = 0.08  # Between the bulk and the fence, as a share of the bulk's span.
STIFFNESS = np.float32(0.2)  # The push for each unit beyond the fence, in units of a row's repulsion weight.


class Fences(NamedTuple):
    """For each of the first few pieces, a box along its first two principal axes."""

    axes: Array  # (pieces, 2, d)
    low: Array  # (pieces, 2)
    high: Array

    @classmethod
    def around(cls, points: Array, samples: Array) -> Self:
        """`samples` is (pieces, SAMPLE): rows of the (d, n) points."""
        sampled = points.take(samples, axis=1).transpose(1, 0, 2)
        centred = sampled - sampled.mean(axis=2, keepdims=True)
        axes = np.ascontiguousarray(np.linalg.eigh(centred @ centred.mT)[1].mT[:, -2:])
        along, edge = np.sort(axes @ sampled), int(OUTLYING * SAMPLE)
        low, high = along[..., edge], along[..., -1 - edge]
        return cls(axes, low - CLEARANCE * (high - low), high + CLEARANCE * (high - low))


@compiled
def push_back(
    axes: Array, low: Array, high: Array, points: Array, first: int, piece: Array, weights: Array, forces: Array
) -> None:
    """Add the push of the `Fences` to the forces on a range of rows, as in `forces`. Other pieces are left alone."""
    beyond = np.empty(RUN, np.float32)
    for start in range(0, len(piece), RUN):
        own, weight = piece[start : start + RUN], weights[start:]
        for number in range(own.min(), min(own.max() + 1, len(axes))):
            for side in range(axes.shape[1]):
                beyond[:] = 0
                for axis in range(len(points)):
                    here, share = points[axis, first + start :], axes[number, side, axis]
                    for row in range(len(own)):
                        beyond[row] += share * here[row]
                least, most = low[number, side], high[number, side]
                for row in range(len(own)):
                    push = STIFFNESS * weight[row] * (beyond[row] - min(max(beyond[row], least), most))
                    beyond[row] = push if own[row] == number else np.float32(0)
                for axis in range(len(points)):
                    force, share = forces[axis, start:], axes[number, side, axis]
                    for row in range(len(own)):
                        force[row] -= share * beyond[row]
