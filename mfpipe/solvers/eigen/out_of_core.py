"""A piece's matrix that stays in the store, as do its factor and its vectors. Tasks hold one part at a time."""

import math
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, groups, offsets
from mfpipe.errors import ConvergenceError
from mfpipe.execution import Job
from mfpipe.kernels.linalg.sparse_matmul import add_products
from mfpipe.solvers.eigen.shift_invert import SHIFT, Solve
from mfpipe.solvers.eigen.solver_choice import Shape
from mfpipe.solvers.eigen.vectors import TINY, InStore, Operator, Pass, StoredVectors, norms
from mfpipe.solvers.graph.components import Components
from mfpipe.solvers.linear.bicgstab import STALLED, bicgstab, most_visited
from mfpipe.solvers.linear.nested_dissection import Diagonal, SplitFactor
from mfpipe.solvers.linear.partitioning import Parts, Piece, dissect, in_order
from mfpipe.store import Outputs, Segments, Step

PART_ENTRIES = {
    "direct": 2**20,
    "iterative": 2**21,
}  # Of the matrix, in one part. A factor needs room for its fill too.


class OutOfCoreSystem:
    """A `shift_invert.System` in the store. `classes` are the strong components, if a row will have to be pinned."""

    def __init__(self, job: Job, piece: Piece, shape: Shape, path: str, classes: Components | None) -> None:
        self._job, self._path, self._name = job, path, f"{path}-{piece.number}"
        n_parts = math.ceil(shape.entries / PART_ENTRIES[path])
        self._parts = (dissect if path == "direct" else in_order)(job, self._name, piece, n_parts)
        self.members = job.map(f"members.{self._name}", self._parts.n_parts, _members, self._parts, classes, keep=False)
        self.space = InStore(job, self.members, self._parts.n_parts, self._name)
        self.mass = sum(self._gathered("mass"))
        self.null = StoredVectors.of(Pass(self.members), 1) * self.mass**-0.5
        self.mean_diagonal = sum(self._gathered("trace")) / self.space.n

    def pinned(self, most_steps: int, patient: bool) -> tuple[Solve, StoredVectors]:
        row = max(self._gathered("visited"))[1]
        unit = StoredVectors.of(self.space.run("pin", _unit, self.members, row), 1)
        if self._path == "direct":
            return SplitFactor(self.space, self._name, self._parts, Diagonal(pinned=row), symmetric=False).solve, unit

        def solve(right: StoredVectors, transposed: bool) -> StoredVectors:
            def work(space: InStore, scaled: StoredVectors) -> StoredVectors:
                times = partial(self._product, space, transposed, row)
                if (solution := bicgstab(space, times, scaled, space.random(right.width, 0), most_steps)) is None:
                    raise ConvergenceError(STALLED)
                return solution

            scales = norms(self.space, right) + TINY
            return self.space.at_length("krylov", work, right * (1 / scales)) * scales

        return solve, unit

    def shifted(self, shift: float) -> Solve:
        return SplitFactor(self.space, self._name, self._parts, Diagonal(shift), symmetric=True).solve

    def times(self, block: StoredVectors) -> StoredVectors:
        return self._product(self.space, transposed=False, pinned=-1, block=block)

    def rough_inverse(self) -> Operator:
        """The Jacobi preconditioner: division by the diagonal."""
        shift = SHIFT * self.mean_diagonal
        return lambda block: StoredVectors.of(
            self.space.run("scale", _by_diagonal, self.members, shift, block), block.width
        )

    @cached_property
    def _tiles(self) -> Step:
        return self._job.map(f"tiles.{self._name}", self._parts.n_parts, _tiles, self._parts, self.members, keep=False)

    def _product(self, space: InStore, transposed: bool, pinned: int, block: StoredVectors) -> StoredVectors:
        args = self._tiles, self.members, space.sizes, transposed, pinned, space.held(block)
        return StoredVectors.of(space.run("product", _product, *args), block.width)

    def _gathered(self, name: str) -> list[Any]:
        return self.members.collect(name, self._parts.n_parts)


def _members(parts: Parts, classes: Components | None, part: int) -> Outputs:
    """A part's row `ids`, their `diagonal` entries and, as its `block`, the square roots of their masses.

    Given `classes`, `visited` is the part's candidate for the row to pin: its visits by a random walk, and its id.
    """
    ids = parts.rows(part)
    (rows, columns, values), masses = parts.piece.entries(ids), parts.piece.matrix.masses(ids)
    diagonal = values[rows == columns]
    outputs = {"ids": ids, "n_rows": len(ids), "block": np.sqrt(masses)[None], "mass": masses.sum()}
    if classes:
        inside = parts.of_rows(columns) == part
        places = [np.searchsorted(ids, each[inside]) for each in (rows, columns)]
        own = sp.csr_array((values[inside], places), shape=(len(ids), len(ids)))
        visits, row = most_visited(own, classes.closed[classes.of_rows(ids)]) if len(ids) else (0, None)
        outputs["visited"] = [visits, -1 if row is None else int(ids[row])]
    return outputs | {"diagonal": diagonal, "trace": diagonal.sum()}


def _unit(members: Step, row: int, part: int) -> Outputs:
    return {"block": (members.read(part, "ids") == row).astype(float)[None]}


def _by_diagonal(members: Step, shift: float, block: StoredVectors, part: int) -> Outputs:
    diagonal = members.read(part, "diagonal")
    return {"block": block.part(part, len(diagonal)).T / (diagonal + shift)}


def _tiles(parts: Parts, members: Step, part: int) -> Outputs:
    """A part's entries, in one segment for each part that their columns lie in.

    `places` is (entries, 2): the row's position in this part, and the column's position in the other.
    """
    rows, columns, values = parts.piece.entries(ids := members.read(part, "ids"))
    places, theirs = np.empty((len(rows), 2), np.uint32), parts.of_rows(columns)
    places[:, 0] = np.searchsorted(ids, rows)
    for other, at in groups(theirs):
        places[at, 1] = np.searchsorted(members.read(other, "ids"), columns[at])
    order, counts = np.argsort(theirs, kind="stable"), np.bincount(theirs, minlength=parts.n_parts)
    return {name: Segments(each[order], offsets(counts)) for name, each in (("places", places), ("values", values))}


def _product(
    tiles: Step, members: Step, sizes: Array, transposed: bool, pinned: int, block: StoredVectors, part: int
) -> Outputs:
    """One part's rows of the product with the matrix, which has 1 added to its diagonal in the row `pinned`."""
    products = np.where(members.read(part, "ids") == pinned, block.part(part, sizes[part]).T, 0)
    for other in range(len(sizes)):
        row, column = (other, part) if transposed else (part, other)
        if len(values := tiles.read(row, "values", column)):
            places, vectors = tiles.read(row, "places", column), block.part(other, sizes[other]).T
            add_products(places, values, transposed, vectors, products)
    return {"block": products}
