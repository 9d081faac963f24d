"""What UMAP and t-SNE share: symmetric affinities, tasks that move the points on all cores, and placing new rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mfpipe.arrays import Array, Sparse, entry_rows, groups, leading_entries, tiles
from mfpipe.execution import Cost, Facts, Job, Size
from mfpipe.execution.threads import Team
from mfpipe.kernels.layout.affinities import memberships
from mfpipe.kernels.layout.forces import RUN, pull
from mfpipe.kernels.layout.spectral_init import rough_eigenmap
from mfpipe.solvers.blocked_matrix import BlockedMatrix, square
from mfpipe.stages.graph.fitted_graph import Graph, require_rows
from mfpipe.stages.placement.model import Model, NewRows
from mfpipe.store import Checkpoint, Outputs, Segments, Step, cache

CAVEAT = "In this picture, the sizes of clusters and the distances between them mean nothing. Only neighbours do."
PLACING_NEIGHBORS = 15  # The most that pull on a new row.
ROUND_TURNS = 50  # Iterations of the optimiser in one task. Each task stores its state, so a run resumes from there.
GOLDEN_ANGLE = 2.4  # In radians.


def affinities_cost(size: Size) -> Cost:
    merging = 110 * size.k * size.block  # Temporary arrays for a block's outgoing and incoming edges.
    symmetric = 12 * size.k * size.n  # About 1.5 kn entries of 8 bytes.
    return Cost(task=merging, disk=symmetric, scratch=14 * size.k * size.n)


def layout_cost(size: Size) -> Cost:
    """One task holds the affinities, and for a moment as much again."""
    entries = size.entries or 1.5 * size.k * size.n
    optimiser = size.n * (60 + 48 * size.d)  # The points, their forces and their momenta.
    return Cost(
        shared=18 * entries + optimiser,
        disk=8 * size.d * size.n,
        scratch=40 * size.d * size.n,
        estimate=not size.entries,
    )


@dataclass(frozen=True)
class Scene:
    """The affinities of the fitted rows, the piece of each, and the threads that work on them."""

    weights: Sparse
    piece: Array
    team: Team

    def by_rows(self, work: Callable[[int, int], None]) -> None:
        """`work(first, last)` for ranges that cover the rows."""
        n = self.weights.shape[0]
        self.team.share(work, n, RUN * max(8, n // (4 * RUN * self.team.size) + 1))

    def pull(self, points: Array, a: float, b: float, forces: Array, first: int, last: int) -> None:
        edges = self.weights.indptr, self.weights.indices.view(f"u{self.weights.indices.itemsize}"), self.weights.data
        pull(*edges, points, np.float32(a), np.float32(b), forces, first, last)


# (d, n) float32 arrays by name: the `points`, and whatever else an optimiser carries from one turn to the next.
type State = dict[str, Array]
# Changes the state in place for some turns.
type Optimiser = Callable[[Scene, State, range], None]


def lay_out_points(
    job: Job, graph: Graph, affinities: Checkpoint, optimiser: Optimiser, n_turns: int, spread: float, d: int, seed: int
) -> Facts:
    """The points start from a rough Laplacian eigenmap, with this standard deviation along each axis."""
    require_rows(graph.checkpoint, d)
    weights = BlockedMatrix(affinities.step("rows"), "lists", graph.cells.starts)
    last = job.once("start", _start, graph, weights, spread, d, seed, keep=False)
    for turns in tiles(n_turns, ROUND_TURNS):
        args = graph, weights, optimiser, last, range(n_turns)[turns], job.size.threads
        earlier, last = last, job.once(f"move.{turns.start}", _move, *args, keep=False)
        earlier.free()
        job.monitor.progress("turns", turns.stop, n_turns)
    job.map("rows", weights.n_blocks, _take_block, job.once("points", _centred, graph, last, keep=False))
    return {"n_components": d, "unit": 1.0, "has_units": False, "notes": [CAVEAT]}


def _fitted(graph: Graph) -> tuple[Array, Array]:
    """The ids of the rows that were not set aside, and their pieces."""
    piece = np.concatenate(graph.blocks.collect("piece", graph.cells.n_blocks))
    return np.flatnonzero(piece >= 0), piece[piece >= 0]


def _weights(graph: Graph, stored: BlockedMatrix) -> Sparse:
    return cache.resident.get(stored.step, lambda: square(stored.take(ids := _fitted(graph)[0]), ids))


def _start(graph: Graph, stored: BlockedMatrix, spread: float, d: int, seed: int) -> Outputs:
    """The largest piece starts in the middle, and the others on a spiral around it, each with room for its rows."""
    weights, piece = _weights(graph, stored), _fitted(graph)[1]
    shares = graph.sizes / graph.sizes[0]
    # Each step of the golden angle leads to the widest gap that is left.
    numbers = np.arange(len(shares))
    radii, angles = np.where(numbers > 0, 4 * np.sqrt(np.cumsum(shares)), 0), GOLDEN_ANGLE * numbers
    centres = np.column_stack([radii * np.cos(angles), radii * np.sin(angles)])[:, :d]
    points = 1e-2 * np.random.default_rng(seed).standard_normal((len(piece), d))
    for number, members in groups(piece):
        own = rough_eigenmap(weights if len(members) == len(piece) else square(weights[members], members), d)
        own = np.clip((own - own.mean(axis=0)) / (own.std(axis=0) + 1e-30), -4, 4)
        points[members] += own * np.sqrt(shares[number])
        points[members, :2] += centres[number]
    points = (points - points.mean(axis=0)) * spread / points.std(axis=0).max()
    return {"points": np.ascontiguousarray(points.T, np.float32)}


def _move(graph: Graph, stored: BlockedMatrix, optimiser: Optimiser, last: Step, turns: range, n_threads: int) -> State:
    state = {name: last.read_once(0, name) for name in last.receipt(0)["arrays"]}
    with Team(n_threads) as team:
        optimiser(Scene(_weights(graph, stored), _fitted(graph)[1], team), state, turns)
    return state


def _centred(graph: Graph, last: Step) -> Outputs:
    """Each piece about its own mean, along its principal axes."""
    (ids, piece), points = _fitted(graph), last.read_once(0, "points").T
    coordinates = np.zeros((graph.cells.n_rows, points.shape[1]))
    for _, members in groups(piece):
        own = points[members] - points[members].mean(axis=0, dtype=np.float64)
        coordinates[ids[members]] = own @ np.linalg.eigh(own.T @ own)[1][:, ::-1]
    return {"coordinates": Segments(coordinates, graph.cells.starts)}


def _take_block(points: Step, block: int) -> Outputs:
    return {"coordinates": points.read(0, "coordinates", block)}


def place(model: Model, new_rows: NewRows) -> Array:
    """A new row settles where the pull of its neighbours balances. One in a far cluster pulls only weakly."""
    edges = leading_entries(new_rows.neighbors, PLACING_NEIGHBORS)
    weights, theirs, firsts = memberships(edges), model.fitted(edges.indices), edges.indptr[:-1]
    placed, rows = theirs[firsts], entry_rows(edges)
    for reach in np.geomspace(100, 1, 8):  # From the mean of all of them, towards the heaviest group.
        pulls = weights / (reach + np.sum((placed[rows] - theirs) ** 2, axis=1))
        placed = np.add.reduceat(pulls[:, None] * theirs, firsts) / np.add.reduceat(pulls, firsts)[:, None]
    return placed
