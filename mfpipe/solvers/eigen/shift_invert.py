"""The three kinds of matrix whose smallest eigenvectors methods want, and the two paths to them for each.

- "normal": AᵀA, given A, whose rows sum to zero. Each piece must have one closed class.
- "laplacian": L y = λ D y, given L and the masses D.
- "alignment": a positive semidefinite sum of patches' matrices, with the constant vector as null vector.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from mfpipe.arrays import Array
from mfpipe.solvers.eigen.lanczos import Accuracy, Eigenproblem
from mfpipe.solvers.eigen.solver_choice import Kind, Shape
from mfpipe.solvers.eigen.vectors import Operator, Space, Vectors, norms, outside

SHIFT = 1e-14  # Of the mean diagonal: just above the rounding of a symmetric matrix.

type Solve = Callable[[Vectors, bool], Vectors]  # With the matrix, or if told to with its transpose.


class System(Protocol):
    """A piece's matrix, divided on both sides by the roots of any masses."""

    @property
    def space(self) -> Space: ...

    @property
    def null(self) -> Vectors:
        """Those roots, as one column of unit length."""

    @property
    def mean_diagonal(self) -> float: ...

    def pinned(self, most_steps: int, patient: bool) -> tuple[Solve, Vectors]:
        """The matrix with 1 added to a diagonal entry in its closed class, and that row's unit vector."""

    def shifted(self, shift: float) -> Solve:
        """The factor of a symmetric matrix with this much added to its diagonal."""

    def times(self, block: Vectors) -> Vectors: ...

    def rough_inverse(self) -> Operator: ...


def pose(
    kind: Kind, path: str, system: System, shape: Shape, last_chance: bool
) -> tuple[Eigenproblem, Callable[[Array], Array]]:
    """A problem whose eigenvectors are the wanted ones times the root of the mass, and how its eigenvalues turn into
    those of the matrix."""
    space, null, shift = system.space, system.null, SHIFT * system.mean_diagonal
    if kind == "normal":
        return _normal(system, 20_000 if last_chance else int(100 * shape.diameter), last_chance), np.reciprocal
    if path == "direct":
        solve = system.shifted(shift)
        problem = Eigenproblem(space, lambda block: outside(space, solve(block, False), null), null)
        return problem, lambda values: np.maximum(1 / values - shift, 0)
    precondition = system.rough_inverse()
    accuracy = Accuracy(angle=1e-3, floor=1e3 * shift, most_steps=20_000 if last_chance else 3000)
    return Eigenproblem(space, lambda block: system.times(block) * -1, null, accuracy, precondition), np.abs


def _normal(system: System, most_steps: int, last_chance: bool) -> Eigenproblem:
    """The pseudo-inverse of AᵀA, for vectors of mean zero.

    AᵀA is never formed: its wanted eigenvalues reach 1e-14, below its own rounding. Pinning one row makes A regular,
    and two solves with that do instead, with the left null vector of A removed in between.
    """
    space, (solve, unit) = system.space, system.pinned(most_steps, last_chance)
    left = solve(unit, True)
    left = left * (1 / norms(space, left))

    def apply(block: Vectors) -> Vectors:
        return outside(space, solve(outside(space, solve(block, True), left), False), system.null)

    return Eigenproblem(space, apply, system.null)
