"""A square sparse matrix that a step holds as blocks of rows."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, Sparse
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

    @property
    def n_entries(self) -> int:
        return sum(self.step.shape(block, self.name)[0] for block in range(self.n_blocks))

    def whole(self) -> Sparse:
        """All blocks in one matrix, without ever holding them twice."""
        total = self.n_entries
        index = np.int32 if max(total, self.n_rows) < 2**31 else np.int64
        values = np.empty(total, self.step.receipt(0)["arrays"][self.name][0]["dtype"])
        columns, indptr = np.empty(total, index), np.zeros(self.n_rows + 1, index)
        for block in range(self.n_blocks):
            rows, start = self.step.read_once(block, self.name), self.starts[block]
            first = indptr[start]
            values[first : first + rows.nnz], columns[first : first + rows.nnz] = rows.data, rows.indices
            indptr[start : start + len(rows.indptr)] = first + rows.indptr.astype(index)
        return sp.csr_array((values, columns, indptr), shape=(self.n_rows, self.n_rows))
