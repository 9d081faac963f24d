"""A fitted method, as the stages that place rows see it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mfpipe.arrays import Array, Rows, Sparse, as_run, entry_rows, keep_entries, leading_entries
from mfpipe.kernels.clusters.moves import vote
from mfpipe.kernels.layout.affinities import memberships
from mfpipe.kernels.neighbors.top_k import Points
from mfpipe.stages.graph.fitted_graph import Graph
from mfpipe.stages.input.partition import Cells
from mfpipe.store import Checkpoint

VOTERS = 15  # The most neighbours that have a say in a new row's cluster.


@dataclass(frozen=True)
class NewRows:
    """Prepared rows to be placed, each with its nearest fitted rows. Those all lie in one piece."""

    points: Points
    neighbors: Sparse
    piece: Array


@dataclass(frozen=True)
class Model:
    """`model[stage]` is that stage's checkpoint. `model["fit"]` has the `coordinates` within each piece."""

    checkpoints: dict[str, Checkpoint]
    place: Callable[[Model, NewRows], Array]
    invert: Callable[[Model, Array], Array] | None
    log_density: Callable[[Model, Rows], Array] | None
    generate: Callable[[Model, int, np.random.Generator], Array] | None

    def __getitem__(self, stage: str) -> Checkpoint:
        return self.checkpoints[stage]

    @property
    def cells(self) -> Cells:
        return Cells(self["partition"])

    @property
    def graph(self) -> Graph:
        return Graph(self["graph"], self.cells)

    @property
    def widest(self) -> int:
        """The columns of a row on its way back to the input space: the input's, or more if those are packed bits."""
        return int(max(self["ingest"]["n_columns"], self["prepare"]["n_columns"]))

    def fitted(self, ids: Array) -> Array:
        return self["fit"].step("rows").gather("coordinates", self.cells.starts, ids)

    def mixed(self, weights: Sparse) -> Array:
        """For each row of weights on fitted rows, that mixture of their coordinates."""
        return np.add.reduceat(weights.data[:, None] * self.fitted(weights.indices), weights.indptr[:-1])

    def densities(self, rows: Rows) -> dict[str, Array]:
        """A further column of the output, if the method has one."""
        return {"log_density": self.log_density(self, rows)} if self.log_density else {}

    def clusters(self, neighbors: Sparse) -> dict[str, Array]:
        """Another, if the result has been clustered: the `cluster` that each row's nearest fitted rows vote for."""
        if "clusters" not in self.checkpoints:
            return {}
        edges = leading_entries(neighbors, VOTERS)
        theirs = self["clusters"].step("rows").gather("cluster", self.cells.starts, edges.indices)
        return {"cluster": vote(edges, memberships(edges), theirs)}

    def extend(self, points: Points, homes: Array) -> tuple[Array, Array, Sparse]:
        """Place rows, given in order of cell, by the method's own extension: their coordinates, pieces and neighbours.

        A row joins the piece of its nearest fitted row, and takes that row's coordinates if it equals it. A row with no
        neighbour, which only a precomputed graph can have, gets NaN and piece -1.
        """
        found = self.graph.nearest(points, homes)
        linked = np.flatnonzero(np.diff(found.indptr))
        pieces = self.graph.blocks.gather("piece", self.cells.starts, found.indices)
        piece, placed = np.full(len(homes), -1, np.int32), np.full((len(homes), self["fit"]["n_components"]), np.nan)
        if len(linked):
            piece[linked] = pieces[found.indptr[linked]]
            within = keep_entries(found, pieces == piece[entry_rows(found)])[linked]
            placed[linked] = self.place(self, NewRows(points[as_run(linked)], within, piece[linked]))
            equal = linked[found.data[found.indptr[linked]] == 0]
            placed[equal] = self.fitted(found.indices[found.indptr[equal]])
        return placed, piece, found
