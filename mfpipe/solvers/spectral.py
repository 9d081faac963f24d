"""The smallest eigenvectors of a graph's matrix after the constant one, for each piece."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from mfpipe.arrays import Array, Sparse, groups
from mfpipe.errors import ConvergenceError
from mfpipe.execution import Facts, Job
from mfpipe.solvers.blocked import BlockedMatrix
from mfpipe.solvers.lanczos import Eigenpairs, Operator, largest_eigenpairs
from mfpipe.solvers.linear import Solver, solvers_for
from mfpipe.store import Checkpoint, Outputs, Segments, Step

WORTH_SAVING = 2000  # Rows in a piece whose solve saves its state.


def smallest_eigenvectors(job: Job, matrix: BlockedMatrix, pieces: Step, count: int, choice: str) -> Facts:
    """Store the `coordinates` that minimise |Ay| among unit vectors of mean zero, where the rows of A sum to zero.

    Each piece must have one closed class.
    """
    solved = job.once("solve", _solve_pieces, job.checkpoint, matrix, pieces, count, choice, keep=False)
    job.map("rows", matrix.n_blocks, _take_block, solved)
    return {"summary": solved.read(0, "report")}


def _take_block(solved: Step, block: int) -> Outputs:
    return {"coordinates": solved.read(0, "vectors", block)}


def _solve_pieces(checkpoint: Checkpoint, blocked: BlockedMatrix, pieces: Step, count: int, choice: str) -> Outputs:
    matrix, piece = blocked.whole(), np.concatenate(pieces.collect("piece", blocked.n_blocks))
    vectors, position = np.zeros((len(piece), count)), np.empty(len(piece), matrix.indices.dtype)
    n_fitted, reports = np.count_nonzero(piece >= 0), []
    for number, members in groups(piece):
        if number < 0:
            continue
        position[members] = np.arange(len(members))
        part = matrix if len(members) == len(piece) else _restrict(matrix[members], position)
        path, pairs = _solve(checkpoint, number, part, count, choice)
        vectors[members] = pairs.vectors * np.sqrt(len(members) / n_fitted)  # Every piece gets the same spread.
        reports.append((path, pairs.values, pairs.residual, pairs.angle, pairs.steps))
    paths, values, residuals, angles, steps = zip(*reports, strict=True)
    report = {
        "solver": paths[0],
        "eigenvalues": (1 / values[0][:count]).tolist(),
        "residual": max(residuals),
        "residual_over_gap": max(angles),
        "lanczos_steps": max(steps),
    }
    return {"vectors": Segments(vectors, blocked.starts), "report": report}


def _restrict(rows: Sparse, position: Array) -> Sparse:
    return sp.csr_array((rows.data, position[rows.indices], rows.indptr), shape=(rows.shape[0], rows.shape[0]))


def _solve(checkpoint: Checkpoint, piece: int, matrix: Sparse, count: int, choice: str) -> tuple[str, Eigenpairs]:
    n, root = matrix.shape[0], _root(matrix)
    matrix[root, root] += 1  # Pinning one row makes the matrix regular.
    *first, last = solvers_for(matrix, root, choice).items()

    def attempt(path: str, solver: Solver) -> tuple[str, Eigenpairs]:
        state = checkpoint.step(f"state-{path}-{piece}") if n >= WORTH_SAVING else None
        return path, largest_eigenpairs(_normal_inverse(solver, n, root), np.full(n, n**-0.5), count, state)

    for path, solver in first:
        try:
            return attempt(path, solver)
        except ConvergenceError:
            continue
    return attempt(*last)


def _root(matrix: Sparse) -> int:
    """A row in the closed class, and well inside it: one where a long random walk is likely to be."""
    walk, visits = abs(matrix), np.ones(matrix.shape[0])
    totals = walk.sum(axis=1)
    for _ in range(8):
        visits = (visits / totals) @ walk
    labels = connected_components(walk, connection="strong")[1]
    return int(np.argmax(visits * (labels == np.bincount(labels).argmax())))


def _normal_inverse(pinned: Solver, n: int, root: int) -> Operator:
    """The pseudo-inverse of AᵀA, for vectors of mean zero.

    AᵀA is never formed: its wanted eigenvalues reach 1e-14, below its own rounding. Two solves with the pinned A do
    instead, with the left null vector of A removed in between.
    """
    null: list[Array] = []

    def apply(block: Array) -> Array:
        if not null:
            left = pinned.solve(np.eye(n, 1, -root), transposed=True)
            null.append(left / np.linalg.norm(left))
        half = pinned.solve(block, transposed=True)
        whole = pinned.solve(half - null[0] @ (null[0].T @ half))
        return whole - whole.mean(axis=0)

    return apply
