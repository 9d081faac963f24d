"""Solving with a graph's matrix without a factor. That is quick in many dimensions, where paths are short."""

import numpy as np

from mfpipe.arrays import Array, Sparse, with_values
from mfpipe.solvers.eigen.vectors import Operator, Space, Vectors

TOLERANCE = 1e-9
RESTARTS = 5
STALLED = "The iterative solve did not converge. Pass --solver direct, or more --n-neighbors."


def bicgstab(space: Space, times: Operator, right: Vectors, random: Vectors, most_steps: int) -> Vectors | None:
    """Van der Vorst (1992), on all the columns as one system. None if it fails.

    It breaks down if its residual turns orthogonal to the first one, which is likely if that is sparse. So it starts
    from a dense `random` guess, and starts again from where it broke down.
    """
    solution, goal = random * space.n**-0.5, TOLERANCE**2 * space.dots((right, right))[0]
    with np.errstate(all="ignore"):
        for _ in range(RESTARTS):
            solution, broke = _iterate(space, times, right, solution, goal, most_steps)
            if not broke:
                break
        return solution if solves(space, times, right, solution) else None


def solves(space: Space, times: Operator, right: Vectors, solution: Vectors) -> bool:
    error = times(solution) - right
    left, whole = space.dots((error, error), (right, right))
    return bool(left <= (1e3 * TOLERANCE) ** 2 * whole)


def _iterate(
    space: Space, times: Operator, right: Vectors, solution: Vectors, goal: float, most_steps: int
) -> tuple[Vectors, bool]:
    residual = shadow = direction = space.held(right - times(solution))
    (rho,) = space.dots((shadow, shadow))
    for _ in range(most_steps):
        image = times(direction)
        alpha = rho / space.dots((shadow, image))[0]
        if not np.isfinite(alpha):
            return solution, True
        turned = times(half := space.held(residual - alpha * image))
        across, square, left, shadowed, along = space.dots(
            (turned, half), (turned, turned), (half, half), (shadow, half), (shadow, turned)
        )
        omega = across / square if square else 0.0
        solution = space.held(solution + alpha * direction + omega * half)
        if left - omega * across <= goal:
            break
        before, rho = rho, shadowed - omega * along
        if not (abs(rho) > 1e-32 and abs(omega) > 1e-32):
            return solution, True
        residual = half - omega * turned
        direction = space.held(residual + (rho / before * alpha / omega) * (direction - omega * image))
    return solution, False


def most_visited(matrix: Sparse, eligible: Array) -> tuple[float, int]:
    """The eligible row where a random walk is likeliest to be, after its share of the visits."""
    walk = with_values(matrix, np.abs(matrix.data))
    visits, totals = np.ones(matrix.shape[0]), walk.sum(axis=1)
    for _ in range(8):
        visits = (visits / totals) @ walk
    row = int(np.argmax(visits * eligible))
    return float(visits[row] * eligible[row]), row
