"""The three kinds of matrix whose smallest eigenvectors methods want, and the two paths to them for each.

- "normal": AᵀA, given A, whose rows sum to zero. Each piece must have one closed class.
- "laplacian": L y = λ D y, given L and the masses D.
- "alignment": a positive semidefinite sum of patches' matrices, with the constant vector as null vector.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from mfpipe.arrays import Array, Sparse, entry_rows
from mfpipe.kernels.paths import relax
from mfpipe.kernels.products import by_pairs, times_pair
from mfpipe.solvers.lanczos import Accuracy, Eigenproblem
from mfpipe.solvers.linear import DirectSolver, IterativeSolver, Solver
from mfpipe.solvers.multigrid import multigrid

Kind = Literal["normal", "laplacian", "alignment"]

SHIFT = 1e-14  # Of the mean diagonal: just above the rounding of a symmetric matrix.
QUICK_TO_FACTOR = 5000  # Rows.


@dataclass(frozen=True)
class Shape:
    """Of a piece's graph."""

    n: float
    entries: float
    cut: float  # The widest level of a breadth-first search.
    diameter: float  # The number of levels.

    @classmethod
    def of(cls, matrix: Sparse, root: int, n: int) -> "Shape":
        hops = np.full(matrix.shape[0], np.inf, np.float32)
        hops[root] = 0
        steps = sp.csr_array((np.ones(matrix.nnz, np.float32), matrix.indices, matrix.indptr), shape=matrix.shape)
        relax(steps, hops, np.array([root]))
        levels = np.bincount(hops[np.isfinite(hops)].astype(np.int64))
        return cls(n, matrix.nnz, int(levels.max() * min(n / levels.sum(), 2)), len(levels))

    @property
    def is_thick(self) -> bool:
        """A factor ends in a dense block as wide as the cut. A Krylov solve crosses the graph a number of times."""
        return self.cut**3 > 1000 * self.diameter * self.entries

    @property
    def factor_bytes(self) -> float:
        """A fit to SuperLU's measured peaks: the fill of a flat sheet, and the dense blocks of the widest cuts."""
        return 8.1 * self.entries * math.log2(self.n + 2) + 40 * self.cut**2

    def paths(self, kind: Kind, choice: str, room: float) -> list[str]:
        """The paths to try, in order, given the memory that is left for a factor."""
        if choice != "auto":
            return [choice]
        if self.is_thick or (kind == "laplacian" and self.n > QUICK_TO_FACTOR):
            return ["iterative", *["direct"] * (self.factor_bytes <= room)]
        return ["direct"]


# A problem, and how its eigenvalues turn into those of the matrix.
Posed = tuple[Eigenproblem, Callable[[Array], Array]]


def pose(kind: Kind, path: str, matrix: Sparse, mass: Array, shape: Shape, last_chance: bool) -> Posed:
    """The problem's eigenvectors are the wanted ones times the root of the mass."""
    root = np.sqrt(mass)
    null = root / np.linalg.norm(root)
    if kind == "normal":
        return _normal(
            matrix, null, path, 20_000 if last_chance else int(100 * shape.diameter), last_chance
        ), np.reciprocal
    if kind == "laplacian":
        scaled = matrix.data / root[entry_rows(matrix)] / root[matrix.indices]
        matrix = sp.csr_array((scaled, matrix.indices, matrix.indptr), shape=matrix.shape)
    diagonal = matrix.diagonal()
    shift = SHIFT * diagonal.mean()
    if path == "direct":
        matrix.setdiag(diagonal + shift)  # In place, since no path is tried after this one.
        factor = DirectSolver(matrix, pivot=False)
        return Eigenproblem(_deflated(factor, null), null), lambda values: np.maximum(1 / values - shift, 0)
    # Multigrid suits a thin graph. On a thick one its coarse levels fill in, and short paths make it needless.
    thin = kind == "laplacian" and not shape.is_thick
    precondition = multigrid(matrix, null) if thin else lambda block: block / (diagonal + shift)[:, None]
    accuracy = Accuracy(angle=1e-3, floor=1e3 * shift, most_steps=20_000 if last_chance else 3000)
    return Eigenproblem(
        lambda block: -by_pairs(partial(times_pair, matrix), block), null, accuracy, precondition
    ), np.abs


def _deflated(factor: Solver, null: Array) -> Callable[[Array], Array]:
    def apply(block: Array) -> Array:
        solved = factor.solve(block)
        return solved - np.outer(null, null @ solved)

    return apply


def _normal(matrix: Sparse, null: Array, path: str, most_steps: int, last_chance: bool) -> Eigenproblem:
    """The pseudo-inverse of AᵀA, for vectors of mean zero.

    AᵀA is never formed: its wanted eigenvalues reach 1e-14, below its own rounding. Pinning one row makes A regular,
    and two solves with that do instead, with the left null vector of A removed in between.
    """
    row, pinned = _well_inside(matrix), sp.csr_array((matrix.data.copy(), matrix.indices, matrix.indptr), matrix.shape)
    pinned[row, row] += 1
    solver: Solver = (
        DirectSolver(pinned, pivot=True) if path == "direct" else IterativeSolver(pinned, most_steps, last_chance)
    )
    left = solver.solve(np.eye(len(null), 1, -row), transposed=True)
    left /= np.linalg.norm(left)
    finish = _deflated(solver, null)

    def apply(block: Array) -> Array:
        half = solver.solve(block, transposed=True)
        return finish(half - left @ (left.T @ half))

    return Eigenproblem(apply, null)


def _well_inside(matrix: Sparse) -> int:
    """A row in the closed class where a long random walk is likely to be."""
    walk = sp.csr_array((np.abs(matrix.data), matrix.indices, matrix.indptr), shape=matrix.shape)
    visits, totals = np.ones(matrix.shape[0]), walk.sum(axis=1)
    for _ in range(8):
        visits = (visits / totals) @ walk
    labels = connected_components(walk, connection="strong")[1]
    return int(np.argmax(visits * (labels == np.bincount(labels).argmax())))
