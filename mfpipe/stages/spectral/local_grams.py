"""Neighbourhoods in batches of equal size, with their Gram matrices, for the methods that work patch by patch."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, Sparse, buffers, groups, tiles
from mfpipe.execution import MIB, Cost, Job, Size
from mfpipe.kernels.linalg.local_geometry import (
    barycentric_weights,
    centred,
    flatness,
    leading_directions,
    local_grams,
    variance_drops,
)
from mfpipe.kernels.neighbors.top_k import Points
from mfpipe.stages.graph.fitted_graph import Graph
from mfpipe.stages.input.partition import Cells
from mfpipe.store import Outputs, Step

GATHERED_BYTES = 2**26  # The most neighbour rows held at once.


@dataclass(frozen=True)
class Patches:
    rows: Array  # (m,) positions among the centres
    entries: Array  # (m, k) positions among the stored entries of their lists
    grams: Array  # (m, k, k)


def patches_cost(size: Size) -> Cost:
    """Of a stage that turns patches into a matrix."""
    rows_and_edges = size.block * (size.row_bytes + 110 * size.k)
    neighbor_rows = min(2 * GATHERED_BYTES, 2 * size.n * size.row_bytes)
    task = rows_and_edges + neighbor_rows + 16 * MIB
    matrix = 12 * (size.edges + size.n)  # A float64 value and a 4-byte column for each edge and diagonal entry.
    return Cost(
        task=task,
        cache=size.n * size.row_bytes,
        disk=matrix,
        scratch=matrix,
        estimate=True,
    )


def patches(cells: Cells, points: Points, lists: Sparse, space: str) -> Iterator[Patches]:
    """The patches of all `points` that have neighbours in `lists`, in the `space` of their "rows" or their "sketch"."""
    centres = getattr(points, space)
    row_bytes = sum(buffer.nbytes for buffer in buffers(centres)) / max(lists.shape[0], 1)
    for start, stop, needed, position in _spans(lists, 0, lists.shape[0], GATHERED_BYTES / max(row_bytes, 1)):
        others = cells.blocks.gather(space, cells.starts, needed)
        for count, rows in groups(np.diff(lists.indptr[start : stop + 1])):
            for tile in tiles(len(rows) if count else 0, 2**17 // max(count, 1) ** 2):
                which = start + rows[tile]
                entries = lists.indptr[which, None] + np.arange(count)
                yield Patches(
                    which, entries, local_grams(centres, which, others, position[entries - lists.indptr[start]])
                )


def barycentric(cells: Cells, points: Points, lists: Sparse, space: str, ridge: Array, rank: int) -> Sparse:
    """The weights that rebuild each of the points from its neighbours."""
    values = np.empty(lists.nnz)
    for batch in patches(cells, points, lists, space):
        values[batch.entries] = barycentric_weights(batch.grams, ridge[batch.rows], rank)
    return sp.csr_array((values, lists.indices.copy(), lists.indptr), shape=lists.shape)


def sample_patches(job: Job, graph: Graph) -> Step:
    """A step with a few `grams`, the `rank` of the patches (0 unless clearly flat), the `space` to take them in,
    and the `drops` in their variance there.

    Noise across many columns tilts every patch. If the sketch holds nearly all of each flat patch, it serves better
    than the rows do, since it leaves most of that noise out.
    """
    grams = job.map("some-patches", graph.cells.n_blocks, _some_grams, graph, keep=False)
    return job.once("flatness", _flatness, grams, graph.cells.n_blocks, keep=False)


def _some_grams(graph: Graph, block: int) -> Outputs:
    lists, points, k = graph.lists.block(block), graph.cells.points(block), graph.checkpoint["k"]
    stride = max(1, graph.cells.n_rows // int(np.clip(80_000 // k**2, 16, 512)))
    few = np.flatnonzero(np.diff(lists.indptr) >= k)[::stride]
    grams = {}
    for space in ("rows",) if points.sketch is points.rows else ("rows", "sketch"):
        found = [batch.grams[:, :k, :k] for batch in patches(graph.cells, points[few], lists[few], space)]
        grams[space] = np.concatenate([np.empty((0, k, k)), *found])
    return grams


def _flatness(samples: Step, n_blocks: int) -> Outputs:
    grams, space = np.concatenate(samples.collect("rows", n_blocks)), "rows"
    drops = variance_drops(grams)
    rank = flatness(drops, len(drops))[0]
    if rank and samples.read(0, "sketch") is not None:
        sketched = np.concatenate(samples.collect("sketch", n_blocks))
        whole, kept = (leading_directions(centred(each), rank)[0][:, -1] for each in (grams, sketched))
        # Does the sketch keep most of the variance along the weakest flat direction, in nearly every patch?
        if np.mean(kept >= 0.7 * whole) >= 0.98:
            space, drops = "sketch", variance_drops(sketched)
    return {"grams": grams, "rank": rank, "space": space, "drops": drops}


def _spans(lists: Sparse, start: int, stop: int, most: float) -> Iterator[tuple[int, int, Array, Array]]:
    """Ranges of rows that need at most `most` neighbours: those neighbours, and each entry's position among them."""
    needed, position = np.unique(lists.indices[lists.indptr[start] : lists.indptr[stop]], return_inverse=True)
    if len(needed) <= most or stop - start == 1:
        yield start, stop, needed, position
    else:
        yield from _spans(lists, start, (start + stop) // 2, most)
        yield from _spans(lists, (start + stop) // 2, stop, most)
