"""Two ways to solve with a graph's matrix, which suit opposite data, and the choice between them."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg

from mfpipe.arrays import Array, Sparse
from mfpipe.errors import ConvergenceError
from mfpipe.kernels.paths import relax

TOLERANCE = 1e-9


class Solver(Protocol):
    def solve(self, right: Array, transposed: bool = False) -> Array:
        """The (n, b) solutions for (n, b) right-hand sides."""


class DirectSolver:
    """A sparse LU factor. It is small when the data has few intrinsic dimensions, so that the graph has thin cuts."""

    def __init__(self, matrix: Sparse) -> None:
        self._matrix = matrix

    @cached_property
    def _factor(self) -> Any:
        try:
            options = {"SymmetricMode": True}
            return scipy.sparse.linalg.splu(self._matrix.T, "MMD_AT_PLUS_A", diag_pivot_thresh=0.001, options=options)
        except RuntimeError as error:
            raise ConvergenceError(
                f"The graph's matrix cannot be factored ({error}). Try more --n-neighbors."
            ) from None

    def solve(self, right: Array, transposed: bool = False) -> Array:
        return self._factor.solve(right, "N" if transposed else "T")


class IterativeSolver:
    """Krylov solves without a factor. They are quick when the data has many dimensions, so that paths are short."""

    def __init__(self, matrix: Sparse, most_steps: int) -> None:
        self._matrices, self._most_steps = (matrix, matrix.T), most_steps
        # BiCGSTAB is the quickest, but can break down. Once it has, the steadier method takes over for good.
        self._methods: list[Callable[..., Array]] = [self._bicgstab, self._lsqr]

    def solve(self, right: Array, transposed: bool = False) -> Array:
        return np.column_stack([self._solve(self._matrices[transposed], column) for column in right.T])

    def _solve(self, matrix: Sparse, right: Array) -> Array:
        while self._methods:
            with np.errstate(all="ignore"):
                solution = self._methods[0](matrix, right)
                if np.linalg.norm(matrix @ solution - right) <= 1e3 * TOLERANCE * np.linalg.norm(right):
                    return solution
            del self._methods[0]
        raise ConvergenceError("The iterative solve did not converge. Pass --solver direct, or more --n-neighbors.")

    def _bicgstab(self, matrix: Sparse, right: Array) -> Array:
        return scipy.sparse.linalg.bicgstab(matrix, right, rtol=TOLERANCE, maxiter=self._most_steps)[0]

    def _lsqr(self, matrix: Sparse, right: Array) -> Array:
        return scipy.sparse.linalg.lsqr(
            matrix, right, atol=0, btol=TOLERANCE, conlim=0, iter_lim=10 * self._most_steps
        )[0]


def survey_levels(matrix: Sparse, root: int) -> tuple[int, int]:
    """The widest level and the number of levels of a breadth-first search: about the graph's cut, and its diameter."""
    hops = np.full(matrix.shape[0], np.inf, np.float32)
    hops[root] = 0
    steps = sp.csr_array((np.ones(matrix.nnz, np.float32), matrix.indices, matrix.indptr), shape=matrix.shape)
    relax(steps, hops, np.array([root]))
    levels = np.bincount(hops[np.isfinite(hops)].astype(np.int64))
    return int(levels.max() * len(hops) / levels.sum()), len(levels)


def solvers_for(matrix: Sparse, root: int, choice: str) -> dict[str, Solver]:
    """The solvers to try, in order, by the name of their path."""
    cut, diameter = survey_levels(matrix, root)
    direct: dict[str, Solver] = {"direct": DirectSolver(matrix)}
    if choice == "iterative":
        return {"iterative": IterativeSolver(matrix, 20_000)}
    # A factor ends in a dense block as wide as the cut. A Krylov solve crosses the graph a number of times.
    if choice == "auto" and cut**3 > 1000 * diameter * matrix.nnz:
        return {"iterative": IterativeSolver(matrix, 100 * diameter)} | direct
    return direct
