"""What the graph stage stored, as the methods and the placement of new rows read it."""

from dataclasses import dataclass

import numpy as np

from mfpipe.arrays import (
    Array,
    Rows,
    Sparse,
    as_entries,
    from_counts,
    keep_entries,
    leading_entries,
    nearest_entries,
    stack,
    tiles,
)
from mfpipe.errors import InputError
from mfpipe.kernels.neighbors.hashing import scramble
from mfpipe.kernels.neighbors.novelty import Novelty, reaches
from mfpipe.kernels.neighbors.top_k import Points
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.stages.graph.strays import NEAREST
from mfpipe.stages.graph.symmetrize import redirected
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.neighbors.graph_search import search_for
from mfpipe.store import Checkpoint, Outputs, Step

# In place of a piece's number:
ASIDE = -1  # Left out of the fit, and placed afterwards as a new row would be.
DROPPED = -2  # Outside the largest piece under --disconnected largest. It gets no coordinates.


@dataclass(frozen=True)
class Graph:
    """Each block has its rows' `piece`, whether they are `eligible` (in a piece), their `lists` within it, and
    their mean distance to their neighbours: `scale` to all of them, and `spacing` to the nearest few."""

    checkpoint: Checkpoint
    cells: Cells

    @property
    def blocks(self) -> Step:
        return self.checkpoint.step("rows")

    @property
    def lists(self) -> BlockedMatrix:
        return BlockedMatrix(self.blocks, "lists", self.cells.starts)

    def nearest(self, points: Points, homes: Array, among: Step | None = None) -> Sparse:
        """The nearest fitted rows to others, given in order of cell. The search is as wide as the fit's."""
        cells, k = self.cells, self.checkpoint["k"]
        if self.checkpoint["effort"] is None:  # The method has no graph, only some rows for reference.
            reference = self.checkpoint.step("reference")
            return nearest_by_subtraction(cells, reference.read(0, "rows"), reference.read(0, "ids"), points.rows, k)
        if cells.metric == "precomputed":
            entries = as_entries(points.rows)
            if self.checkpoint.manifest["facts"].get("has_copies"):
                entries = redirected(entries, self.blocks.gather("original", cells.starts, entries.indices))
            is_fitted = self.blocks.gather("eligible", cells.starts, entries.indices)
            return nearest_entries(keep_entries(entries, is_fitted), k)
        return search_for(self.checkpoint, cells, among or self.blocks).nearest(points, homes, k)

    def piece(self, block: int) -> Array:
        return self.blocks.read(block, "piece")

    @property
    def sizes(self) -> Array:
        """The rows in each piece, largest first."""
        return self.checkpoint.step("pieces").read(0, "sizes")

    @property
    def novelty(self) -> Novelty:
        return Novelty(**self.checkpoint.manifest["facts"].get("novelty", {}))

    def novelties(self, neighbors: Sparse) -> Array:
        """The novelty of each row, given its nearest fitted rows. A graph that stores no `spacing` uses `scale`."""
        name = "spacing" if "spacing" in self.blocks.receipt(0)["arrays"] else "scale"
        near = leading_entries(neighbors, NEAREST) if name == "spacing" else neighbors
        return self.novelty(reaches(near, self.blocks.gather(name, self.cells.starts, near.indices)))

    def draw(self, count: int, block: int) -> tuple[Array, Array]:
        """A block's share of about `count` rows from each piece: their positions, and their tickets in the draw.

        A ticket is uniform on [0, 1), and is a hash of the row's number in the input, so the draw does not depend on
        cells or blocks.
        """
        piece, tickets = self.piece(block), scramble(self.cells.first_members(block), 0) / 2**64
        drawn = np.flatnonzero((piece >= 0) & (tickets * self.sizes[np.maximum(piece, 0)] < count))
        return drawn, tickets[drawn]


def nearest_by_subtraction(cells: Cells, few: Rows, ids: Array, queries: Rows, k: int) -> Sparse:
    """The k nearest among a `few` stored rows with these `ids`, by brute force, as lists of float32 distances.

    Every distance comes from subtracting two rows, so a query that equals a stored row is at exactly 0 and takes its
    coordinates. The kernel `nearest_in` ranks by matrix products instead, which suits many rows but rounds.
    """
    k, found = min(k, len(ids)), []
    for tile in tiles(max(queries.shape[0], 1), 2048):
        distances = cells.distances(queries[tile], few, ids)
        order = np.argsort(distances, axis=1, kind="stable")[:, :k]
        nearest = np.take_along_axis(distances, order, axis=1).astype(np.float32)
        found.append(from_counts(nearest.ravel(), ids[order].ravel(), np.full(len(order), k), cells.n_rows))
    return stack(found)


def require_rows(graph: Checkpoint, n_components: int) -> None:
    """A smaller piece than the largest may have too few rows for all the axes. Its last ones are then zero."""
    if n_components >= graph["largest_piece"]:
        raise InputError(
            f"--n-components {n_components} needs more rows than the {graph['largest_piece']} of the largest piece. "
            "Ask for fewer components, or more --n-neighbors."
        )


def piece_sizes(sizes: Array) -> Outputs:
    return {"sizes": sizes}
