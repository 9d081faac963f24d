"""t-SNE's repulsion between all pairs, on a grid, by the smooth particle mesh of Essmann and others (1995).

The repulsion is minus half the gradient of the potential Σ 1 / (1 + distance²), so one convolution gives it all.
"""

import functools
import math

import numpy as np
import scipy.fft

from mfpipe.arrays import Array
from mfpipe.kernels.jit import inlined, vectorised
from mfpipe.kernels.layout.forces import push_from_all

SPACING = {1: 0.1, 2: 0.5, 3: 0.5}  # Between nodes, by the number of axes. The potential of a point is about 1 wide.
FEWEST_NODES = 32  # Along an axis.
MOST_NODES = {1: 2**16, 2: 1024, 3: 112}  # Along an axis, by the number of axes. This bounds the memory.
MARGIN = 16  # Nodes that keep the ripples from the potential's far edge away from the points.


def mesh_bytes(d: int) -> int:
    """The peak memory of the largest grid for d axes."""
    return 40 * (2 * MOST_NODES[min(d, 3)] + 2 * MARGIN) ** min(d, 3)


class Mesh:
    """The grid. It caches the last potential's spectrum, which serves for as long as the grid stays the same."""

    def __init__(self) -> None:
        self._spectrum = functools.lru_cache(1)(_spectrum)

    def push(self, points: Array, forces: Array) -> float:
        """As `push_from_all`, for (d, n) points with d up to 3. That exact sum is used instead where it is quicker."""
        (d, n), low = points.shape, points.min(axis=1, keepdims=True)
        extent = max(float((points.max(axis=1) - low[:, 0]).max()), 1e-9)
        spacing = float(np.clip(SPACING[d], extent / MOST_NODES[d], extent / FEWEST_NODES))
        spacing = 2 ** (math.ceil(4 * math.log2(spacing)) / 4)  # In quarter octaves, so that it seldom changes.
        nodes = int(extent / spacing) + 5  # A spline covers four nodes.
        period = scipy.fft.next_fast_len(2 * nodes + MARGIN, real=True)  # Doubled, so that nothing wraps round.
        if n * n < 30 * period**d:
            return push_from_all(points, forces)

        places, masses = (points - low) / np.float32(spacing), np.zeros((1,) * (3 - d) + (nodes,) * d)
        _spread(places, masses)
        # An axis at a time, so that the lines that are all padding are never transformed.
        field = scipy.fft.rfft(masses, period)
        for axis in range(1, 2 - d, -1):
            field = scipy.fft.fft(field, period, axis)
        field *= self._spectrum(d, period, spacing)
        for axis in range(3 - d, 2):
            field = scipy.fft.ifft(field, axis=axis, overwrite_x=True)[(slice(None),) * axis + (slice(nodes),)]
        potential = np.ascontiguousarray(scipy.fft.irfft(field, period)[..., :nodes])
        _slopes(places, potential, -0.5 / spacing, forces)
        return float(np.vdot(masses, potential)) - n  # Less each point's similarity to itself.


def _spectrum(d: int, period: int, spacing: float) -> Array:
    """The Fourier transform of one point's potential, divided by the blur that spreading and gathering will add."""
    steps = np.minimum(np.arange(period), period - np.arange(period)) * spacing
    spectrum = scipy.fft.rfftn(1 / (1 + functools.reduce(np.add.outer, [steps**2] * d))).real
    blur = (2 + np.cos(2 * np.pi * np.arange(period) / period)) / 3
    return spectrum / functools.reduce(np.multiply.outer, [blur[:length] ** 2 for length in spectrum.shape])


@inlined
def _splines(places: Array, point: int, firsts: Array, values: Array, slopes: Array) -> None:
    """Along each of the grid's last axes: the first of four nodes, and their cubic B-splines at the point."""
    for along in range(len(places)):
        axis, place = along + 3 - len(places), places[along, point]
        firsts[axis] = np.uint64(place)
        t = np.float64(place) - firsts[axis]
        u = 1 - t
        values[axis, 0], values[axis, 1] = u * u * u / 6, 2 / 3 - t * t * (1 - t / 2)
        values[axis, 2], values[axis, 3] = 2 / 3 - u * u * (1 - u / 2), t * t * t / 6
        slopes[axis, 0], slopes[axis, 1] = -u * u / 2, t * (1.5 * t - 2)
        slopes[axis, 2], slopes[axis, 3] = u * (2 - 1.5 * u), t * t / 2


@vectorised
def _spread(places: Array, masses: Array) -> None:
    """Add each point's unit mass to the grid. `places` is (d, n), in units of the spacing."""
    firsts, values, slopes = np.zeros(3, np.uint64), np.ones((3, 4)), np.zeros((3, 4))
    for point in range(places.shape[1]):
        _splines(places, point, firsts, values, slopes)
        for i in range(np.uint64(min(masses.shape[0], 4))):
            for j in range(np.uint64(min(masses.shape[1], 4))):
                for k in range(np.uint64(4)):
                    masses[firsts[0] + i, firsts[1] + j, firsts[2] + k] += values[0, i] * values[1, j] * values[2, k]


@vectorised
def _slopes(places: Array, potential: Array, factor: float, forces: Array) -> None:
    """Set the (d, n) forces to `factor` times the gradient of the interpolated potential at each point."""
    firsts, values, slopes, found = np.zeros(3, np.uint64), np.ones((3, 4)), np.zeros((3, 4)), np.empty(3)
    for point in range(places.shape[1]):
        _splines(places, point, firsts, values, slopes)
        x = y = z = 0.0
        for i in range(np.uint64(min(potential.shape[0], 4))):
            for j in range(np.uint64(min(potential.shape[1], 4))):
                level = slope = 0.0
                for k in range(np.uint64(4)):
                    value = potential[firsts[0] + i, firsts[1] + j, firsts[2] + k]
                    level, slope = level + value * values[2, k], slope + value * slopes[2, k]
                x, y = x + slopes[0, i] * values[1, j] * level, y + values[0, i] * slopes[1, j] * level
                z += values[0, i] * values[1, j] * slope
        found[0], found[1], found[2] = x, y, z
        for along in range(len(places)):
            forces[along, point] = factor * found[along + 3 - len(places)]
