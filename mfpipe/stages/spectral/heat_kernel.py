"""Edge weights for the methods that follow a random walk on the graph, and their way of placing new rows."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, Sparse, entry_rows, with_values
from mfpipe.execution import Cost, Size
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.stages.graph.fitted_graph import Graph
from mfpipe.stages.placement.model import Model, NewRows
from mfpipe.store import Outputs

FAINTEST = 1e-8  # No edge weighs less, so that a piece stays in one piece.


def affinity_cost(size: Size) -> Cost:
    matrix = 12 * (size.edges + size.n)  # A float64 value and a 4-byte column for each edge and diagonal entry.
    return Cost(
        task=140 * size.k * size.block,
        cache=16 * size.n,
        disk=matrix,
        scratch=matrix,
        estimate=True,
    )


def heat_weights(lengths: Array, squared_bandwidths: Array | float) -> Array:
    return np.asarray(np.maximum(np.exp(-(lengths**2) / squared_bandwidths), FAINTEST))


def local_bandwidths(own_scales: Array, their_scales: Array) -> Array:
    """Squared, for edges between rows with these mean distances to their neighbours."""
    return 2 * (own_scales * their_scales) + 1e-300


@dataclass(frozen=True)
class Heat:
    """exp(-(distance / bandwidth)²). With no `bandwidth`, each edge takes its own from the scales of the rows at its
    ends (Zelnik-Manor and Perona, 2004), which suits data whose density varies."""

    graph: Graph
    bandwidth: float | None

    def __call__(self, edges: Sparse, own_scales: Array) -> Sparse:
        lengths = edges.data.astype(np.float64)
        theirs = self.graph.blocks.gather("scale", self.graph.cells.starts, edges.indices).astype(np.float64)
        squares = (
            np.clip(self.bandwidth, 1e-100, 1e100) ** 2
            if self.bandwidth
            else local_bandwidths(own_scales[entry_rows(edges)], theirs)
        )
        return with_values(edges, heat_weights(lengths, squares))

    def of_block(self, lists: BlockedMatrix, block: int) -> Sparse:
        return self(lists.block(block), self.graph.blocks.read(block, "scale"))

    def of_new_rows(self, new_rows: NewRows) -> Sparse:
        edges = new_rows.neighbors
        return self(edges, edges.sum(axis=1) / np.diff(edges.indptr))


def laplacian_rows(affinities: Sparse, start: int, own: Array | float = 0) -> Outputs:
    """A block's rows of D - W, and its masses. A row's affinity with itself, `own`, adds only to its mass."""
    degrees = affinities.sum(axis=1)
    return {
        "matrix": sp.diags_array(degrees, offsets=start, shape=affinities.shape, format="csr") - affinities,
        "mass": degrees + own,
    }


def nystrom_extension(model: Model, new_rows: NewRows, affinities: Sparse) -> Array:
    """The mean coordinates after one step of the walk from a new row, over each axis's decay in a step."""
    means = model.mixed(affinities) / affinities.sum(axis=1)[:, None]
    decays = 1 - model["fit"].step("spectrum").read(0, "eigenvalues")[new_rows.piece]
    # That average differs from a fitted row's own coordinates, so the map would jump there. Within a quarter of the
    # mean neighbour distance of a fitted row, blend linearly towards that row.
    edges, firsts = new_rows.neighbors, new_rows.neighbors.indptr[:-1]
    remoteness = 4 * edges.data[firsts] * np.diff(edges.indptr) / np.maximum(edges.sum(axis=1), 1e-30)
    own = np.minimum(remoteness, 1).astype(np.float64)[:, None]
    return own * means / np.maximum(decays, 0.5) + (1 - own) * model.fitted(edges.indices[firsts])
