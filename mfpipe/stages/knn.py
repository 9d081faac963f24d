"""The neighbour graph between input rows, in input order, with identical rows at distance zero."""

from functools import partial

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, Sparse, entry_rows, from_counts, keep_entries, offsets
from mfpipe.execution import Facts, Job, stage
from mfpipe.execution.shuffle import Columns, Mail, shuffle
from mfpipe.solvers.blocked import BlockedMatrix
from mfpipe.stages.neighbors import neighbor_lists
from mfpipe.stages.partition import Cells
from mfpipe.store import Checkpoint, Outputs, Step


@stage(version=1)
def knn(
    job: Job, ingest: Checkpoint, prepare: Checkpoint, partition: Checkpoint, neighbors: Checkpoint, *, n_neighbors: int
) -> Facts:
    cells = Cells(partition)
    few = job.map("members", cells.n_blocks, _first_few, cells, n_neighbors + 1, keep=False)
    send = partial(_expand, cells, neighbor_lists(neighbors, cells), few, n_neighbors, ingest["block_rows"])
    mail = shuffle(job, "route", cells.n_blocks, ingest["n_blocks"], send)
    job.map("rows", ingest["n_blocks"], _collect, ingest, mail, prepare["unit"])
    return {}


def _leading(rows: Sparse, count: int) -> Sparse:
    """The first entries of each row."""
    return keep_entries(rows, np.arange(rows.nnz) - rows.indptr[entry_rows(rows)] < count)


def _first_few(cells: Cells, count: int, block: int) -> Outputs:
    return {"members": _leading(cells.members(block), count)}


def _expand(
    cells: Cells, lists: BlockedMatrix, few: Step, k: int, block_rows: int, block: int
) -> tuple[Array, Columns]:
    """Each stored row lists its own members and then its neighbours'. Each member takes that list, less itself."""
    edges, members = lists.block(block), cells.members(block)
    n, firsts = edges.shape[0], edges.indptr[:-1]
    ids = np.insert(edges.indices, firsts, np.arange(n) + cells.starts[block])
    theirs = few.gather("members", cells.starts, ids)
    counts = np.diff(theirs.indptr)
    bounds = offsets(counts)[edges.indptr + np.arange(n + 1)]
    distances = np.repeat(np.insert(edges.data, firsts, 0), counts)
    shared = _leading(from_counts(distances, theirs.indices, np.diff(bounds), members.shape[1]), k + 1)
    own = shared[entry_rows(members)]
    own = _leading(keep_entries(own, own.indices != members.indices[entry_rows(own)]), k)
    return members.indices // block_rows, {"lists": own, "number": members.indices}


def _collect(ingest: Checkpoint, mail: Mail, unit: float, block: int) -> Outputs:
    columns, start = mail.receive(block), block * ingest["block_rows"]
    lists = columns["lists"]
    order = np.full(min(ingest["block_rows"], ingest["n_rows"] - start), lists.shape[0])
    order[columns["number"] - start] = np.arange(lists.shape[0])
    lists = sp.vstack([lists, from_counts(lists.data[:0], lists.indices[:0], [0], lists.shape[1])], format="csr")[order]
    lists.data = lists.data.astype(np.float64) * unit
    return {"lists": lists, "n_entries": lists.nnz}
