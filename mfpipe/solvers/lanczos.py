"""The largest eigenpairs of a symmetric operator, by block Lanczos with full orthogonalisation and thick restarts.

The basis grows by the residuals. Given a preconditioner for those, the same loop is Davidson's method.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from mfpipe.arrays import Array
from mfpipe.errors import ConvergenceError
from mfpipe.store import Step

Operator = Callable[[Array], Array]

WORK_PER_SAVE = 20  # The state is saved once the work since has taken this many times as long as saving it did.


@dataclass(frozen=True)
class Accuracy:
    angle: float = 1e-4  # A residual, over the gap to the next eigenvalue, bounds the angle to the true subspace.
    tie: float = (
        1e-3  # Eigenvalues closer than this, relatively, count as one: any mixture of their vectors is as good.
    )
    floor: float = 0  # So do those closer than this, or than this share of the largest.
    most_steps: int = 300


@dataclass(frozen=True)
class Eigenproblem:
    operator: Operator  # From (n, b) to (n, b).
    null: Array  # A unit vector to stay orthogonal to, or zeros.
    accuracy: Accuracy = Accuracy()
    precondition: Operator | None = None


@dataclass(frozen=True)
class Eigenpairs:
    values: Array  # (count,), descending
    vectors: Array  # (n, count)
    following: float  # An estimate of the next eigenvalue, from below.
    residual: float  # The largest residual norm, over its eigenvalue.
    angle: float  # The largest residual norm, over its gap.
    steps: int


def basis_size(count: int) -> int:
    return max(20, 5 * count)


def largest_eigenpairs(problem: Eigenproblem, count: int, state: Step | None = None) -> Eigenpairs:
    """A block as wide as `count` finds repeated eigenvalues, which a single vector would miss.

    A solve that was cut off goes on from what it saved in `state`, and ends in the same bits.
    """
    null, accuracy, n = problem.null, problem.accuracy, len(problem.null)
    # Without an inverse, the next eigenvalue needs a vector of its own before the gap can be trusted.
    width = count + (problem.precondition is not None)
    size, width = (n - 1, n - 1) if n <= 3 * basis_size(count) else (basis_size(count), width)
    basis, images, projected = np.empty((n, size), order="F"), np.empty((n, size), order="F"), np.zeros((size, size))
    block, used, first, saver = np.random.default_rng(0).standard_normal((n, width)), 0, 0, _Saver(state)
    if state and (first := max(state.finished(), default=0)):
        block, projected, used = (
            state.read_once(first, "block"),
            state.read_once(first, "projected"),
            state.read(first, "used"),
        )
        basis[:, :used], images[:, :used] = state.read_once(first, "basis").T, state.read_once(first, "images").T
    for step in range(first + 1, accuracy.most_steps + 1):
        new = slice(used, used := used + width)
        basis[:, new] = _orthonormal(np.asfortranarray(block), basis[:, : new.start], null)
        images[:, new] = problem.operator(basis[:, new])
        projected[:used, new] = basis[:, :used].T @ images[:, new]
        values, rotation = np.linalg.eigh(projected[:used, :used], "U")
        values, rotation = values[::-1], rotation[:, ::-1]

        vectors = _mixed(basis, rotation[:, :width])
        block = _mixed(images, rotation[:, :width]) - vectors * values[:width]
        if problem.precondition is None:  # What an inexact inverse leaves inside the basis is no part of the residual.
            block = _outside(block, basis[:, :used], null)
        residuals, sizes = np.linalg.norm(block, axis=0)[:count], np.abs(values[:count])
        ties = accuracy.tie * sizes + accuracy.floor * (values[0] if problem.precondition is None else 1)
        gaps = np.maximum(values[:count] - (following := values[count] if used > count else -np.inf), ties + 1e-300)
        angle = float((residuals / gaps).max())
        if used == n - 1 or (step >= 3 and angle <= accuracy.angle):
            residual = float((residuals / np.maximum(sizes, ties + 1e-300)).max())
            return Eigenpairs(values[:count], vectors[:, :count], float(following), residual, angle, step)

        if used + width > size:
            kept = size // 2
            basis[:, :kept], images[:, :kept] = _mixed(basis, rotation[:, :kept]), _mixed(images, rotation[:, :kept])
            projected[:kept, :kept], used = np.diag(values[:kept]), kept
        block = problem.precondition(block) if problem.precondition else block
        spent = ~block.any(axis=0)
        block[:, spent] = np.random.default_rng(step).standard_normal((n, np.count_nonzero(spent)))
        saver.offer(
            step, block=block, projected=projected, used=used, basis=basis[:, :used].T, images=images[:, :used].T
        )
    raise ConvergenceError(
        f"The eigensolve did not converge in {accuracy.most_steps:,} steps. "
        "Try --solver direct, more --n-neighbors, or other --n-components."
    )


class _Saver:
    def __init__(self, state: Step | None) -> None:
        self._state, self._due = state, 0.0

    def offer(self, step: int, **outputs: Array | int) -> None:
        if self._state and (started := time.monotonic()) >= self._due:
            self._state.write(step, dict(outputs))
            for earlier in self._state.finished() - {step}:
                self._state.remove(earlier)
            self._due = started + WORK_PER_SAVE * (time.monotonic() - started)


def _mixed(columns: Array, mixture: Array) -> Array:
    """The first columns times a small matrix, in column order like them."""
    return (mixture.T @ columns[:, : len(mixture)].T).T


def _outside(block: Array, basis: Array, null: Array) -> Array:
    return block - _mixed(basis, basis.T @ block) - np.outer(null @ block, null).T


def _orthonormal(block: Array, basis: Array, null: Array) -> Array:
    for _ in range(2):  # Once is not enough when the block lies nearly in the basis.
        block = scipy.linalg.qr(_outside(block, basis, null), mode="economic", overwrite_a=True, check_finite=False)[0]
    return block
