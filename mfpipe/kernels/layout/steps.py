"""From forces to moves: the optimisers of UMAP and t-SNE.

Each takes the (d, m) forces on the rows from `first` of the (d, n) points, and puts their new places in `moved`.
"""

from typing import Any

import numpy as np

from mfpipe.arrays import Array
from mfpipe.kernels.jit import vectorised

MOMENTUM = np.float32(0.8)
LONGEST_STEP = np.float32(5)  # Of one point in one iteration of t-SNE.


@vectorised
def adam_step(
    forces: Array, rate: Any, points: Array, first: int, means: Array, squares: Array, moved: Array, at: int
) -> None:
    """Adam (Kingma and Ba, 2015), with β₁ = 0.5 and β₂ = 0.9. `means` and `squares` are its moments of the forces.

    In those and in `moved`, the rows start at `at`.
    """
    for axis in range(len(forces)):
        force, here = forces[axis], points[axis, first:]
        mean, square, there = means[axis, at:], squares[axis, at:], moved[axis, at:]
        for row in range(len(force)):
            mean[row] += np.float32(0.5) * (force[row] - mean[row])
            square[row] += np.float32(0.1) * (force[row] * force[row] - square[row])
            there[row] = here[row] + rate * mean[row] / (np.sqrt(square[row]) + np.float32(1e-7))


@vectorised
def momentum_step(forces: Array, points: Array, first: int, steps: Array, gains: Array, moved: Array) -> None:
    """Momentum, with a gain for each coordinate that grows for as long as its force keeps its sign (Jacobs, 1988)."""
    squares = np.zeros(forces.shape[1], np.float32)
    for axis in range(len(forces)):
        force, step, gain = forces[axis], steps[axis], gains[axis]
        for row in range(len(force)):
            grown, shrunk = gain[row] + np.float32(0.2), np.float32(0.8) * gain[row] + np.float32(0.01)
            gain[row] = grown if force[row] * step[row] > 0 else shrunk
            step[row] = MOMENTUM * step[row] + gain[row] * force[row]
            squares[row] += step[row] * step[row]
    for axis in range(len(forces)):
        here, step, there = points[axis, first:], steps[axis], moved[axis]
        for row in range(len(squares)):
            step[row] /= max(np.sqrt(squares[row]) / LONGEST_STEP, np.float32(1))
            there[row] = here[row] + step[row]
