"""The neighbour graph between input rows, in input order, with identical rows at distance zero."""

from functools import partial

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, Sparse, entry_rows, from_counts, keep_entries, leading_entries, offsets
from mfpipe.execution import Cost, Facts, Job, Size, stage
from mfpipe.execution.shuffle import Columns, Shuffled, shuffle
from mfpipe.kernels.layout.affinities import either, memberships
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.stages.graph.symmetrize import symmetric_affinities
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.input.prepare import Preparation
from mfpipe.stages.neighbors.knn import neighbor_lists
from mfpipe.stages.neighbors.radius import MOST_NEIGHBORS, too_wide
from mfpipe.store import Checkpoint, Outputs, Step


def _knn_cost(size: Size) -> Cost:
    stored = size.n_rows * (12 * size.k + 4)  # An id and a float64 distance for each neighbour, and an offset.
    return Cost(task=140 * size.k * max(size.block, size.input_block), cache=12 * size.n, disk=stored, scratch=stored)


@stage(version=1, cost=_knn_cost)
def knn(job: Job, ingest: Checkpoint, prepare: Checkpoint, partition: Checkpoint, neighbors: Checkpoint) -> Facts:
    """Reads the stored rows' neighbour lists. Writes the input rows' `lists`, in input order and the user's units."""
    cells, k = Cells(partition), neighbors["asked"] or MOST_NEIGHBORS + 1
    few = job.map("members", cells.n_blocks, _first_few, cells, k + 1, keep=False)
    send = partial(_expand, cells, neighbor_lists(neighbors, cells), few, k, ingest["block_rows"])
    shuffled = shuffle(job, "route", cells.n_blocks, ingest["n_blocks"], send)
    rows = job.map("rows", ingest["n_blocks"], _collect, ingest, shuffled, Preparation(prepare))
    if not neighbors["asked"] and max(rows.collect("most", ingest["n_blocks"])) > MOST_NEIGHBORS:
        raise too_wide("Identical rows count among them. ")
    return {}


@stage(version=2, cost=_knn_cost)
def connectivities(job: Job, ingest: Checkpoint, knn: Checkpoint) -> Facts:
    """Reads the input rows' lists. Writes `lists` of UMAP's symmetric weights on the same edges.

    These are what scanpy's clustering and layouts assume.
    """
    starts = np.minimum(np.arange(ingest["n_blocks"] + 1) * ingest["block_rows"], ingest["n_rows"])
    symmetric_affinities(job, BlockedMatrix(knn.step("rows"), "lists", starts), _memberships, either)
    return {}


def _memberships(lists: Sparse, block: int) -> Array:
    return memberships(lists)


def _first_few(cells: Cells, count: int, block: int) -> Outputs:
    return {"members": leading_entries(cells.members(block), count)}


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
    shared = leading_entries(from_counts(distances, theirs.indices, np.diff(bounds), members.shape[1]), k + 1)
    own = shared[entry_rows(members)]
    own = leading_entries(keep_entries(own, own.indices != members.indices[entry_rows(own)]), k)
    return members.indices // block_rows, {"lists": own, "number": members.indices}


def _collect(ingest: Checkpoint, shuffled: Shuffled, prepared: Preparation, block: int) -> Outputs:
    columns, start = shuffled.receive(block), block * ingest["block_rows"]
    lists = columns["lists"]
    order = np.full(min(ingest["block_rows"], ingest["n_rows"] - start), lists.shape[0])
    order[columns["number"] - start] = np.arange(lists.shape[0])
    empty_list = from_counts(lists.data[:0], lists.indices[:0], [0], lists.shape[1])  # For each invalid row.
    lists = sp.vstack([lists, empty_list], format="csr")[order]
    lists.data = prepared.distances(lists.data)
    return {"lists": lists, "most": np.diff(lists.indptr).max()}
