"""Find the nearest stored rows for any queries, reading only the blocks that can hold them.

A query's answer depends on that query alone: it visits its home block, and then the others in a fixed order.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mfpipe.arrays import Array, Sparse, as_run, groups, offsets, run_of, tiles
from mfpipe.execution import MIB, Size
from mfpipe.kernels.neighbors.candidate_filter import cells_to_probe
from mfpipe.kernels.neighbors.distances import squared_distances, squared_norms
from mfpipe.kernels.neighbors.top_k import NearestLists, Points
from mfpipe.stages.input.partition import Cells
from mfpipe.store import Step


@dataclass(frozen=True)
class SearchParams:
    """How wide to search. None is no limit.

    A query probes another cell if the boundary between that cell and its own is within `probe` times its neighbours'
    spread. In a probed cell it tries the rows within `widen` times that spread. A query whose k-th
    distance is within the `tolerance` stops after a fixed number of rows: see `clumps`.
    """

    probe: float | None = None
    widen: float | None = None
    tolerance: float = 0.0

    @property
    def is_widest(self) -> bool:
        return self.probe is None and self.widen is None

    def wider(self) -> SearchParams:
        """The next setting to try. Each limit grows until it is lifted, so repeating this ends at the widest."""
        probe = None if self.probe is None or self.probe > 1.5 else 1.3 * self.probe
        widen = None if self.widen is None or self.widen > 1.4 else 2 * self.widen - 1
        return SearchParams(probe, widen, self.tolerance)


EXACT = SearchParams()


def search_bytes(size: Size, n_queries: float) -> float:
    """The queries' block and the one being searched, the lists, and a fixed allowance for candidates."""
    blocks = 2 * size.block * size.row_bytes
    lists = n_queries * (48 * size.k + 100)
    return blocks + lists + 24 * MIB


@dataclass(frozen=True)
class Search:
    cells: Cells
    effort: SearchParams
    among: Step | None = None  # A step whose `eligible` output says which rows may be neighbours.
    radius: float = math.inf

    def __call__(self, queries: Points, homes: Array, k: int) -> NearestLists:
        """The k nearest rows to each query, other than itself. `homes`, the queries' cells, must be ascending."""
        widen = self.effort.widen or math.inf
        lists = NearestLists(queries, k, widen, self.cells.metric, self.radius, self.effort.tolerance)
        if not len(homes):
            return lists
        centroids, first_cells = self.cells.centroids, self.cells.first_cells
        to_home = np.concatenate(
            [np.sqrt(squared_norms(queries.sketch[tile] - centroids[homes[tile]])) for tile in tiles(len(homes), 4096)]
        )
        # First each query's home block, which gives it a k-th distance by which to rule other blocks out.
        home_blocks = run_of(first_cells, homes)
        for block, which in groups(home_blocks):
            rows_of = self._cell_reader(block)
            for cell, at in groups(homes[which] - first_cells[block]):
                lists.seed(which[at], rows_of(cell, 2 * k))
            self._visit(lists, homes, to_home, which, block)

        # Then each block with a cell that the triangle inequality cannot rule out for some home cell's queries.
        used, firsts, position = np.unique(homes, return_index=True, return_inverse=True)
        extents = np.maximum.reduceat(to_home + lists.distances[:, -1] + lists.slack, firsts)
        for block in range(self.cells.n_blocks):
            span = slice(*first_cells[block : block + 2])
            clear = np.sqrt(squared_distances(centroids[used], centroids[span])) - self.cells.radii[span]
            near = (clear.min(axis=1) <= extents) & (home_blocks[firsts] != block)
            if near.any():
                self._visit(lists, homes, to_home, np.flatnonzero(near[position]), block)
        return lists

    def nearest(self, queries: Points, homes: Array, k: int) -> Sparse:
        """The same, with a row for each query, nearest first."""
        return self(queries, homes, k).as_graph(self.cells.n_rows)

    def restricted(self, among: Step | None) -> Search:
        return Search(self.cells, self.effort, among, self.radius)

    def _cell_reader(self, block: int) -> Callable[[int, int], Points]:
        """Gives the eligible rows of a cell in the block. One with fewer than `least` borrows from those beside it."""
        points = self.cells.points(block)
        positions = (
            np.arange(len(points.ids)) if self.among is None else np.flatnonzero(self.among.read(block, "eligible"))
        )
        bounds = np.searchsorted(positions, offsets(self.cells.blocks.read(block, "cell_sizes")))

        def rows_of(cell: int, least: int) -> Points:
            short = max(0, least - (bounds[cell + 1] - bounds[cell]))
            return points[as_run(positions[max(0, bounds[cell] - short) : bounds[cell + 1] + short])]

        return rows_of

    def _radii(self, block: int) -> Array:
        """Of a block's cells. A clump that was set aside leaves many with no eligible row, which nothing may reach."""
        first, last = self.cells.first_cells[block : block + 2]
        radii = self.cells.radii[first:last]
        if self.among is None or not self.effort.tolerance:
            return radii
        in_use = np.bincount(self.cells.homes(block) - first, self.among.read(block, "eligible"), last - first) > 0
        return np.where(in_use, radii, -np.inf)

    def _visit(self, lists: NearestLists, homes: Array, to_home: Array, which: Array, block: int) -> None:
        first, which = self.cells.first_cells[block], lists.still_searching(which)
        if not len(which):
            return
        depth = (self.effort.probe or math.inf) * (lists.spread + 1e-300) + lists.slack
        given = homes, to_home, lists.reach, depth, self.cells.centroids, first, self._radii(block)
        probes = [cells_to_probe(lists.queries.sketch, which[tile], *given) for tile in tiles(len(which), 1024)]
        cells, queries = (np.concatenate(parts) for parts in zip(*probes, strict=True))
        if len(cells):
            rows_of = self._cell_reader(block)
            for cell, at in groups(cells):
                lists.scan(queries[at], rows_of(cell, 0))
