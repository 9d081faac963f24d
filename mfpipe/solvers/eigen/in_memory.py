"""A piece's matrix in the memory of one task."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse.linalg
from scipy.sparse.csgraph import connected_components

from mfpipe.arrays import Array, Sparse, entry_rows, with_values
from mfpipe.errors import ConvergenceError
from mfpipe.execution.threads import Team
from mfpipe.kernels.linalg.sparse_matmul import by_column_groups
from mfpipe.solvers.eigen.shift_invert import Solve
from mfpipe.solvers.eigen.solver_choice import Shape
from mfpipe.solvers.eigen.vectors import TINY, InMemory, Operator
from mfpipe.solvers.linear.bicgstab import STALLED, TOLERANCE, bicgstab, most_visited, solves
from mfpipe.solvers.linear.multigrid import multigrid, times


class InMemorySystem:
    """A `shift_invert.System` that is factored by SuperLU, or solved by Krylov methods and multigrid."""

    def __init__(self, matrix: Sparse, masses: Array | None, shape: Shape, path: str, team: Team) -> None:
        root = np.ones(matrix.shape[0]) if masses is None else np.sqrt(masses)
        if masses is not None:
            scaled = matrix.data / root[entry_rows(matrix)] / root[matrix.indices]
            matrix = with_values(matrix, scaled)
        self._matrix, self._diagonal = matrix, matrix.diagonal()
        self._shape, self._path, self._team = shape, path, team
        self.space, self.null = InMemory(len(root)), root[:, None] / np.linalg.norm(root)
        self.mean_diagonal = float(self._diagonal.mean())

    def pinned(self, most_steps: int, patient: bool) -> tuple[Solve, Array]:
        matrix = with_values(self._matrix, self._matrix.data.copy())
        labels = connected_components(matrix, connection="strong")[1]
        in_largest_class = labels == np.bincount(labels).argmax()
        _, row = most_visited(matrix, in_largest_class)
        matrix[row, row] += 1
        unit = np.eye(self.space.n, 1, -row)
        if self._path == "direct":
            return _factor(matrix, pivot=True), unit
        return _Krylov(self._team, matrix, self._shape, most_steps, patient), unit

    def shifted(self, shift: float) -> Solve:
        self._matrix.setdiag(self._diagonal + shift)  # In place, since no path is tried after this one.
        return _factor(self._matrix, pivot=False)

    def times(self, block: Array) -> Array:
        return by_column_groups(partial(times, self._team, self._matrix), block, 4)

    def rough_inverse(self) -> Operator:
        cycle = multigrid(self._team, self._matrix, self.null[:, 0], 4, blended=self._shape.is_long)
        return partial(by_column_groups, cycle, width=4)


def _factor(matrix: Sparse, pivot: bool) -> Solve:
    """By SuperLU. A positive definite matrix needs no pivoting."""
    try:
        # Narrower panels than SuperLU's own suit a graph's small supernodes. Wider ones would overrun its buffers.
        options = {"SymmetricMode": True, "PanelSize": 6, "Relax": 1}
        threshold = 1e-3 if pivot else 0.0  # Leave the diagonal only for a pivot this much smaller than its column.
        # SuperLU wants CSC, which the transpose of a CSR matrix is without a copy. So "N" and "T" swap below.
        factor = scipy.sparse.linalg.splu(matrix.T, "MMD_AT_PLUS_A", diag_pivot_thresh=threshold, options=options)
    except RuntimeError as error:
        raise ConvergenceError(f"The graph's matrix cannot be factored ({error}). Try more --n-neighbors.") from None
    return lambda right, transposed: factor.solve(right, "N" if transposed else "T")


class _Krylov:
    """Solves two columns at a time, scaled alike, as one system of twice the size."""

    def __init__(self, team: Team, matrix: Sparse, shape: Shape, most_steps: int, patient: bool) -> None:
        both, n = (matrix, matrix.T.tocsr()), matrix.shape[0]
        self._products = [partial(times, team, each) for each in both]
        self._space, self._most_steps = InMemory(n), most_steps
        # The quickest methods come first, but can fail. If there is no other path to try, LSQR is the last resort.
        self._methods: list[Callable[[bool, Array], Array | None]] = [self._bicgstab]
        if patient:
            self._methods.append(self._lsqr)
        if shape.is_long:
            cycles = [multigrid(team, each, np.ones(n), 2, blended=False) for each in both]
            self._methods.insert(0, partial(self._by_multigrid, cycles, int(2 * shape.diameter)))
        self._chosen = False

    def __call__(self, right: Array, transposed: bool) -> Array:
        scales = np.linalg.norm(right, axis=0) + TINY
        return by_column_groups(partial(self._solve, transposed), right / scales, 2) * scales

    def _solve(self, transposed: bool, right: Array) -> Array:
        for at, method in enumerate(self._methods):
            if (solution := method(transposed, right)) is not None:
                if not self._chosen:  # Only the first solve drops methods, since a resumed run repeats that one.
                    self._methods, self._chosen = self._methods[at:], True
                return solution
        raise ConvergenceError(STALLED)

    def _by_multigrid(self, cycles: list[Operator], most_steps: int, transposed: bool, right: Array) -> Array | None:
        product, cycle = self._products[transposed], cycles[transposed]
        found = bicgstab(self._space, lambda pair: product(cycle(pair)), right, self._guess(), most_steps)
        return None if found is None else cycle(found)

    def _bicgstab(self, transposed: bool, right: Array) -> Array | None:
        return bicgstab(self._space, self._products[transposed], right, self._guess(), self._most_steps)

    def _guess(self) -> Array:
        return np.ascontiguousarray(self._space.random(2, 0))

    def _lsqr(self, transposed: bool, right: Array) -> Array | None:
        def flat(side: bool, pair: Array) -> Array:
            return self._products[side](pair.reshape(-1, 2)).ravel()

        sides = partial(flat, transposed), partial(flat, not transposed)
        matrix = scipy.sparse.linalg.LinearOperator((right.size,) * 2, *sides, dtype=np.float64)
        found = scipy.sparse.linalg.lsqr(
            matrix, right.ravel(), atol=0, btol=TOLERANCE, conlim=0, iter_lim=10 * self._most_steps
        )[0].reshape(-1, 2)
        return found if solves(self._space, self._products[transposed], right, found) else None
