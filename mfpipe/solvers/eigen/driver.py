"""The smallest eigenvectors of a stored matrix after the constant one, for each piece.

One task solves all the pieces of a small matrix. Otherwise small pieces are solved in bundles, a task for each, and
a large one is split: its solve is steered from here, and its matrix, factor and vectors stay in the store.
"""

import dataclasses
import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from mfpipe.arrays import Array, Sparse, groups, offsets, run_of
from mfpipe.errors import ConvergenceError
from mfpipe.execution import MIB, Cost, Facts, Job, Size
from mfpipe.execution.shuffle import Columns, Shuffled, shuffle
from mfpipe.execution.threads import Team, single_threaded
from mfpipe.solvers.blocked_matrix import BlockedMatrix, square
from mfpipe.solvers.eigen.in_memory import InMemorySystem
from mfpipe.solvers.eigen.lanczos import Eigenpairs, basis_size, largest_eigenpairs
from mfpipe.solvers.eigen.out_of_core import PART_ENTRIES, OutOfCoreSystem
from mfpipe.solvers.eigen.shift_invert import System, pose
from mfpipe.solvers.eigen.solver_choice import Kind, Shape
from mfpipe.solvers.eigen.vectors import StoredVectors
from mfpipe.solvers.graph.components import find_components
from mfpipe.solvers.linear.partitioning import Piece
from mfpipe.store import Checkpoint, Outputs, Step

WORTH_SAVING = 2000  # Rows in a piece whose solve saves its state.
BUNDLE_ENTRIES = 2**18  # Out of core, smaller pieces share a task, and larger ones are split into parts.
QUICKER_SPLIT = 8e6  # Entries, from which dense fronts beat SuperLU even with memory to spare.
WIDE_CUT = 2000  # Rows in the widest cut, from which dense fronts beat SuperLU too.
BYTES_PER_ENTRY = {"normal": 32, "laplacian": 36, "alignment": 14}  # The matrix and its copies.


def matrix_entries(size: Size, kind: Kind) -> float:
    """An alignment matrix also links the neighbours of a row to each other."""
    return size.entries or size.n + size.edges * (3 if kind == "alignment" else 1)


def eigensolve_cost(size: Size, kind: Kind) -> Cost:
    """In one task if there is room, unless a split factor would be quicker. Otherwise split, if that takes less."""
    shape = Shape(size.n, matrix_entries(size, kind), size.cut, size.diameter, size.flat)
    whole, split = _whole_cost(size, shape, kind), _split_cost(size, shape, kind)
    large = shape.entries >= QUICKER_SPLIT or shape.cut >= WIDE_CUT
    quicker = large and shape.paths(kind, size.options["solver"], 0) == ["direct"]
    cost = whole
    if split:
        saves_memory = whole.shared > max(size.room, split.task)
        saves_time = quicker and split.task <= size.room
        if saves_memory or saves_time:
            cost = split
    return dataclasses.replace(cost, disk=8 * size.d * size.n, estimate=not size.cut)


def _whole_cost(size: Size, shape: Shape, kind: Kind) -> Cost:
    """One task holds the matrix, the Lanczos basis and, on the direct path, the factor."""
    choice = size.options["solver"]
    factor = shape.factor_bytes if shape.paths(kind, choice, 0)[0] == "direct" else 0.0
    multigrid = 12 * shape.entries + 200 * shape.n
    return Cost(
        shared=_without_factor(shape, size.d, kind) + max(factor, multigrid),
        optional=factor if choice == "auto" and not size.cut else 0.0,
        scratch=32 * basis_size(size.d) * size.n,
        path="in one task",
    )


def _split_cost(size: Size, shape: Shape, kind: Kind) -> Cost | None:
    """A task holds one part, or one dense front. The widest front is measured before it is made."""
    path = shape.split_path(size.options["solver"])
    if path == "direct" and size.options["metric"] == "precomputed":  # Its rows lie in no order that could be cut.
        return None
    overshoot = size.block * shape.entries / size.n if path == "iterative" else 0.0  # One block's entries.
    entries = min(shape.entries, PART_ENTRIES[path] + overshoot)
    task = max(64 * entries, 24 * basis_size(size.d) * entries * size.n / shape.entries) + 40 * MIB
    scratch = 16 * shape.entries + 40 * basis_size(size.d) * size.n
    if path == "iterative":
        return Cost(task=task, cache=8 * (2 + size.d) * size.n, scratch=scratch, path="in parts, without a factor")
    cut = shape.cut or shape.entries / size.n * math.sqrt(size.n) / 10  # Until it is measured, guess a sheet's.
    front = 40 * cut**2
    return Cost(
        task=max(task, 200 * entries, front),
        optional=0 if shape.cut else max(0, front - max(task, 200 * entries)),
        cache=64 * MIB,
        scratch=scratch + shape.factor_bytes * (1 if kind == "normal" else 0.5),
        path="in parts, with the factor in the store",
    )


def _without_factor(shape: Shape, count: int, kind: Kind) -> float:
    """Bytes for the matrix, the basis and its images, and a few blocks of working vectors."""
    return BYTES_PER_ENTRY[kind] * shape.entries + 8 * shape.n * (2 * basis_size(count) + 4 * count + 8)


@dataclass(frozen=True)
class Request:
    kind: Kind
    matrix: BlockedMatrix
    labels: Step  # With the `piece` of each row.
    cells: Step  # With the `cell_sizes` of each block.
    shapes: Step  # From `solver_choice.survey`.
    count: int  # Of eigenvectors.
    choice: str  # The `solver` option.
    flat: bool  # See `Shape.flat`.

    def shape(self, piece: int) -> Shape:
        n, entries, cut, diameter = self.shapes.read(0, "shapes")[piece].tolist()
        return Shape(n, entries, cut, diameter, self.flat)


def smallest_eigenvectors(job: Job, request: Request) -> tuple[Shuffled, list[Facts]]:
    """Each block's `ids` and `vectors`, and a report on each piece, with one eigenvalue more than was asked for.

    In every piece, each vector has a mean square of 1, weighted by any masses.
    """
    n, entries = request.shapes.read(0, "shapes")[:, :2].T
    if eigensolve_cost(job.size, request.kind).shared:
        n_split, bounds = 0, [0, len(n)]  # One bundle holds every piece.
        room = job.size.room - _without_factor(Shape(n.sum(), entries.sum(), 0, 0), request.count, request.kind)
    else:
        # Pieces are split up to the last large one. Bundle b has the pieces from bounds[b] to bounds[b + 1].
        n_split = int(np.max(np.flatnonzero(entries > BUNDLE_ENTRIES), initial=-1)) + 1
        bundle_of_piece = offsets(entries[n_split:].astype(np.int64))[:-1] // BUNDLE_ENTRIES
        firsts = np.unique(bundle_of_piece, return_index=True)[1]
        bounds, room = [*(n_split + firsts).tolist(), len(n)], 64 * MIB

    found, reports = _solve_split(job, request, n_split) if n_split else ([], [])
    bundles = job.map(
        f"solve.{n_split}-{len(bounds)}",
        len(bounds) - 1,
        _solve_bundle,
        job.checkpoint,
        request,
        bounds,
        room,
        job.size.threads if len(bounds) == 2 else 1,
        keep=False,
    )
    found += [(bundles, bundle) for bundle in range(len(bounds) - 1)]
    reports += [report for each in bundles.collect("reports", len(bounds) - 1) for report in each]
    starts = request.matrix.starts
    send = partial(_send, found, starts)
    return shuffle(job, f"return.{n_split}-{len(bounds)}", len(found), len(starts) - 1, send), reports


def _send(found: list[tuple[Step, int]], starts: Array, source: int) -> tuple[Array, Columns]:
    """The rows that one task solved for, and the block that each belongs to."""
    columns = {name: found[source][0].read_once(found[source][1], name) for name in ("ids", "vectors")}
    return run_of(starts, columns["ids"]), columns


def _solve(
    request: Request, piece: int, path: str, system: System, last_chance: bool, state: Step | None = None
) -> tuple[Eigenpairs, Facts]:
    """One piece's eigenpairs by one path, and a report with the eigenvalues of the matrix itself."""
    problem, restore = pose(request.kind, path, system, request.shape(piece), last_chance)
    count = min(request.count, system.space.n - 1)  # A small piece has no more axes than that.
    pairs = largest_eigenpairs(problem, count, state)
    values = restore(np.append(pairs.values, pairs.following)).tolist()
    values[-1:-1] = [0.0] * (request.count - count)  # The missing axes go before the following eigenvalue.
    return pairs, {
        "solver": path,
        "values": values,
        "residual": pairs.residual,
        "angle": pairs.angle,
        "steps": pairs.steps,
    }


def _solve_split(job: Job, request: Request, n_pieces: int) -> tuple[list[tuple[Step, int]], list[Facts]]:
    """Solve the first pieces out of core. Returns the step and block of each part's vectors, and the reports."""
    matrix, found, reports = request.matrix, [], []
    cell_starts = offsets(np.concatenate(request.cells.collect("cell_sizes", matrix.n_blocks)))
    classes = find_components(job, "classes", matrix, "strong") if request.kind == "normal" else None
    for number in range(n_pieces):
        shape, piece = request.shape(number), Piece(matrix, request.labels, number, cell_starts)
        path = shape.split_path(request.choice)
        system = OutOfCoreSystem(job, piece, shape, path, classes)
        with single_threaded():
            pairs, report = _solve(request, number, path, system, last_chance=True)
        step = system.space.run("vectors", _unweighted, system.members, pairs.vectors * math.sqrt(system.mass)).step
        found += [(step, part) for part in range(system.space.n_parts)]
        reports.append(report | {"mass": system.mass, "n_parts": system.space.n_parts})
    return found, reports


def _unweighted(members: Step, vectors: StoredVectors, part: int) -> Outputs:
    """A part's eigenvectors y = D^-½ x, from those of the normalised matrix."""
    ids = members.read(part, "ids")
    return {"ids": ids, "vectors": vectors.part(part, len(ids)) / members.read(part, "block").T}


def _solve_bundle(
    checkpoint: Checkpoint, request: Request, bounds: list[int], room: float, n_threads: int, bundle: int
) -> Outputs:
    """Solve a run of pieces in memory. Each tries its paths in turn, until one converges."""
    matrix, (first, last) = request.matrix, bounds[bundle : bundle + 2]
    labels = (request.labels.read(block, "piece") for block in range(matrix.n_blocks))
    ids = np.concatenate(
        [
            start + np.flatnonzero((own >= first) & (own < last))
            for start, own in zip(matrix.starts, labels, strict=False)
        ]
    )
    piece = request.labels.gather("piece", matrix.starts, ids)
    vectors, parts, reports = np.zeros((len(ids), request.count)), _squares(matrix.take(ids), ids, piece), []
    for number in range(first, last):
        members, own = parts.pop(0)
        masses, shape = matrix.masses(ids[members]), request.shape(number)
        for path in (paths := shape.paths(request.kind, request.choice, room)):
            state = checkpoint.step(f"state-{path}-{number}") if shape.n >= WORTH_SAVING else None
            try:
                with Team(n_threads) as team:
                    system = InMemorySystem(own, masses if matrix.weighted else None, shape, path, team)
                    pairs, report = _solve(request, number, path, system, path == paths[-1], state)
                break
            except ConvergenceError:
                if path == paths[-1]:
                    raise
        vectors[members, : len(pairs.values)] = pairs.vectors * np.sqrt(masses.sum() / masses[:, None])
        reports.append(report | {"mass": float(masses.sum()), "n_parts": 1})
    return {"ids": ids, "vectors": vectors, "reports": reports}


def _squares(rows: Sparse, ids: Array, piece: Array) -> list[tuple[Array, Sparse]]:
    """For each piece, the positions of its rows among `ids`, and its own square matrix."""
    return [(at, square(rows if len(at) == len(ids) else rows[at], ids[at])) for _, at in groups(piece)]
