"""A piece's matrix in the memory of one task."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse.linalg
from scipy.sparse.csgraph import connected_components

from mfpipe.arrays import Array, Sparse, entry_rows, with_values
from mfpipe.errors import ConvergenceError
from mfpipe.kernels.products import by_pairs, times_pair
from mfpipe.solvers.linear import STALLED, TOLERANCE, bicgstab, most_visited, solves
from mfpipe.solvers.multigrid import multigrid
from mfpipe.solvers.problems import Solve
from mfpipe.solvers.vectors import InMemory, Operator


class Whole:
    """See `problems.System`."""

    def __init__(self, matrix: Sparse, masses: Array | None, path: str) -> None:
        root = np.ones(matrix.shape[0]) if masses is None else np.sqrt(masses)
        if masses is not None:
            scaled = matrix.data / root[entry_rows(matrix)] / root[matrix.indices]
            matrix = with_values(matrix, scaled)
        self._matrix, self._path, self._diagonal = matrix, path, matrix.diagonal()
        self.space, self.null = InMemory(len(root)), root[:, None] / np.linalg.norm(root)
        self.mean_diagonal = float(self._diagonal.mean())

    def pinned(self, most_steps: int, patient: bool) -> tuple[Solve, Array]:
        matrix = with_values(self._matrix, self._matrix.data.copy())
        labels = connected_components(matrix, connection="strong")[1]
        row = most_visited(matrix, labels == np.bincount(labels).argmax())[1]
        matrix[row, row] += 1
        solve = _factor(matrix, pivot=True) if self._path == "direct" else _Krylov(matrix, most_steps, patient)
        return solve, np.eye(self.space.n, 1, -row)

    def shifted(self, shift: float) -> Solve:
        self._matrix.setdiag(self._diagonal + shift)  # In place, since no path is tried after this one.
        return _factor(self._matrix, pivot=False)

    def times(self, block: Array) -> Array:
        return by_pairs(partial(times_pair, self._matrix), block)

    def rough_inverse(self, shift: float, thin: bool) -> Operator:
        if thin:
            return multigrid(self._matrix, self.null)
        return lambda block: block / (self._diagonal + shift)[:, None]


def _factor(matrix: Sparse, pivot: bool) -> Solve:
    """By SuperLU. A positive definite matrix needs no pivoting."""
    try:
        # Narrower panels than SuperLU's own suit a graph's small supernodes. Wider ones would overrun its buffers.
        options = {"SymmetricMode": True, "PanelSize": 6, "Relax": 1}
        factor = scipy.sparse.linalg.splu(matrix.T, "MMD_AT_PLUS_A", diag_pivot_thresh=1e-3 * pivot, options=options)
    except RuntimeError as error:
        raise ConvergenceError(f"The graph's matrix cannot be factored ({error}). Try more --n-neighbors.") from None
    return lambda right, transposed: factor.solve(right, "N" if transposed else "T")


class _Krylov:
    """Solves two columns at a time, scaled alike, as one system of twice the size."""

    def __init__(self, matrix: Sparse, most_steps: int, patient: bool) -> None:
        self._products = [partial(times_pair, each) for each in (matrix, matrix.T.tocsr())]
        self._space, self._most_steps = InMemory(2 * matrix.shape[0]), most_steps
        # BiCGSTAB is the quickest, but can fail. If there is no other path, a slow and steady method then takes over.
        self._methods: list[Callable[[bool, Array], Array | None]] = [self._bicgstab, *[self._lsqr] * patient]

    def __call__(self, right: Array, transposed: bool) -> Array:
        scales = np.linalg.norm(right, axis=0) + 1e-300
        return by_pairs(partial(self._solve, transposed), right / scales) * scales

    def _solve(self, transposed: bool, right: Array) -> Array:
        while self._methods:
            if (solution := self._methods[0](transposed, right)) is not None:
                return solution
            del self._methods[0]
        raise ConvergenceError(STALLED)

    def _bicgstab(self, transposed: bool, right: Array) -> Array | None:
        guess = self._space.random(1, 0).ravel()
        return bicgstab(self._space, self._products[transposed], right, guess, self._most_steps)

    def _lsqr(self, transposed: bool, right: Array) -> Array | None:
        forward, backward = self._products[transposed], self._products[not transposed]
        matrix = scipy.sparse.linalg.LinearOperator((len(right),) * 2, forward, backward, dtype=np.float64)
        found = scipy.sparse.linalg.lsqr(
            matrix, right, atol=0, btol=TOLERANCE, conlim=0, iter_lim=10 * self._most_steps
        )
        return found[0] if solves(self._space, forward, right, found[0]) else None
