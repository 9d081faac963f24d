import contextlib
import tempfile

import numpy as np
import pytest

from mfpipe.execution import Cost, Job, Monitor, Size
from mfpipe.execution.local import LocalExecutor
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.solvers.eigen import driver as spectral
from mfpipe.solvers.eigen import out_of_core as split
from mfpipe.solvers.graph import shortest_paths as paths
from mfpipe.store import Checkpoint, Store

SIZE = Size(1000, 3, 3, 100, 12, 1000, 100, 12, 12, {}, memory=2**32)


@contextlib.contextmanager
def scratch_job():
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(LocalExecutor(2)) as executor:
        yield Job(Checkpoint(Store.at(folder).files, "test"), executor, Monitor(), SIZE)


def blocked(job, matrix, n_blocks):
    starts = np.linspace(0, matrix.shape[0], n_blocks + 1).astype(np.int64)
    step = job.map("matrix", n_blocks, lambda block: {"lists": matrix[starts[block] : starts[block + 1]]})
    return BlockedMatrix(step, "lists", starts)


@contextlib.contextmanager
def paths_in_parts(rows, searches=4):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(paths, "part_rows", lambda *_: rows)
        patch.setattr(paths, "PART_LANES", searches)
        yield


@contextlib.contextmanager
def solves_in_parts(entries):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spectral, "_whole_cost", lambda *_: Cost(shared=1e15))
        patch.setattr(spectral, "BUNDLE_ENTRIES", entries)
        for path in ("direct", "iterative"):
            patch.setitem(split.PART_ENTRIES, path, entries)
        yield
