"""A sparse factor in the store, by nested dissection (George, 1973): one task for each node of a tree of parts.

An entry between two parts goes to the lower one. Each part eliminates the variables that no other touches, and leaves a
dense matrix on its boundary. Each node above adds up those of its two halves, and eliminates the cut between them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, Rows
from mfpipe.errors import ConvergenceError
from mfpipe.execution import MIB, Cost
from mfpipe.kernels.linalg import multifrontal
from mfpipe.kernels.linalg.multifrontal import Fronts
from mfpipe.kernels.neighbors.hashing import scramble
from mfpipe.solvers.eigen.vectors import InStore, Pass, StoredVectors
from mfpipe.solvers.linear.partitioning import Parts
from mfpipe.store import Outputs, Step

UNFACTORED = "The graph's matrix cannot be factored accurately. Try more --n-neighbors, or more --memory."
BACKWARD_ERROR = 1e-9  # The most that a solve may miss its right-hand side by, relative to the terms of A x.
# Variables that are never eliminated. The matrix is nearly singular, and so is its last front, whose inverse would
# drown the solution in rounding. These few are solved for by substitution instead.
HELD_BACK = 16
FRONT_BYTES = 24  # For each entry of a front: itself, what comes in or is left, and the solve's copies.


@dataclass(frozen=True)
class Diagonal:
    """What is added to the matrix to make it regular: `shift` in every row, and 1 in the row `pinned`."""

    shift: float = 0
    pinned: int = -1


class SplitFactor:
    """Its steps `shapes[level]` and `factors[level]` have a block for each node, from the parts up to the root."""

    def __init__(self, space: InStore, name: str, parts: Parts, diagonal: Diagonal, symmetric: bool) -> None:
        job, self._space = space.job, space
        self._counts = [parts.n_parts >> level for level in range(parts.n_parts.bit_length())]
        self._shapes = [job.map(f"order.{name}", parts.n_parts, _shape_part, parts, diagonal, keep=False)]
        for level, count in enumerate(self._counts[1:], 1):
            self._shapes.append(job.map(f"cuts.{name}-{level}", count, _shape_cut, self._shapes[-1], level, keep=False))
        needs = [max(shapes.collect("bytes", count)) for shapes, count in zip(self._shapes, self._counts, strict=True)]
        job.limit(Cost(task=max(needs), cache=64 * MIB))

        self._factors = [job.map(f"factor.{name}", parts.n_parts, _factor_part, self._shapes[0], symmetric, keep=False)]
        for level, count in enumerate(self._counts[1:], 1):
            args = self._shapes[level], self._factors[-1], symmetric
            self._factors.append(job.map(f"factor.{name}-{level}", count, _factor_cut, *args, keep=False))
            self._factors[-2].free(name="left")

    def solve(self, right: StoredVectors, transposed: bool = False) -> StoredVectors:
        """A⁻¹b or A⁻ᵀb for an (n, b) block: forward substitution up the tree, and back substitution down it."""
        levels, run = list(zip(self._shapes, self._factors, self._counts, strict=True)), self._space.run
        ups: list[Pass] = []
        for shapes, factors, count in levels:
            ups.append(run("solve", _up, shapes, factors, transposed, ups[-1] if ups else right, n_tasks=count))
        above: tuple[Step, Pass] | None = None
        for (shapes, factors, count), up in zip(levels[::-1], ups[::-1], strict=True):
            down = run("solve", _down, shapes, factors, transposed, up, above, n_tasks=count)
            above = shapes, down
        # Check that A x = b by comparing (zᵀA) x with zᵀb, for a random probe z. That needs no product with A.
        wanted, found, squares = (
            np.sum(each.step.collect(name, self._counts[0]), axis=0)
            for each, name in ((ups[0], "probed"), (down, "probed"), (down, "squares"))
        )
        if not (np.abs(found - wanted) <= BACKWARD_ERROR * np.sqrt(squares)).all():
            raise ConvergenceError(UNFACTORED)
        return StoredVectors.of(down, right.width)


def _shape_part(parts: Parts, diagonal: Diagonal, part: int) -> Outputs:
    """The symbolic factorisation of a part: its variables in order, its fronts, and the bytes that it will need.

    A node's variables are its pivots and then its `boundary`. `lowest` is the lowest part that touches each of the
    latter, or -1 if the variable's own part is not below this node.
    """
    ids, (rows, columns, values) = parts.rows(part), parts.piece.entries(parts.rows_beside(part))
    # An entry belongs to the lower of the parts of its row and its column.
    ends = parts.of_rows(rows), parts.of_rows(columns)
    owner, lowest = np.minimum(*ends), np.full(len(ids), part)
    for variables, theirs in zip((rows, columns), ends, strict=True):
        given_away = (theirs == part) & (owner < part)
        np.minimum.at(lowest, np.searchsorted(ids, variables[given_away]), owner[given_away])
    if not part:
        lowest[:: len(ids) // HELD_BACK + 1] = -1
    rows, columns, values = (each[owner == part] for each in (rows, columns, values))
    values = values + (rows == columns) * (diagonal.shift + (rows == diagonal.pinned))

    # The variables are the part's own rows, and those of higher parts that its entries touch.
    row_part, column_part = (each[owner == part] for each in ends)
    variables = np.union1d(ids, np.concatenate([rows[row_part > part], columns[column_part > part]]))
    own, n = np.searchsorted(variables, ids), len(variables)
    places = [np.searchsorted(variables, each).astype(np.int32) for each in (rows, columns)]
    matrix, inside = sp.csr_array((values, places), shape=(n, n)), own[lowest == part]
    pattern = sp.csr_array((np.ones(matrix.nnz, np.int8), matrix.indices, matrix.indptr), shape=(n, n))
    pattern = pattern + pattern.T
    boundary, lowests = np.setdiff1d(np.arange(n), inside), np.full(n, -1)
    lowests[own] = lowest
    order = np.concatenate([inside[multifrontal.dissection_order(pattern[inside][:, inside])], boundary])

    fronts, matrix = multifrontal.find_fronts(pattern[order][:, order], len(inside)), matrix[order][:, order]
    widest = int((np.diff(fronts.pivots) + np.diff(fronts.starts)).max(initial=len(boundary)))
    probe = scramble(variables[order], 0) / 2**63 - 1  # Uniform in [-1, 1], and the same in every part.
    return fronts._asdict() | {
        "matrix": matrix,
        "places": np.argsort(order)[own],
        "probes": np.array([probe, probe @ matrix, matrix @ probe]),
        "boundary": variables[boundary],
        "lowest": lowests[boundary],
        "n_variables": n,
        "bytes": int(8 * fronts.sizes[0] + 16 * fronts.sizes[1] + FRONT_BYTES * widest**2 + 40 * matrix.nnz),
    }


def _shape_cut(halves: Step, level: int, node: int) -> Outputs:
    """The symbolic factorisation of an inner node: one front on the boundaries of its two halves."""
    boundaries = [halves.read(2 * node + half, "boundary") for half in (0, 1)]
    variables, position = np.unique(np.concatenate(boundaries), return_inverse=True)
    lowest = np.full(len(variables), -1)
    np.maximum.at(lowest, position, np.concatenate([halves.read(2 * node + half, "lowest") for half in (0, 1)]))
    first_part = node << level
    stays = lowest < first_part  # A part outside this node touches these, so they stay on its boundary.
    n, count = len(variables), np.count_nonzero(~stays)
    places = np.argsort(np.argsort(stays, kind="stable"))[position]
    fronts = Fronts(np.array([0, count]), np.array([0, n - count]), np.arange(count, n, dtype=np.int32))
    return fronts._asdict() | {
        "places-0": places[: len(boundaries[0])],
        "places-1": places[len(boundaries[0]) :],
        "boundary": variables[stays],
        "lowest": lowest[stays],
        "n_variables": n,
        "bytes": 8 * n * n + max(8 * n * n, int(8 * (n - count) ** 2 + 40 * count * n)),
    }


def _fronts(shapes: Step, node: int) -> Fronts:
    return Fronts(*(shapes.read(node, name) for name in Fronts._fields))


def _factor_part(shapes: Step, symmetric: bool, part: int) -> Outputs:
    return _factored(multifrontal.factor_sparse, shapes.read_once(part, "matrix"), _fronts(shapes, part), symmetric)


def _factor_cut(shapes: Step, halves: Step, symmetric: bool, node: int) -> Outputs:
    front = np.zeros((shapes.read(node, "n_variables"),) * 2)
    for half in (0, 1):
        multifrontal.add_into(front, shapes.read(node, f"places-{half}"), halves.read_once(2 * node + half, "left"))
    return _factored(multifrontal.eliminate, front, shapes.read(node, "pivots")[1], symmetric)


def _factored(factor: Callable[..., tuple[Array, ...]], matrix: Rows, pivots: Fronts | int, symmetric: bool) -> Outputs:
    """A node's factor as outputs. `left` is the Schur complement on its boundary."""
    try:
        inverses, upper, lower, left = factor(matrix, pivots, symmetric)
    except np.linalg.LinAlgError:
        raise ConvergenceError(UNFACTORED) from None
    both = {"inverses": inverses.ravel(), "upper": upper.ravel(), "left": left, "symmetric": symmetric}
    return both if symmetric else both | {"lower": lower.ravel()}


def _side(factors: Step, node: int, lower: bool) -> Array:
    """A node's lower or upper factor. A symmetric matrix stores only the upper one, which serves as both."""
    return factors.read_once(node, "lower" if lower and not factors.read(node, "symmetric") else "upper")


def _up(shapes: Step, factors: Step, transposed: bool, given: StoredVectors | Pass, node: int) -> Outputs:
    """Forward substitution at a node, from a part's right-hand sides or from what the node's two halves passed on."""
    fronts, n, outputs = _fronts(shapes, node), shapes.read(node, "n_variables"), {}
    if isinstance(given, StoredVectors):
        vectors, places = np.zeros((given.width, n)), shapes.read(node, "places")
        vectors[:, places] = given.part(node, len(places)).T
        outputs["probed"] = (vectors @ shapes.read(node, "probes")[0]).tolist()
    else:
        passed = [given.step.read_once(2 * node + half, "passed") for half in (0, 1)]
        vectors = np.zeros((len(passed[0]), n))
        for half in (0, 1):
            vectors[:, shapes.read(node, f"places-{half}")] += passed[half]
    multifrontal.sweep_up(*fronts, _side(factors, node, not transposed), vectors)
    return outputs | {"kept": vectors[:, : fronts.pivots[-1]], "passed": vectors[:, fronts.pivots[-1] :]}


def _down(
    shapes: Step, factors: Step, transposed: bool, up: Pass, above: tuple[Step, Pass] | None, node: int
) -> Outputs:
    """Back substitution at a node, given the solution on its boundary from the node `above`."""
    vectors = up.step.read_once(node, "kept")
    if above:
        known = above[1].step.read_once(node // 2, "solved")[:, above[0].read(node // 2, f"places-{node % 2}")]
    else:  # The root solves for the variables that were held back.
        left = factors.read(node, "left")
        known = np.linalg.solve(left.T if transposed else left, up.step.read_once(node, "passed").T).T
    vectors = np.ascontiguousarray(np.hstack([vectors, known]))
    inverses = factors.read_once(node, "inverses")
    multifrontal.sweep_down(*_fronts(shapes, node), _side(factors, node, transposed), inverses, transposed, vectors)
    if (places := shapes.read(node, "places")) is None:  # A cut, which passes its solution on to its halves.
        return {"solved": vectors}
    terms = vectors * shapes.read(node, "probes")[1 + transposed]
    return {
        "block": vectors[:, places],
        "probed": terms.sum(axis=1).tolist(),
        "squares": np.sum(terms**2, axis=1).tolist(),
    }
