"""The largest eigenpairs of a symmetric operator, by block Lanczos or block Davidson, with thick restarts.

Both methods repeat the same steps: extend a subspace by a block of vectors, take its Ritz pairs, and test their
residuals. They differ in the next block:

- `Lanczos` takes the residuals themselves, so that the subspace is a Krylov space. It suits an inverted matrix, whose
  wanted eigenvalues stand far apart.
- `Davidson` takes the preconditioned residuals. It needs only products with the matrix and a rough inverse of it.
"""

from dataclasses import dataclass

import numpy as np

from mfpipe.arrays import Array
from mfpipe.errors import ConvergenceError
from mfpipe.solvers.eigen.solver_state import Saver
from mfpipe.solvers.eigen.subspace import Subspace
from mfpipe.solvers.eigen.vectors import TINY, Operator, Space, Vectors, norms
from mfpipe.store import Step

FEWEST_STEPS = 3  # Until then, the subspace is too small for its estimate of the next eigenvalue to be trusted.


@dataclass(frozen=True)
class Accuracy:
    angle: float = 1e-4  # A residual, over the gap to the next eigenvalue, bounds the angle to the true subspace.
    tie: float = 1e-3  # Eigenvalues closer than this, relatively, count as one: any mixture of them is as good.
    floor: float = 0  # So do those closer than this: absolutely for Davidson, as a share of the largest for Lanczos.
    most_steps: int = 300


@dataclass(frozen=True)
class Eigenproblem:
    space: Space
    operator: Operator  # From (n, b) to (n, b).
    null: Vectors  # (n, 1): a unit vector to stay orthogonal to, or zeros.
    accuracy: Accuracy = Accuracy()
    precondition: Operator | None = None  # If there is one, the method is Davidson's.


@dataclass(frozen=True)
class Eigenpairs:
    values: Array  # (count,), descending
    vectors: Vectors  # (n, count)
    following: float  # An estimate of the next eigenvalue, from below.
    residual: float  # The largest residual norm, over its eigenvalue.
    angle: float  # The largest residual norm, over its gap.
    steps: int


def basis_size(count: int) -> int:
    """The columns that the subspace may reach. A restart keeps half, which leaves room for a few more blocks."""
    return max(20, 5 * count)


def largest_eigenpairs(problem: Eigenproblem, count: int, state: Step | None = None) -> Eigenpairs:
    """The `count` largest eigenpairs. A block that wide finds repeated eigenvalues, which one vector would miss.

    A solve that was cut off goes on from what it saved in `state`, and ends in the same bits. Vectors in the store
    need no `state`.
    """
    space, accuracy, saver = problem.space, problem.accuracy, Saver(state)
    method = Lanczos(space) if problem.precondition is None else Davidson(problem.precondition)
    size, width = basis_size(count), count + method.extra_vectors
    dimension = space.n - 1  # Of the complement of the null vector.
    if space.n <= 3 * size:  # A small problem is solved exactly, by one block that spans everything.
        size = width = dimension

    subspace = Subspace(space, problem.operator, problem.null, size)
    block = space.random(width, 0)
    previous = np.zeros((0, width))  # The last step's Ritz vectors, as coordinates in the basis.
    if saved := saver.latest():
        subspace.restore(saved)
        block, previous = saved["block"].T, saved["before"]

    for step in range(saver.reached + 1, accuracy.most_steps + 1):
        # Extend the subspace. One orthogonalisation is not enough when the block lies nearly inside it.
        for _ in range(2):
            block = space.orthonormal(subspace.complement(block))
        subspace.extend(block, width)

        # Take the leading Ritz pairs. The block now holds their residuals.
        values, coordinates = subspace.rayleigh_ritz()
        leading = coordinates[:, :width]
        vectors = subspace.vectors(leading)
        block = subspace.residuals(values[:width], leading, vectors)
        block = method.clean_residuals(subspace, block)

        # Test them.
        residual_norms = norms(space, block)
        following = float(values[count]) if subspace.used > count else -np.inf
        ties = accuracy.tie * np.abs(values[:count]) + accuracy.floor * method.floor_unit(values)
        residual, angle = _errors(values[:count], following, residual_norms[:count], ties)
        if subspace.used == dimension or (step >= FEWEST_STEPS and angle <= accuracy.angle):
            return Eigenpairs(values[:count], vectors[:, :count], following, residual, angle, step)

        # Restart if another block would not fit.
        if subspace.used + width > size:
            best_half = np.eye(subspace.used, size // 2)
            kept = method.kept_at_restart(best_half, coordinates, previous)
            subspace.restart(values, coordinates, kept)
            previous = kept[:width].T
        else:
            previous = leading

        # Choose the next block. A residual of exactly zero gives no direction, so a random one takes its place.
        block = method.next_block(block)
        if not residual_norms.all():
            block = block + space.random(width, step) * (residual_norms == 0)
        if saver.due:
            saver.save(step, {"block": block.T, "before": previous} | subspace.state())
    raise ConvergenceError(
        f"The eigensolve did not converge in {accuracy.most_steps:,} steps. "
        "Try --solver direct, more --n-neighbors, or other --n-components."
    )


def _errors(values: Array, following: float, residual_norms: Array, ties: Array) -> tuple[float, float]:
    """The `residual` and the `angle` of `Eigenpairs`. No eigenvalue or gap counts as less than its tie."""
    least = ties + TINY
    sizes, gaps = np.maximum(np.abs(values), least), np.maximum(values - following, least)
    return float((residual_norms / sizes).max()), float((residual_norms / gaps).max())


@dataclass(frozen=True)
class Lanczos:
    """Block Lanczos, with full orthogonalisation."""

    space: Space
    extra_vectors = 0

    def clean_residuals(self, subspace: Subspace, residuals: Vectors) -> Vectors:
        """True residuals are orthogonal to the subspace. What lies inside it is the error of an inexact inverse."""
        return self.space.held(subspace.complement(residuals))

    def floor_unit(self, values: Array) -> float:
        """What `Accuracy.floor` is a multiple of: the largest Ritz value."""
        return float(values[0])

    def kept_at_restart(self, best: Array, coordinates: Array, previous: Array) -> Array:
        """The best Ritz vectors alone."""
        return best

    def next_block(self, residuals: Vectors) -> Vectors:
        return residuals


@dataclass(frozen=True)
class Davidson:
    """Block Davidson, with the "+k" restarts of Stathopoulos (2007)."""

    precondition: Operator
    extra_vectors = 1  # Without an inverse, the next eigenvalue needs its own vector before the gap can be trusted.

    def clean_residuals(self, subspace: Subspace, residuals: Vectors) -> Vectors:
        """Products with the matrix are exact but for rounding, so there is nothing to remove."""
        return residuals

    def floor_unit(self, values: Array) -> float:
        """`Accuracy.floor` is absolute, since the wanted eigenvalues are those nearest to zero."""
        return 1.0

    def kept_at_restart(self, best: Array, coordinates: Array, previous: Array) -> Array:
        """The best Ritz vectors and the last step's too, which makes the method converge like conjugate gradients.

        `best` and the result are combinations of the Ritz vectors. `coordinates` and `previous` are in the basis.
        """
        previous_in_ritz_vectors = coordinates[: len(previous)].T @ previous
        return np.asarray(np.linalg.qr(np.hstack([best, previous_in_ritz_vectors]))[0])

    def next_block(self, residuals: Vectors) -> Vectors:
        return self.precondition(residuals)
