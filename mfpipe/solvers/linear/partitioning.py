"""One piece's rows of a stored matrix, cut along cells into parts that a task can hold."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, entry_rows, offsets, run_of
from mfpipe.execution import Job
from mfpipe.kernels.linalg.multifrontal import bisect
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.store import Outputs, Step

LEAST_CELLS = 8  # In a part, on average. With fewer, some parts would be empty.


@dataclass(frozen=True)
class Piece:
    matrix: BlockedMatrix  # The step of a Laplacian also holds each row's `mass`.
    labels: Step  # With the `piece` of each row.
    number: int
    cell_starts: Array

    def cells_of(self, ids: Array) -> Array:
        return run_of(self.cell_starts, ids)

    def rows_in(self, cells: Array) -> Array:
        """The ids of the piece's rows in some cells."""
        counts = np.diff(self.cell_starts)[cells]
        ids = np.repeat(self.cell_starts[cells] - offsets(counts)[:-1], counts) + np.arange(counts.sum())
        return ids[self.labels.gather("piece", self.matrix.starts, ids) == self.number]

    def entries(self, ids: Array) -> tuple[Array, Array, Array]:
        """The rows, columns and values of the entries of D^-½ A D^-½ in some rows, where D are any masses."""
        taken = self.matrix.take(ids)
        rows, columns, values = ids[entry_rows(taken)], taken.indices, taken.data
        if self.matrix.weighted:
            values = values / np.sqrt(self.matrix.masses(rows) * self.matrix.masses(columns))
        return rows, columns, values


@dataclass(frozen=True)
class Parts:
    piece: Piece
    layout: Step  # With the `part` of each cell, which is -1 if it has no row of the piece.
    n_parts: int

    def of_rows(self, ids: Array) -> Array:
        return self.layout.read(0, "part")[self.piece.cells_of(ids)]

    def rows(self, part: int) -> Array:
        return self.piece.rows_in(np.flatnonzero(self.layout.read(0, "part") == part))

    def rows_beside(self, part: int) -> Array:
        """All rows that may have an entry in the part's columns, its own included. Only after `dissect`."""
        links = self.layout.read(0, "links")[self.layout.read(0, "part") == part]
        return self.piece.rows_in(np.unique(links.indices))


def in_order(job: Job, name: str, piece: Piece, n_parts: int) -> Parts:
    """Runs of cells, with about equal numbers of rows."""
    counts = job.map(f"cells.{name}", piece.matrix.n_blocks, _count, piece, False, keep=False)
    layout = job.once(f"parts.{name}", _runs, piece, counts, n_parts, keep=False)
    return Parts(piece, layout, layout.read(0, "n_parts"))


def dissect(job: Job, name: str, piece: Piece, n_parts: int) -> Parts:
    """Parts by recursive bisection of the graph of cells. Their number is a power of two."""
    counts = job.map(f"cells.{name}", piece.matrix.n_blocks, _count, piece, True, keep=False)
    layout = job.once(f"parts.{name}", _halves, piece, counts, n_parts, keep=False)
    return Parts(piece, layout, layout.read(0, "n_parts"))


def _count(piece: Piece, linking: bool, block: int) -> Outputs:
    """The piece's rows in each cell of a block, and the entries from those cells to each other."""
    start, n_cells = piece.matrix.starts[block], len(piece.cell_starts) - 1
    ids = start + np.flatnonzero(piece.labels.read(block, "piece") == piece.number)
    cells, counts = np.unique(piece.cells_of(ids), return_counts=True)
    if not linking:
        return {"cells": cells, "counts": counts}
    rows = piece.matrix.take(ids)
    pairs = np.repeat(np.arange(len(cells)), counts)[entry_rows(rows)], piece.cells_of(rows.indices)
    links = sp.csr_array((np.ones(rows.nnz, np.int64), pairs), shape=(len(cells), n_cells))
    return {"cells": cells, "counts": counts, "links": links}


def _counted(piece: Piece, step: Step) -> tuple[Array, Array, Array]:
    """The cells that hold the piece, their numbers of rows, and a `part` of -1 for every cell, to be filled in."""
    cells, counts = (np.concatenate(step.collect(name, piece.matrix.n_blocks)) for name in ("cells", "counts"))
    return cells, counts, np.full(len(piece.cell_starts) - 1, -1, np.int32)


def _runs(piece: Piece, step: Step, n_parts: int) -> Outputs:
    cells, counts, part = _counted(piece, step)
    rows_before = offsets(counts)[:-1]
    used, part[cells] = np.unique(rows_before * n_parts // counts.sum(), return_inverse=True)
    return {"part": part, "n_parts": len(used)}


def _halves(piece: Piece, step: Step, n_parts: int) -> Outputs:
    cells, counts, part = _counted(piece, step)
    found = sp.vstack(step.collect("links", piece.matrix.n_blocks)).tocoo()
    links = sp.csr_array((found.data, (cells[found.row], found.col)), shape=(len(part), len(part)))
    links += links.T
    # The least power of two that gives enough parts, or else the greatest that leaves each its cells.
    most_parts = min(2 * n_parts - 1, max(len(cells) // LEAST_CELLS, 1))
    n_parts = 1 << (most_parts.bit_length() - 1)
    part[cells] = bisect(links[cells][:, cells], counts, n_parts) if n_parts > 1 else 0
    return {"part": part, "links": links, "n_parts": n_parts}
