import contextlib
import tempfile

import numpy as np

from mfpipe.execution import Job, Monitor, Size
from mfpipe.execution.local import LocalExecutor
from mfpipe.solvers.blocked import BlockedMatrix
from mfpipe.store import Checkpoint, Store

SIZE = Size(1000, 3, 100, 12, 1000, 100, 12, 12, {}, memory=2**32)


@contextlib.contextmanager
def scratch_job():
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(LocalExecutor(2)) as executor:
        yield Job(Checkpoint(Store.at(folder).files, "test"), executor, Monitor(), SIZE)


def blocked(job, matrix, n_blocks):
    starts = np.linspace(0, matrix.shape[0], n_blocks + 1).astype(np.int64)
    step = job.map("matrix", n_blocks, lambda block: {"lists": matrix[starts[block] : starts[block + 1]]})
    return BlockedMatrix(step, "lists", starts)
