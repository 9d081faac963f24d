import contextlib

import numpy as np

from mfpipe.execution import Job, Monitor
from mfpipe.execution.local import LocalExecutor
from mfpipe.solvers.blocked import BlockedMatrix
from mfpipe.store import Checkpoint, Store


@contextlib.contextmanager
def scratch_job():
    store = Store.in_memory()
    with contextlib.closing(LocalExecutor(2)) as executor:
        yield Job(Checkpoint(store.files, "test"), executor, Monitor())
    store.files.remove("")


def blocked(job, matrix, n_blocks):
    starts = np.linspace(0, matrix.shape[0], n_blocks + 1).astype(np.int64)
    step = job.map("matrix", n_blocks, lambda block: {"lists": matrix[starts[block] : starts[block + 1]]})
    return BlockedMatrix(step, "lists", starts)
