"""Keep small clusters near the rest of a layout.

A cluster with hardly any edge to the others feels only their repulsion, and would drift off for as long as the layout
runs. A fence around most of the rows pushes it back, as a whole.
"""

from typing import NamedTuple, Self

import numpy as np

from mfpipe.arrays import Array
from mfpipe.kernels.jit import compiled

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
    for row in range(len(piece)):
        own = piece[row]
        for side in range(axes.shape[1] if own < len(axes) else 0):
            along = np.float32(0)
            for axis in range(len(points)):
                along += axes[own, side, axis] * points[axis, first + row]
            beyond = along - min(max(along, low[own, side]), high[own, side])
            if beyond:
                for axis in range(len(points)):
                    forces[axis, row] -= STIFFNESS * weights[row] * beyond * axes[own, side, axis]
