"""A fitted method, as the stages that place rows see it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mfpipe.arrays import Array, Sparse, entry_rows, keep_entries
from mfpipe.kernels.nearest import Points
from mfpipe.stages.graph import Graph
from mfpipe.stages.partition import Cells
from mfpipe.store import Checkpoint


@dataclass(frozen=True)
class Newcomers:
    """Prepared rows to be placed, each with its nearest fitted rows. Those all lie in one piece."""

    points: Points
    neighbors: Sparse
    piece: Array


@dataclass(frozen=True)
class Model:
    """`model["mds"]` is a checkpoint. That of `fit` has the `coordinates` of each piece, about its own centre."""

    checkpoints: dict[str, Checkpoint]
    place: Callable[["Model", Newcomers], Array]

    def __getitem__(self, stage: str) -> Checkpoint:
        return self.checkpoints[stage]

    @property
    def cells(self) -> Cells:
        return Cells(self["partition"])

    @property
    def graph(self) -> Graph:
        return Graph(self["graph"], self.cells)

    def fitted(self, ids: Array) -> Array:
        return self["fit"].step("rows").gather("coordinates", self.cells.starts, ids)

    def newcomers(self, points: Points, homes: Array) -> Newcomers:
        """Find the neighbours of rows, given in order of cell. A row joins the piece of its nearest."""
        found = self.graph.search(points, homes, self["graph"]["k"]).as_graph(self.cells.n_rows)
        pieces = self.graph.blocks.gather("piece", self.cells.starts, found.indices)
        piece = pieces[found.indptr[:-1]]
        return Newcomers(points, keep_entries(found, pieces == piece[entry_rows(found)]), piece)

    def extend(self, newcomers: Newcomers) -> Array:
        """Coordinates by the method's own extension. A row equal to a fitted one gets exactly that one's."""
        placed, firsts = self.place(self, newcomers), newcomers.neighbors.indptr[:-1]
        equal = np.flatnonzero(newcomers.neighbors.data[firsts] == 0)
        placed[equal] = self.fitted(newcomers.neighbors.indices[firsts[equal]])
        return placed
