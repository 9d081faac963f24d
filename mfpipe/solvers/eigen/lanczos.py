"""The largest eigenpairs of a symmetric operator, by block Lanczos with full orthogonalisation and thick restarts.

The basis grows by the residuals. Given a preconditioner for those, the same loop is Davidson's method. Its
restarts also keep the step before's vectors, which makes it converge like conjugate gradients (Stathopoulos, 2007).
"""

from dataclasses import dataclass

import numpy as np

from mfpipe.arrays import Array
from mfpipe.errors import ConvergenceError
from mfpipe.solvers.eigen.solver_state import Saver
from mfpipe.solvers.eigen.vectors import Operator, Space, Vectors, norms, outside
from mfpipe.store import Step


@dataclass(frozen=True)
class Accuracy:
    angle: float = 1e-4  # A residual, over the gap to the next eigenvalue, bounds the angle to the true subspace.
    tie: float = 1e-3  # Eigenvalues closer than this, relatively, count as one: any mixture of them is as good.
    floor: float = 0  # So do those closer than this, or than this share of the largest.
    most_steps: int = 300


@dataclass(frozen=True)
class Eigenproblem:
    space: Space
    operator: Operator  # From (n, b) to (n, b).
    null: Vectors  # One unit column to stay orthogonal to, or zeros.
    accuracy: Accuracy = Accuracy()
    precondition: Operator | None = None


@dataclass(frozen=True)
class Eigenpairs:
    values: Array  # (count,), descending
    vectors: Vectors  # (n, count)
    following: float  # An estimate of the next eigenvalue, from below.
    residual: float  # The largest residual norm, over its eigenvalue.
    angle: float  # The largest residual norm, over its gap.
    steps: int


def basis_size(count: int) -> int:
    return max(20, 5 * count)


def largest_eigenpairs(problem: Eigenproblem, count: int, state: Step | None = None) -> Eigenpairs:
    """A block as wide as `count` finds repeated eigenvalues, which a single vector would miss.

    A solve that was cut off goes on from what it saved in `state`, and ends in the same bits. Vectors in the store
    need no `state`.
    """
    space, null, accuracy, n = problem.space, problem.null, problem.accuracy, problem.space.n
    # Without an inverse, the next eigenvalue needs a vector of its own before the gap can be trusted.
    width = count + (problem.precondition is not None)
    size, width = (n - 1, n - 1) if n <= 3 * basis_size(count) else (basis_size(count), width)
    basis, images, projected = space.empty(size), space.empty(size), np.zeros((size, size))
    block, used, saver = space.random(width, 0), 0, Saver(state)
    before = np.zeros((0, width))  # The step before's vectors, as mixtures of the basis.
    if saved := saver.latest():
        block, projected, before, used = saved["block"].T, saved["projected"], saved["before"], saved["used"]
        basis[:, :used], images[:, :used] = saved.pop("basis").T, saved.pop("images").T

    for step in range(saver.reached + 1, accuracy.most_steps + 1):
        new = slice(used, used := used + width)
        for _ in range(2):  # Once is not enough when the block lies nearly in the basis.
            block = space.orthonormal(outside(space, block, *[basis[:, : new.start]] * bool(new.start), null))
        basis[:, new] = block
        images[:, new] = space.held(problem.operator(basis[:, new]))
        projected[:used, new] = space.inner(basis[:, :used], images[:, new])
        values, rotation = np.linalg.eigh(projected[:used, :used], "U")
        values, rotation = values[::-1], rotation[:, ::-1]
        vectors = space.mixed(basis, rotation[:, :width])
        block = space.held(space.mixed(images, rotation[:, :width]) - vectors * values[:width])
        if problem.precondition is None:  # What an inexact inverse leaves inside the basis is no part of the residual.
            block = space.held(outside(space, block, basis[:, :used], null))

        lengths, sizes = norms(space, block), np.abs(values[:count])
        ties = accuracy.tie * sizes + accuracy.floor * (values[0] if problem.precondition is None else 1)
        gaps = np.maximum(values[:count] - (following := values[count] if used > count else -np.inf), ties + 1e-300)
        angle = float((lengths[:count] / gaps).max())
        if used == n - 1 or (step >= 3 and angle <= accuracy.angle):
            residual = float((lengths[:count] / np.maximum(sizes, ties + 1e-300)).max())
            return Eigenpairs(values[:count], vectors[:, :count], float(following), residual, angle, step)

        earlier, before = before, rotation[:, :width]
        if used + width > size:
            kept = np.eye(used, size // 2)  # As mixtures of the present vectors.
            if problem.precondition:
                kept = np.linalg.qr(np.hstack([kept, rotation[: len(earlier)].T @ earlier]))[0]
            used, before = kept.shape[1], kept[:width].T
            for columns in (basis, images):
                columns[:, :used] = space.held(space.mixed(columns, rotation @ kept))
            projected[:used, :used] = kept.T * values @ kept
        block = problem.precondition(block) if problem.precondition else block
        if not lengths.all():
            block = block + space.random(width, step) * (lengths == 0)
        if saver.due:
            tall = {"block": block.T, "basis": basis[:, :used].T, "images": images[:, :used].T}
            saver.save(step, tall | {"projected": projected, "before": before, "used": used})
    raise ConvergenceError(
        f"The eigensolve did not converge in {accuracy.most_steps:,} steps. "
        "Try --solver direct, more --n-neighbors, or other --n-components."
    )
