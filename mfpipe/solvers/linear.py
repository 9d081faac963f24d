"""Two ways to solve with a graph's matrix, which suit opposite data."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np
import scipy.sparse.linalg

from mfpipe.arrays import Array, Sparse
from mfpipe.errors import ConvergenceError
from mfpipe.kernels.products import by_pairs, times_pair

TOLERANCE = 1e-9
RESTARTS = 5


class Solver(Protocol):
    def solve(self, right: Array, transposed: bool = False) -> Array:
        """The (n, b) solutions for (n, b) right-hand sides."""


class DirectSolver:
    """A sparse LU factor. It is small when the data has few intrinsic dimensions, so that the graph has thin cuts."""

    def __init__(self, matrix: Sparse, pivot: bool) -> None:
        """A positive definite matrix needs no pivoting."""
        try:
            # Narrower panels than SuperLU's own suit a graph's small supernodes. Wider ones would overrun its buffers.
            options = {"SymmetricMode": True, "PanelSize": 6, "Relax": 1}
            self._factor = scipy.sparse.linalg.splu(
                matrix.T, "MMD_AT_PLUS_A", diag_pivot_thresh=1e-3 * pivot, options=options
            )
        except RuntimeError as error:
            raise ConvergenceError(
                f"The graph's matrix cannot be factored ({error}). Try more --n-neighbors."
            ) from None

    def solve(self, right: Array, transposed: bool = False) -> Array:
        return self._factor.solve(right, "N" if transposed else "T")


class IterativeSolver:
    """Krylov solves without a factor. They are quick when the data has many dimensions, so that paths are short."""

    def __init__(self, matrix: Sparse, most_steps: int, patient: bool) -> None:
        self._matrices, self._most_steps = (matrix, matrix.T.tocsr()), most_steps
        # BiCGSTAB is the quickest, but can fail. If there is no other path, a slow and steady method then takes over.
        self._methods: list[Callable[..., Array]] = [self._bicgstab, *[self._lsqr] * patient]

    def solve(self, right: Array, transposed: bool = False) -> Array:
        """Two columns at a time, scaled alike, as one system of twice the size."""
        n, scales = len(right), np.linalg.norm(right, axis=0) + 1e-300
        forward, backward = (partial(times_pair, self._matrices[side]) for side in (transposed, not transposed))
        doubled = scipy.sparse.linalg.LinearOperator((2 * n, 2 * n), forward, backward, dtype=np.float64)
        return by_pairs(partial(self._solve, doubled), right / scales) * scales

    def _solve(self, matrix: Any, right: Array) -> Array:
        while self._methods:
            with np.errstate(all="ignore"):
                solution = self._methods[0](matrix, right)
                if np.linalg.norm(matrix @ solution - right) <= 1e3 * TOLERANCE * np.linalg.norm(right):
                    return solution
            del self._methods[0]
        raise ConvergenceError("The iterative solve did not converge. Pass --solver direct, or more --n-neighbors.")

    def _bicgstab(self, matrix: Any, right: Array) -> Array:
        """It breaks down if its residual turns orthogonal to the first one, which is likely if that is sparse. So it
        starts from a dense guess, and starts again from where it broke down."""
        solution = np.random.default_rng(0).standard_normal(len(right)) / np.sqrt(len(right))
        for _ in range(RESTARTS):
            solution, status = scipy.sparse.linalg.bicgstab(
                matrix, right, solution, rtol=TOLERANCE, maxiter=self._most_steps
            )
            if status >= 0:
                break
        return solution

    def _lsqr(self, matrix: Any, right: Array) -> Array:
        limit = 10 * self._most_steps
        return scipy.sparse.linalg.lsqr(matrix, right, atol=0, btol=TOLERANCE, conlim=0, iter_lim=limit)[0]
