"""The largest eigenpairs of a symmetric operator, by block Lanczos with full orthogonalisation and thick restarts."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from mfpipe.arrays import Array
from mfpipe.errors import ConvergenceError
from mfpipe.store import Step

Operator = Callable[[Array], Array]

MOST_STEPS = 300


@dataclass(frozen=True)
class Accuracy:
    angle: float  # A residual, over the gap to the next eigenvalue, bounds the angle to the true subspace.
    tie: float  # Eigenvalues closer than this, relatively, count as one: any mixture of their vectors is as good.
    floor: float = 0  # So do those closer than this share of the largest.


TIGHT = Accuracy(angle=1e-4, tie=1e-3)


@dataclass(frozen=True)
class Eigenpairs:
    values: Array  # (count + 1,), descending: the wanted ones, and an estimate of the next.
    vectors: Array  # (n, count)
    residual: float  # The largest residual norm, over its eigenvalue.
    angle: float  # The largest residual norm, over its gap.
    steps: int


def basis_size(count: int) -> int:
    return max(20, 5 * count)


def largest_eigenpairs(
    operator: Operator, null: Array, count: int, state: Step | None = None, accuracy: Accuracy = TIGHT
) -> Eigenpairs:
    """`count` eigenpairs orthogonal to `null`, a unit or zero vector. The operator maps (n, b) to (n, b).

    A block as wide as `count` finds repeated eigenvalues, which a single vector would miss. Each product is saved in
    `state`, so a solve that was cut off replays them and goes on.
    """
    n, rng = len(null), np.random.default_rng(0)
    size, width = (n - 1, n - 1) if n <= 3 * basis_size(count) else (basis_size(count), count)
    basis, images = np.empty((n, size), order="F"), np.empty((n, size), order="F")
    projected, used = np.zeros((size, size)), 0
    block = rng.standard_normal((n, width))
    saved = state.finished() if state else set()
    for step in range(MOST_STEPS):
        if state and step in saved:
            block, image = state.read_once(step, "block"), state.read_once(step, "image")
        else:
            saved = set()
            block = _orthonormal(block, basis[:, :used], null)
            image = operator(block)
            if state:
                state.write(step, {"block": block, "image": image})
        new = slice(used, used + width)
        basis[:, new], images[:, new], used = block, image, used + width
        projected[:used, new] = basis[:, :used].T @ image
        values, rotation = np.linalg.eigh(projected[:used, :used], "U")
        values, rotation = values[::-1], rotation[:, ::-1]

        vectors = basis[:, :used] @ rotation[:, :count]
        block = images[:, :used] @ rotation[:, :count] - vectors * values[:count]
        block -= basis[:, :used] @ (basis[:, :used].T @ block) + np.outer(null, null @ block)
        residuals = np.linalg.norm(block, axis=0)
        following = values[count] if used > count else 0.0
        gaps = np.maximum(values[:count] - following, accuracy.tie * values[:count] + accuracy.floor * values[0])
        angle = float((residuals / gaps).max())
        if used == n - 1 or (used >= 3 * count and 0 <= angle <= accuracy.angle):
            residual = float((residuals / np.maximum(values[:count], gaps)).max())
            return Eigenpairs(np.append(values[:count], following), vectors, residual, angle, step + 1)

        if used + width > size:
            kept = size // 2
            basis[:, :kept] = basis[:, :used] @ rotation[:, :kept]
            images[:, :kept] = images[:, :used] @ rotation[:, :kept]
            projected[:kept, :kept], used = np.diag(values[:kept]), kept
        block[:, residuals == 0] = rng.standard_normal((n, np.count_nonzero(residuals == 0)))
    raise ConvergenceError(
        f"The eigensolve did not converge in {MOST_STEPS} steps (residual over gap {angle:.1e}). "
        "Try more --n-neighbors, or other --n-components."
    )


def _orthonormal(block: Array, basis: Array, null: Array) -> Array:
    for _ in range(2):  # Once is not enough when the block lies nearly in the basis.
        block = block - basis @ (basis.T @ block) - np.outer(null, null @ block)
        block = scipy.linalg.qr(block, mode="economic", check_finite=False)[0]
    return block
