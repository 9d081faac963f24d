"""Nearest neighbours, cell by cell. FAISS starts each list, and subtraction gives the distances that are kept."""

import math
from dataclasses import dataclass

import faiss
import numpy as np

from mfpipe.arrays import Array, Rows, Sparse, from_counts, tiles
from mfpipe.kernels.jit import compiled, vectorised
from mfpipe.kernels.neighbors.candidate_filter import within_reach
from mfpipe.kernels.neighbors.distances import pair_distances, squared_norms

PAIRS_AT_ONCE = 2**19  # The filter makes room for every pair that it is given: two int64 each, or 8 MiB.
# Rows that a query in a clump scans before it stops. It is 32 usual cells, more than data of a few dimensions needs.
LONGEST_SCAN = 8192


@dataclass(frozen=True)
class Points:
    """Rows with their sketches, which are the rows themselves if nothing was projected."""

    rows: Rows
    sketch: Array
    ids: Array  # -1 for a query that is not a stored row.

    def __getitem__(self, which: Array | slice) -> Points:
        rows = self.rows[which]
        return Points(rows, rows if self.sketch is self.rows else self.sketch[which], self.ids[which])


class NearestLists:
    """The k nearest rows met so far, for each query.

    A query's `spread` is how far its present neighbours lie in the sketch, and its `reach` is how far in the sketch a
    row may lie and still be tried: `widen` times the spread. No sketched distance exceeds the true one, so an
    infinite `widen` misses nothing. Candidates are then filtered by the whole rows, which lets fewest through.

    With a `tolerance`, a query stops once it has scanned LONGEST_SCAN rows and its k-th distance is within that.
    """

    def __init__(self, queries: Points, k: int, widen: float, metric: str, radius: float, tolerance: float = 0) -> None:
        self.queries, self._widen, self._metric = queries, widen, metric
        n = len(queries.ids)
        self.ids = np.full((n, k), -1, np.int64)
        self.distances = np.full((n, k), np.nextafter(radius, np.inf))
        self._sketched = np.full((n, k), np.inf, np.float32)
        self.spread = np.full(n, np.inf)
        # Projecting rounds, so a sketched distance may be too large by about this `slack`.
        rounded = queries.sketch is not queries.rows
        self.slack = 32 * np.finfo(queries.sketch.dtype).eps * rounded * np.sqrt(squared_norms(queries.sketch))
        self.reach = self.distances[:, -1] + self.slack
        self.n_scanned = self.n_offered = 0  # Pairs.
        self._tolerance, self._rows_scanned = tolerance, np.zeros(n if tolerance else 0, np.int64)

    def have_stopped(self, which: Array | slice) -> Array:
        """For each of some queries, whether its search is over. It needs a `tolerance`."""
        return (self._rows_scanned[which] >= LONGEST_SCAN) & (self.distances[which, -1] <= self._tolerance)

    def still_searching(self, which: Array) -> Array:
        return which[~self.have_stopped(which)] if self._tolerance else which

    def seed(self, which: Array, base: Points) -> None:
        """Start some lists with the rows that are nearest in the sketch."""
        if self._tolerance and len(base.ids) > LONGEST_SCAN:  # k-means may leave a whole clump in one cell.
            base = base[:LONGEST_SCAN]
        count = min(self.ids.shape[1] + 1, len(base.ids))
        if count:
            # FAISS's float32 formula cancels far from the origin, so move the origin into the cell.
            origin = base.sketch[len(base.ids) // 2]
            near = faiss.knn(self.queries.sketch[which] - origin, base.sketch - origin, count)[1]
            self._offer(np.repeat(which, count), np.maximum(near.ravel(), 0), base)

    def scan(self, which: Array, cell: Points) -> None:
        """Try the rows of a cell that lie within reach of some queries."""
        if not self._tolerance:
            self._scan(which, cell)
            return
        for part in tiles(len(cell.ids), LONGEST_SCAN):
            which = self.still_searching(which)
            self._rows_scanned[which] += part.stop - part.start
            self._scan(which, cell if len(cell.ids) <= LONGEST_SCAN else cell[part])

    def _scan(self, which: Array, cell: Points) -> None:
        if not len(cell.ids):
            return
        whole, self.n_scanned = math.isinf(self._widen), self.n_scanned + len(which) * len(cell.ids)
        queries, base = (self.queries.rows, cell.rows) if whole else (self.queries.sketch, cell.sketch)
        for tile in tiles(len(which), PAIRS_AT_ONCE // len(cell.ids)):
            self._offer(*within_reach(queries, which[tile], self.reach, base), cell)

    def as_graph(self, width: int) -> Sparse:
        """One row for each query, nearest first."""
        found = self.ids >= 0
        return from_counts(self.distances[found].astype(np.float32), self.ids[found], found.sum(axis=1), width)

    def _offer(self, i: Array, j: Array, base: Points) -> None:
        self.n_offered += len(i)
        if len(i):
            distances = pair_distances(self.queries.rows, base.rows, i, j, self._metric)
            lists = self.ids, self.distances, self._sketched, self.spread, self.reach, self.slack
            _insert(lists, self._widen, i, j, distances, self.queries.ids, base.ids, self.queries.sketch, base.sketch)


@compiled
def _insert(
    lists: tuple[Array, ...],
    widen: float,
    i: Array,
    j: Array,
    offered: Array,
    own_ids: Array,
    base_ids: Array,
    query_sketch: Array,
    base_sketch: Array,
) -> None:
    """Put each offer in its place in a sorted list. Ties go to the lower id."""
    ids, distances, sketched, spread, reach, slack = lists
    k = ids.shape[1]
    for pair in range(len(i)):
        query, distance, new = i[pair], offered[pair], base_ids[j[pair]]
        place = k
        while place and (
            distance < distances[query, place - 1]
            or (distance == distances[query, place - 1] and new <= ids[query, place - 1])
        ):
            place -= 1
        if place == k or new == own_ids[query] or new == ids[query, place]:
            continue
        for later in range(k - 1, place, -1):
            ids[query, later], distances[query, later] = ids[query, later - 1], distances[query, later - 1]
            sketched[query, later] = sketched[query, later - 1]
        ids[query, place], distances[query, place] = new, distance
        sketched[query, place] = _between(query_sketch, query, base_sketch, j[pair])
        farthest = sketched[query, k - 1]
        if ids[query, k - 1] >= 0:
            for other in range(k - 1):
                farthest = max(farthest, sketched[query, other])
        spread[query] = farthest
        reach[query] = min(distances[query, k - 1], widen * (farthest + 1e-300)) + slack[query]


@vectorised
def _between(a: Array, i: int, b: Array, j: int) -> float:
    total = np.float32(0)
    for column in range(a.shape[1]):
        gap = np.float32(a[i, column] - b[j, column])
        total += gap * gap
    return math.sqrt(total)
