"""A square sparse matrix that a step holds as blocks of rows."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, Sparse, groups, run_of, stack, tiles
from mfpipe.store import Step


@dataclass(frozen=True)
class BlockedMatrix:
    step: Step
    name: str
    starts: Array  # The first row of each block, and the number of rows.

    @property
    def n_blocks(self) -> int:
        return len(self.starts) - 1

    @property
    def n_rows(self) -> int:
        return int(self.starts[-1])

    def block(self, block: int) -> Sparse:
        return self.step.read(block, self.name)

    def read_once(self, block: int) -> Sparse:
        return self.step.read_once(block, self.name)

    @property
    def n_entries(self) -> int:
        return sum(self.step.shape(block, self.name)[0] for block in range(self.n_blocks))

    @property
    def weighted(self) -> bool:
        """Whether the step also holds each row's `mass`, as that of a Laplacian does."""
        return "mass" in self.step.receipt(0)["arrays"]

    def masses(self, ids: Array) -> Array:
        return self.step.gather("mass", self.starts, ids) if self.weighted else np.ones(len(ids))

    def take(self, ids: Array) -> Sparse:
        """A copy of some rows, by ascending id."""
        owners = list(groups(run_of(self.starts, ids))) or [(0, ids)]
        return stack([self.read_once(block)[ids[at] - self.starts[block]] for block, at in owners])

    def whole(self, blocks: range | None = None) -> Sparse:
        """All blocks, or a run of them, in one matrix, without ever holding them twice."""
        blocks = blocks or range(self.n_blocks)
        starts = self.starts[blocks.start : blocks.stop + 1] - self.starts[blocks.start]
        total = sum(self.step.shape(block, self.name)[0] for block in blocks)
        index = np.int32 if max(total, self.n_rows) < 2**31 else np.int64
        columns, indptr = np.empty(total, index), np.zeros(starts[-1] + 1, index)
        for block, start in zip(blocks, starts, strict=False):
            rows, first = self.read_once(block), indptr[start]
            if block == blocks.start:
                values = np.empty(total, rows.dtype)
            values[first : first + rows.nnz], columns[first : first + rows.nnz] = rows.data, rows.indices
            indptr[start : start + len(rows.indptr)] = first + rows.indptr.astype(index)
        return sp.csr_array((values, columns, indptr), shape=(starts[-1], self.n_rows))


def square(rows: Sparse, ids: Array) -> Sparse:
    """Rows with these ids, which have entries only among themselves, as a matrix of their own. `rows` is used up."""
    position = np.zeros(rows.shape[1], rows.indices.dtype)  # Only the pages in use take memory.
    position[ids] = np.arange(len(ids))
    for tile in tiles(rows.nnz, 2**20):
        rows.indices[tile] = position[rows.indices[tile]]
    return sp.csr_array((rows.data, rows.indices, rows.indptr), shape=(len(ids), len(ids)))
