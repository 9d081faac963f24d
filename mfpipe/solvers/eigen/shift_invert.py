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

SHIFT = 1e-14  # Times the mean diagonal, it makes the matrix regular. That is just above rounding.
LAST_CHANCE_STEPS = 20_000  # The limit of an iteration when no other path is left to try.

type Solve = Callable[[Vectors, bool], Vectors]  # solve(b, transposed) is A⁻¹b, or A⁻ᵀb. Both are (n, b).


class System(Protocol):
    """A piece's matrix A, normalised as D^-½ A D^-½ if it has masses D. It is in memory or out of core."""

    @property
    def space(self) -> Space: ...

    @property
    def null(self) -> Vectors:
        """The null vector D^½·1, normalised. Shape (n, 1)."""

    @property
    def mean_diagonal(self) -> float: ...

    def pinned(self, most_steps: int, patient: bool) -> tuple[Solve, Vectors]:
        """A solver for the matrix with 1 added to one diagonal entry, and that row's (n, 1) unit vector.

        The row lies in the closed class, which makes the matrix regular. An iterative solver takes at most
        `most_steps`. If `patient`, it may then fall back on a slower method.
        """

    def shifted(self, shift: float) -> Solve:
        """A solver that factors the symmetric matrix A + shift I."""

    def times(self, block: Vectors) -> Vectors:
        """The matrix times an (n, b) block."""

    def rough_inverse(self) -> Operator:
        """A preconditioner for the matrix."""


def pose(
    kind: Kind, path: str, system: System, shape: Shape, last_chance: bool
) -> tuple[Eigenproblem, Callable[[Array], Array]]:
    """A problem whose largest eigenvalues belong to the matrix's smallest, and the function that maps them back.

    Its eigenvectors are D^½ times the wanted ones. `last_chance` says that no other path will be tried after this one.
    """
    space, null, shift = system.space, system.null, SHIFT * system.mean_diagonal
    if kind == "normal":
        most_steps = LAST_CHANCE_STEPS if last_chance else int(100 * shape.diameter)
        return _normal(system, most_steps, last_chance), np.reciprocal
    if path == "direct":  # Lanczos on (A + shift I)⁻¹.
        solve = system.shifted(shift)
        problem = Eigenproblem(space, lambda block: outside(space, solve(block, False), null), null)
        return problem, lambda values: np.maximum(1 / values - shift, 0)
    # Davidson on -A.
    precondition = system.rough_inverse()
    accuracy = Accuracy(angle=1e-3, floor=1e3 * shift, most_steps=LAST_CHANCE_STEPS if last_chance else 3000)
    return Eigenproblem(space, lambda block: system.times(block) * -1, null, accuracy, precondition), np.abs


def _normal(system: System, most_steps: int, last_chance: bool) -> Eigenproblem:
    """The pseudo-inverse of AᵀA, for vectors of mean zero.

    AᵀA is never formed: its wanted eigenvalues reach 1e-14, below its own rounding. Pinning one row makes A regular,
    and two solves with that do instead, with the left null vector of A removed in between.
    """
    space, (solve, unit) = system.space, system.pinned(most_steps, last_chance)
    left_null = solve(unit, True)
    left_null = left_null * (1 / norms(space, left_null))

    def apply(block: Vectors) -> Vectors:
        in_range = outside(space, solve(block, True), left_null)
        return outside(space, solve(in_range, False), system.null)

    return Eigenproblem(space, apply, system.null)
