"""Whether to factor each piece's matrix ("direct") or to iterate with it ("iterative").

A breadth-first search measures the graph. Each level of the search is a cut: a set of rows that separates the others.
Data of few dimensions has many narrow levels and a small factor. Data of many dimensions has a few wide ones.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from mfpipe.arrays import Array, Sparse, groups
from mfpipe.execution import Job
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.solvers.graph.shortest_paths import Paths, Sources, shortest_paths
from mfpipe.store import Outputs, Step

type Kind = Literal["normal", "laplacian", "alignment"]

QUICK_TO_FACTOR = 5000  # Rows. A larger Laplacian is solved by multigrid first, however thin its graph.


@dataclass(frozen=True)
class Shape:
    n: float  # Rows.
    entries: float  # Of the matrix.
    cut: float  # The rows in the widest level of the search.
    diameter: float  # The number of levels.
    flat: bool = False  # Whether LLE's weights rebuild the rows almost exactly.

    @property
    def is_thick(self) -> bool:
        """Whether iterating is likely to be quicker than factoring.

        A factor ends in a dense block as wide as the cut. A Krylov solve takes products in proportion to the graph's
        diameter, and far more of them if LLE's weights are exact.
        """
        factor_work, weight = self.cut**3, 100_000 if self.flat else 1000
        return factor_work > weight * self.diameter * self.entries

    @property
    def is_long(self) -> bool:
        """Whether a cut takes only a small share of the rows, as it does in up to about four dimensions."""
        return self.n >= 6 * self.cut

    @property
    def factor_bytes(self) -> float:
        """A fit to SuperLU's measured peaks: the fill of a flat sheet, and the dense blocks of the widest cuts."""
        return 8.1 * self.entries * math.log2(self.n + 2) + 40 * self.cut**2

    def paths(self, kind: Kind, choice: str, room: float) -> list[str]:
        """The paths to try in one task, in order, given the memory that is left for a factor."""
        if choice != "auto":
            return [choice]
        if self.is_thick or (kind == "laplacian" and self.n > QUICK_TO_FACTOR):
            return ["iterative", "direct"] if self.factor_bytes <= room else ["iterative"]
        return ["direct"]

    def split_path(self, choice: str) -> str:
        """The path if the matrix stays in the store, where there is no multigrid."""
        if choice != "auto":
            return choice
        return "iterative" if self.is_thick else "direct"


class _Hops(BlockedMatrix):
    """The same entries, as edges of length 1."""

    def read_once(self, block: int) -> Sparse:
        rows = super().read_once(block)
        rows.data = np.ones(rows.nnz, np.float32)
        return rows


def survey(job: Job, matrix: BlockedMatrix, labels: Step) -> Step:
    """A step whose `shapes` has the fields of a Shape for each piece."""
    counts = job.map("counts", matrix.n_blocks, _count, matrix, labels, keep=False)
    roots = job.once("roots", _roots, counts, matrix.n_blocks, keep=False)
    paths = shortest_paths(job, "hops", _Hops(matrix.step, matrix.name, matrix.starts), Sources(roots, 1))
    levels = job.map("levels", matrix.n_blocks, _levels, paths, labels, keep=False)
    return job.once("shapes", _shapes, roots, levels, matrix.n_blocks)


def _count(matrix: BlockedMatrix, labels: Step, block: int) -> Outputs:
    """For each piece in a block: its number, first row, rows and entries."""
    lengths, start = np.diff(matrix.read_once(block).indptr), matrix.starts[block]
    pieces = ((number, at) for number, at in groups(labels.read(block, "piece")) if number >= 0)
    table = [(number, start + at[0], len(at), lengths[at].sum()) for number, at in pieces]
    return {"table": np.array(table, np.int64).reshape(-1, 4)}


def _roots(counts: Step, n_blocks: int) -> Outputs:
    """The first row of each piece, as the `Sources` of one search, and the piece's rows and entries."""
    piece, first, n, entries = np.concatenate(counts.collect("table", n_blocks)).T
    ids = first[np.unique(piece, return_index=True)[1]]
    return {
        "ids": ids,
        "bounds": np.arange(len(ids) + 1),
        "n": np.bincount(piece, n),
        "entries": np.bincount(piece, entries),
    }


def _levels(paths: Paths, labels: Step, block: int) -> Outputs:
    """How many of a block's rows lie in each level. A key has the piece in its high 32 bits, and the level below."""
    hops, piece = next(paths.to_block(block))[1][0], labels.read(block, "piece").astype(np.int64)
    reached = np.isfinite(hops)
    keys, counts = np.unique(piece[reached] << 32 | hops[reached].astype(np.int64), return_counts=True)
    return {"keys": keys, "counts": counts}


def _shapes(roots: Step, levels: Step, n_blocks: int) -> Outputs:
    """(pieces, 4): the rows, entries, cut and diameter of each."""
    keys, position = np.unique(np.concatenate(levels.collect("keys", n_blocks)), return_inverse=True)
    widths: Array = np.bincount(position, np.concatenate(levels.collect("counts", n_blocks)))
    n, entries = roots.read(0, "n"), roots.read(0, "entries")
    found = []
    for piece, at in groups(keys >> 32):
        # A search along directed edges may miss part of a piece. Widen its cut in proportion, at most twofold.
        widening = min(n[piece] / widths[at].sum(), 2)
        found.append((widths[at].max() * widening, len(at)))
    return {"shapes": np.column_stack([n, entries, found])}
