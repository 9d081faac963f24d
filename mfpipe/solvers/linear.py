"""Two ways to solve with a graph's matrix, which suit opposite data, and the choice between them."""

import math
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


def survey_levels(matrix: Sparse, root: int, n: int) -> tuple[int, int]:
    """About the cut and diameter of a piece of n rows: the widest level of a breadth-first search, and the levels."""
    hops = np.full(matrix.shape[0], np.inf, np.float32)
    hops[root] = 0
    steps = sp.csr_array((np.ones(matrix.nnz, np.float32), matrix.indices, matrix.indptr), shape=matrix.shape)
    relax(steps, hops, np.array([root]))
    levels = np.bincount(hops[np.isfinite(hops)].astype(np.int64))
    return int(levels.max() * min(n / levels.sum(), 2)), len(levels)


def factor_bytes(n: float, entries: float, cut: float) -> float:
    """A fit to SuperLU's measured peaks: the fill of a flat sheet, and the dense blocks of the widest cuts."""
    return 2.1 * n * (entries / n) ** 1.5 * math.log2(n + 2) + 40 * cut**2


def paths_for(n: float, entries: float, cut: float, diameter: float, choice: str, room: float) -> list[str]:
    """The paths to try, in order, given the memory that is left for a factor."""
    if choice != "auto":
        return [choice]
    fits = factor_bytes(n, entries, cut) <= room
    # A factor ends in a dense block as wide as the cut. A Krylov solve crosses the graph a number of times.
    return ["iterative", *["direct"] * fits] if cut**3 > 1000 * diameter * entries else ["direct"]


def solvers_for(matrix: Sparse, choice: str, room: float) -> dict[str, Solver]:
    cut, diameter = survey_levels(matrix, 0, matrix.shape[0])
    paths = paths_for(matrix.shape[0], matrix.nnz, cut, diameter, choice, room)
    most_steps = 100 * diameter if len(paths) > 1 else 20_000
    return {path: DirectSolver(matrix) if path == "direct" else IterativeSolver(matrix, most_steps) for path in paths}
