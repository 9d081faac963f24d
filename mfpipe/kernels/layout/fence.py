"""Keep small clusters near the rest of a layout.

A cluster with hardly any edge to the others feels only their repulsion, and would drift off for as long as the layout
runs. A fence around most of the rows pushes it back, as a whole.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mfpipe.arrays import Array

BULK = (0.02, 0.98)  # The quantiles between which most of the rows lie.
CLEARANCE = 0.08  # Between those and the fence, as a share of their span.
STIFFNESS = 0.2  # The push for each unit beyond the fence, in units of a row's repulsion weight.


@dataclass(frozen=True)
class Fence:
    """A box along the first two principal axes of a piece. Points and forces are (d, n), as in `forces`."""

    axes: Array  # (2, d)
    low: Array  # (2, 1)
    high: Array
    outlying: Array  # The rows outside the bulk when the fence was drawn, ascending. No other is watched.

    @classmethod
    def around(cls, points: Array, members: Array) -> Self:
        sample = points[:, members[:: len(members) // 4096 + 1]].astype(np.float64)
        axes = np.linalg.eigh(np.atleast_2d(np.cov(sample)))[1].T[-2:].astype(np.float32)
        low, high = np.quantile(axes @ sample, BULK, axis=1).astype(np.float32)[..., None]
        along = axes @ points.take(members, axis=1)
        room = CLEARANCE * (high - low)
        return cls(axes, low - room, high + room, members[((along < low) | (along > high)).any(axis=0)])

    def hold(self, points: Array, weights: Array, forces: Array, first: int, last: int) -> None:
        """Add the fence's push to the forces on a range of rows."""
        rows = self.outlying[slice(*np.searchsorted(self.outlying, [first, last]))]
        # Sums written out, since a matrix product's rounding would depend on how many rows share the range.
        along = sum(axis[:, None] * points[at, rows] for at, axis in enumerate(self.axes.T))
        beyond = STIFFNESS * weights[rows] * (along - np.clip(along, self.low, self.high))
        forces[:, rows] -= sum(axis[:, None] * beyond[at] for at, axis in enumerate(self.axes))
