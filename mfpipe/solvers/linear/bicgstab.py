"""Solving with a graph's matrix without a factor. That is quick in many dimensions, where paths are short."""

import numpy as np

from mfpipe.arrays import Array, Sparse, with_values
from mfpipe.solvers.eigen.vectors import Operator, Space, Vectors

TOLERANCE = 1e-9  # The residual's norm, over that of the right-hand side.
RESTARTS = 5  # Attempts in all, each going on from the last one's breakdown.
BREAKDOWN = 1e-32  # The recurrence divides by rho and omega, so it ends when either is this small.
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
    """Whether the true residual is small. It may be 1,000 times the tolerance, since the recurrence's drifts from
    it."""
    error = times(solution) - right
    error_square, right_square = space.dots((error, error), (right, right))
    return bool(error_square <= (1e3 * TOLERANCE) ** 2 * right_square)


def _iterate(
    space: Space, times: Operator, right: Vectors, solution: Vectors, goal: float, most_steps: int
) -> tuple[Vectors, bool]:
    """The solution so far, and whether the recurrence broke down. `goal` is a squared norm of the residual.

    The names rho, alpha, omega, s and t are the paper's.
    """
    residual = shadow = direction = space.held(right - times(solution))
    (rho,) = space.dots((shadow, shadow))
    for _ in range(most_steps):
        image = times(direction)
        alpha = rho / space.dots((shadow, image))[0]
        if not np.isfinite(alpha):
            return solution, True
        s = space.held(residual - alpha * image)
        t = times(s)
        # All the inner products at once, since out of core each call is a pass over the store.
        t_s, t_t, s_s, shadow_s, shadow_t = space.dots((t, s), (t, t), (s, s), (shadow, s), (shadow, t))
        omega = t_s / t_t if t_t else 0.0
        solution = space.held(solution + alpha * direction + omega * s)
        residual_square = s_s - omega * t_s
        if residual_square <= goal:
            break
        last_rho, rho = rho, shadow_s - omega * shadow_t
        if not (abs(rho) > BREAKDOWN and abs(omega) > BREAKDOWN):
            return solution, True
        residual = s - omega * t
        direction = space.held(residual + (rho / last_rho * alpha / omega) * (direction - omega * image))
    return solution, False


def most_visited(matrix: Sparse, eligible: Array) -> tuple[float, int]:
    """The visits and the position of the eligible row where a short random walk is likeliest to end."""
    walk = with_values(matrix, np.abs(matrix.data))
    visits, totals = np.ones(matrix.shape[0]), walk.sum(axis=1)
    for _ in range(8):
        visits = (visits / totals) @ walk
    row = int(np.argmax(visits * eligible))
    return float(visits[row] * eligible[row]), row
