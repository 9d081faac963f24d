"""The smallest eigenvectors of a stored matrix after the constant one, for each piece."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, Sparse, groups
from mfpipe.errors import ConvergenceError
from mfpipe.execution import Cost, Facts, Job, Size
from mfpipe.execution.cost import BASE_BYTES
from mfpipe.solvers.blocked import BlockedMatrix
from mfpipe.solvers.lanczos import Eigenpairs, basis_size, largest_eigenpairs
from mfpipe.solvers.problems import Kind, Shape, pose
from mfpipe.store import Checkpoint, Outputs, Segments, Step

WORTH_SAVING = 2000  # Rows in a piece whose solve saves its state.
UNDETERMINED = 1e-13  # A sum of patches with one more eigenvalue than wanted below this cannot tell them apart.
BYTES_PER_ENTRY = {"normal": 32, "laplacian": 50, "alignment": 14}  # The matrix, its copies and any multigrid.


def matrix_entries(size: Size, kind: Kind) -> float:
    """An alignment matrix also links the neighbours of a row to each other."""
    return size.n + (size.edges if size.cut or kind != "alignment" else 3 * size.edges)


def eigensolve_cost(size: Size, kind: Kind) -> Cost:
    """One task holds the matrix, the Lanczos basis and, on the direct path, the factor."""
    shape, choice = Shape(size.n, matrix_entries(size, kind), size.cut, size.diameter), size.options["solver"]
    factor = shape.factor_bytes * (shape.paths(kind, choice, 0)[0] == "direct")
    return Cost(
        shared=_without_factor(size.n, shape.entries, size.d, kind)
        + max(factor, 12 * shape.entries * (kind == "alignment")),
        optional=factor * (choice == "auto" and not size.cut),
        disk=8 * size.d * size.n,
        scratch=32 * basis_size(size.d) * size.n,
        estimate=not size.cut,
    )


def _without_factor(n: float, entries: float, count: int, kind: Kind) -> float:
    return BYTES_PER_ENTRY[kind] * entries + 8 * n * (2 * basis_size(count) + 4 * count + 8)


def survey_matrix(job: Job, matrix: BlockedMatrix, pieces: Step) -> dict[str, float]:
    """The facts about a matrix from which the cost of its eigensolve follows."""
    found = job.once("levels", _levels, matrix, pieces, keep=False)
    return {
        "counted_edges": matrix.n_entries - matrix.n_rows,
        "cut": found.read(0, "cut"),
        "diameter": found.read(0, "diameter"),
    }


def _levels(blocked: BlockedMatrix, pieces: Step) -> Outputs:
    """Those of the largest piece."""
    members = np.flatnonzero(np.concatenate(pieces.collect("piece", blocked.n_blocks)) == 0)
    shape = Shape.of(blocked.whole(), members[0], len(members))
    return {"cut": shape.cut, "diameter": shape.diameter}


@dataclass(frozen=True)
class _Request:
    checkpoint: Checkpoint
    kind: Kind
    count: int
    choice: str
    room: float


def smallest_eigenvectors(
    job: Job, kind: Kind, matrix: BlockedMatrix, pieces: Step, count: int, choice: str
) -> tuple[Step, Facts]:
    """A step with the `vectors`, in a segment for each block, and each piece's `eigenvalues`; and a report.

    In every piece, each vector has a mean square of 1, weighted by the `mass` that a Laplacian's step also holds.
    """
    room = job.executor.memory - BASE_BYTES - _without_factor(matrix.n_rows, matrix.n_entries, count, kind)
    solved = job.once(
        "solve", _solve_pieces, _Request(job.checkpoint, kind, count, choice, room), matrix, pieces, keep=False
    )
    return solved, solved.read(0, "report")


def _solve_pieces(request: _Request, blocked: BlockedMatrix, pieces: Step) -> Outputs:
    piece = np.concatenate(pieces.collect("piece", blocked.n_blocks))
    masses = (
        np.concatenate(blocked.step.collect("mass", blocked.n_blocks))
        if request.kind == "laplacian"
        else np.ones(len(piece))
    )
    vectors, parts, reports = np.zeros((len(piece), request.count)), _split(blocked.whole(), piece), []
    for number in range(len(parts)):
        members, part = parts.pop(0)
        path, values, pairs = _solve(request, number, part, masses[members])
        vectors[members] = pairs.vectors * np.sqrt(masses[members].sum() / masses[members, None])
        reports.append((path, values, pairs.residual, pairs.angle, pairs.steps))
    paths, eigenvalues, residuals, angles, steps = zip(*reports, strict=True)
    report = {
        "solver": paths[0],
        "eigenvalues": eigenvalues[0][:-1].tolist(),
        "residual": max(residuals),
        "residual_over_gap": max(angles),
        "lanczos_steps": max(steps),
    }
    total = float(masses[piece >= 0].sum())
    return {
        "vectors": Segments(vectors, blocked.starts),
        "eigenvalues": np.array(eigenvalues)[:, :-1],
        "undetermined": request.kind == "alignment"
        and bool(0 <= eigenvalues[0][-1] < UNDETERMINED and len(piece) > request.count + 2),
        "mass": total,
        "report": report,
    }


def _split(matrix: Sparse, piece: Array) -> list[tuple[Array, Sparse]]:
    """Each piece's rows, and its own square matrix."""
    position, parts = np.zeros(len(piece), matrix.indices.dtype), []
    for number, members in groups(piece):
        if number >= 0:
            position[members], rows = np.arange(len(members)), matrix[members]
            np.take(position, rows.indices, out=rows.indices, mode="clip")
            parts.append((members, sp.csr_array((rows.data, rows.indices, rows.indptr), shape=(len(members),) * 2)))
    return parts


def _solve(request: _Request, piece: int, matrix: Sparse, mass: Array) -> tuple[str, Array, Eigenpairs]:
    shape = Shape.of(matrix, 0, len(mass))
    *first, last = shape.paths(request.kind, request.choice, request.room)

    def attempt(path: str) -> tuple[str, Array, Eigenpairs]:
        state = request.checkpoint.step(f"state-{path}-{piece}") if shape.n >= WORTH_SAVING else None
        problem, restore = pose(request.kind, path, matrix, mass, shape, last_chance=path == last)
        pairs = largest_eigenpairs(problem, request.count, state)
        return path, restore(np.append(pairs.values, pairs.following)), pairs

    for path in first:
        try:
            return attempt(path)
        except ConvergenceError:
            continue
    return attempt(last)
