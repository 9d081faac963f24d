"""What UMAP and t-SNE share: from affinities to coordinates within a budget, and placing new rows."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from mfpipe.arrays import Array, entry_rows, groups, leading_entries
from mfpipe.errors import ConvergenceError
from mfpipe.execution import MIB, Cost, Facts, Job, Size
from mfpipe.kernels.layout.affinities import memberships
from mfpipe.kernels.linalg.moments import add_up, moments_by_piece
from mfpipe.stages.graph.coarsening import MOST_EDGES
from mfpipe.stages.graph.fitted_graph import Graph, require_rows
from mfpipe.stages.input.pca import principal_cost
from mfpipe.stages.layout.affinities import Affinities, affinities_cost
from mfpipe.stages.layout.descent import Optimiser, Stored, descend
from mfpipe.stages.layout.start import start_points
from mfpipe.stages.placement.model import Model, NewRows
from mfpipe.store import Checkpoint, Outputs, Segments, Step

CAVEAT = "In this picture, the sizes of clusters and the distances between them mean nothing. Only neighbours do."
PLACING_NEIGHBORS = 15  # The most that pull on a new row.
HELD_SHARE = 0.8  # Of the memory that is left over, which edges may take.


@dataclass(frozen=True)
class Memory:
    """In bytes. Each process holds an optimiser's numbers for every row, and as many edges as fit. Its threads stream
    the rest."""

    size: Size
    floats_per_row: int  # The optimiser's own.
    more_bytes: float = 0  # What else it takes.

    @property
    def entries(self) -> float:
        return self.size.entries or 1.5 * self.size.k * self.size.n

    @property
    def moving(self) -> float:
        """With each row's piece and degree, and an array on its way from the store."""
        return 4 * self.size.n * (self.floats_per_row + self.size.d + 2) + self.more_bytes

    @property
    def one_block(self) -> float:
        """Its edges and its forces."""
        return self.size.block * (10 * self.entries / self.size.n + 24 * self.size.d) + 4 * MIB

    @property
    def starting(self) -> float:
        size = self.size
        eigenmap = 24 * min(self.entries, MOST_EDGES) + (3 * self.one_block if self.entries > MOST_EDGES else 0)
        return (
            eigenmap + 4 * size.n * (size.d + 3) + (4 * size.d * size.n_rows if size.options.get("start_hash") else 0)
        )

    @property
    def edges(self) -> float:
        return 8 * self.entries + 4 * self.size.n + MIB

    @property
    def held(self) -> float:
        spare = self.size.room - self.moving - self.size.threads * self.one_block
        return min(self.edges, max(0, HELD_SHARE * spare))

    @property
    def cost(self) -> Cost:
        size, shared = self.size, max(self.moving + self.held, self.starting)
        principal = (
            principal_cost(size.block * size.row_bytes, 256, size.d).task if size.options.get("init") == "pca" else 0
        )
        radii = affinities_cost(size).task if size.options.get("densmap") else 0
        return Cost(
            task=max(self.one_block, principal, radii),
            shared=shared,
            optional=shared - max(self.moving, self.starting),
            disk=8 * size.d * size.n,
            scratch=36 * size.d * size.n,
            estimate=not size.entries,
            path="" if self.held == self.edges else f"streams {1 - self.held / self.edges:.0%} of the edges",
        )


def lay_out_points(
    job: Job,
    graph: Graph,
    affinities: Checkpoint,
    optimiser: Optimiser,
    memory: Memory,
    init: Checkpoint | str,
    spread: float,
    d: int,
    seed: int,
) -> Facts:
    """The points start with the standard deviation `spread`. Those that the user gave keep their frame."""
    require_rows(graph.checkpoint, d)
    weights, keeps_frame = Affinities(affinities, graph.cells.n_blocks), isinstance(init, Checkpoint)
    start = partial(start_points, job, graph, weights, init, d, spread, seed)
    last = descend(job, weights, optimiser, start, int(memory.held))
    points = job.once("points", _finished, weights, last, keeps_frame, keep=False)
    job.map("rows", weights.n_blocks, _take_block, graph, points)
    return {"n_components": d, "unit": 1.0, "has_units": False, "keeps_frame": keeps_frame, "notes": [CAVEAT]}


def _finished(affinities: Affinities, last: Stored, keeps_frame: bool) -> Outputs:
    """Each piece goes about its own mean, along its principal axes."""
    points, starts = np.ascontiguousarray(last.read("points").T), affinities.matrix.starts
    if not np.isfinite(points).all():
        raise ConvergenceError("The layout diverged. Lower --learning-rate or --exaggeration.")
    blocks = list(zip(np.split(points, starts[1:-1]), np.split(affinities.whole("piece"), starts[1:-1]), strict=True))
    if not keeps_frame:
        pieces = add_up((moments_by_piece(*block) for block in blocks), points.shape[1])
        axes = np.linalg.eigh([each.scatter for each in pieces])[1][:, :, ::-1]
        for some, piece in blocks:
            for number, members in groups(piece):
                some[members] = (some[members] - pieces[number].mean) @ axes[number]
    return {"points": Segments(points, starts)}


def _take_block(graph: Graph, points: Step, block: int) -> Outputs:
    piece, fitted = graph.piece(block), points.read(0, "points", block)
    coordinates = np.zeros((len(piece), fitted.shape[1]))
    coordinates[piece >= 0] = fitted
    return {"coordinates": coordinates}


def place(model: Model, new_rows: NewRows) -> Array:
    """A new row settles where the pull of its neighbours balances. One in a far cluster pulls only weakly."""
    edges = leading_entries(new_rows.neighbors, PLACING_NEIGHBORS)
    weights, theirs, firsts = memberships(edges), model.fitted(edges.indices), edges.indptr[:-1]
    placed, rows = theirs[firsts], entry_rows(edges)
    for reach in np.geomspace(100, 1, 8):  # From the mean of all of them, towards the heaviest group.
        pulls = weights / (reach + np.sum((placed[rows] - theirs) ** 2, axis=1))
        placed = np.add.reduceat(pulls[:, None] * theirs, firsts) / np.add.reduceat(pulls, firsts)[:, None]
    return placed
