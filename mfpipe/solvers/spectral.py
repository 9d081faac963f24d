"""The smallest eigenvectors of a graph's matrix after the constant one, for each piece."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from mfpipe.arrays import Array, Sparse, groups
from mfpipe.errors import ConvergenceError
from mfpipe.execution import Cost, Facts, Job, Size
from mfpipe.execution.cost import BASE_BYTES
from mfpipe.solvers.blocked import BlockedMatrix
from mfpipe.solvers.lanczos import Eigenpairs, Operator, basis_size, largest_eigenpairs
from mfpipe.solvers.linear import Solver, factor_bytes, paths_for, solvers_for, survey_levels
from mfpipe.store import Checkpoint, Outputs, Segments, Step

Choose = Callable[[Sparse], dict[str, Solver]]

WORTH_SAVING = 2000  # Rows in a piece whose solve saves its state.


def eigensolve_cost(size: Size) -> Cost:
    """One task holds the matrix, the Lanczos basis and, on the direct path, the factor."""
    entries, choice = size.edges + size.n, size.options["solver"]
    path = paths_for(size.n, entries, size.cut, size.diameter, choice, 0)[0]
    factor = factor_bytes(size.n, entries, size.cut) * (path == "direct")
    return Cost(
        shared=_without_factor(size.n, entries, size.d) + factor,
        optional=factor * (choice == "auto" and not size.cut),
        disk=8 * size.d * size.n,
        scratch=16 * basis_size(size.d) * size.n,
        estimate=not size.cut,
    )


def _without_factor(n: float, entries: float, count: int) -> float:
    return 26 * entries + 8 * n * (2 * basis_size(count) + 4 * count + 8)


def survey_matrix(job: Job, matrix: BlockedMatrix, pieces: Step) -> dict[str, float]:
    """The facts about a matrix from which the cost of its eigensolve follows."""
    surveyed = job.once("levels", _levels, matrix, pieces, keep=False)
    return {"counted_edges": matrix.n_entries - matrix.n_rows} | {
        name: surveyed.read(0, name) for name in ("cut", "diameter")
    }


def _levels(blocked: BlockedMatrix, pieces: Step) -> Outputs:
    """Those of the largest piece."""
    members = np.flatnonzero(np.concatenate(pieces.collect("piece", blocked.n_blocks)) == 0)
    cut, diameter = survey_levels(blocked.whole(), members[0], len(members))
    return {"cut": cut, "diameter": diameter}


def smallest_eigenvectors(job: Job, matrix: BlockedMatrix, pieces: Step, count: int, choice: str) -> Facts:
    """Store the `coordinates` that minimise |Ay| among unit vectors of mean zero, where the rows of A sum to zero.

    Each piece must have one closed class.
    """
    room = job.executor.memory - BASE_BYTES - _without_factor(matrix.n_rows, matrix.n_entries, count)
    solved = job.once(
        "solve",
        _solve_pieces,
        job.checkpoint,
        matrix,
        pieces,
        count,
        partial(solvers_for, choice=choice, room=room),
        keep=False,
    )
    job.map("rows", matrix.n_blocks, _take_block, solved)
    return {"summary": solved.read(0, "report")}


def _take_block(solved: Step, block: int) -> Outputs:
    return {"coordinates": solved.read(0, "vectors", block)}


def _solve_pieces(checkpoint: Checkpoint, blocked: BlockedMatrix, pieces: Step, count: int, choose: Choose) -> Outputs:
    piece = np.concatenate(pieces.collect("piece", blocked.n_blocks))
    vectors, n_fitted, reports = np.zeros((len(piece), count)), np.count_nonzero(piece >= 0), []
    parts = _split(blocked.whole(), piece)
    for number in range(len(parts)):
        members, part = parts.pop(0)
        path, pairs = _solve(checkpoint, number, part, count, choose)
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


def _split(matrix: Sparse, piece: Array) -> list[tuple[Array, Sparse]]:
    """Each piece's rows, and its own square matrix."""
    position, parts = np.zeros(len(piece), matrix.indices.dtype), []
    for number, members in groups(piece):
        if number >= 0:
            position[members], rows = np.arange(len(members)), matrix[members]
            np.take(position, rows.indices, out=rows.indices, mode="clip")
            parts.append((members, sp.csr_array((rows.data, rows.indices, rows.indptr), shape=(len(members),) * 2)))
    return parts


def _solve(checkpoint: Checkpoint, piece: int, matrix: Sparse, count: int, choose: Choose) -> tuple[str, Eigenpairs]:
    n, root = matrix.shape[0], _root(matrix)
    matrix[root, root] += 1  # Pinning one row makes the matrix regular.
    *first, last = choose(matrix).items()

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
    walk = sp.csr_array((np.abs(matrix.data), matrix.indices, matrix.indptr), shape=matrix.shape)
    visits = np.ones(matrix.shape[0])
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
