"""UMAP (McInnes, Healy and Melville, 2018): neighbours pull each other together, and random pairs push apart.

densMAP (Narayan, Berger and Cho, 2021) adds a force that keeps each row's local radius in line with that in the data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from mfpipe.arrays import Array, with_values
from mfpipe.execution import Facts, Job, Size, stage
from mfpipe.kernels.layout import fence
from mfpipe.kernels.layout.affinities import either, memberships
from mfpipe.kernels.layout.forces import RUN, pull, pull_to_density, push_from_some
from mfpipe.kernels.layout.steps import adam_step
from mfpipe.methods.method import ON_GRAPH, Method
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.stages.graph.fitted_graph import Graph
from mfpipe.stages.graph.symmetrize import both_ways
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.layout.affinities import Affinities, affinities_cost, layout_affinities
from mfpipe.stages.layout.descent import State, Turn
from mfpipe.stages.layout.force_layout import Memory, lay_out_points, place
from mfpipe.stages.layout.scene import Scene, Span
from mfpipe.store import Checkpoint, Outputs, Step

NEGATIVES = 5  # Random pairs for each unit of weight on a row's edges, as in the paper.
DRAWS = 24  # Those that a row meets in an epoch, weighted to stand for them.
POOL = 2**15  # The most random rows that all an epoch's negatives come from. They stay in the processor's cache.
FEWEST_FENCED = 200  # A piece with fewer rows, or under a twentieth of all, gets no fence.
FEW_ROWS = 20  # Fewer take shorter steps, since one step would carry a row across their whole layout.
INITIAL_SPREAD = 4  # The standard deviation of the starting layout.

# densMAP's defaults: the weight of its term, the last share of the epochs that have it, and what is added to the
# variance of the radii, so that the force stays small if they hardly vary.
DENSITY_WEIGHT, DENSITY_EPOCHS, VARIANCE_SHIFT = 2.0, 0.3, 0.1


@stage(version=3, cost=affinities_cost, name="affinities")
def fuzzy_graph(job: Job, partition: Checkpoint, graph: Checkpoint, targets: Checkpoint | None) -> Facts:
    """Reads the graph. Writes `Affinities` of edge memberships, with the two directions joined by fuzzy union."""
    return layout_affinities(job, Graph(graph, Cells(partition)), targets, memberships, either, np.maximum)


def _memory(size: Size) -> Memory:
    """The points before and after an epoch, Adam's two moments, the draws, and densMAP's radii."""
    return Memory(size, 4 * size.d + 1 + (12 if size.options.get("densmap") else 0))


@stage(version=3, cost=lambda size: _memory(size).cost)
def layout(
    job: Job,
    partition: Checkpoint,
    graph: Checkpoint,
    affinities: Checkpoint,
    initial: Checkpoint | None,
    *,
    n_components: int,
    min_dist: float,
    spread: float,
    init: str,
    densmap: bool,
    exaggeration: float,
    learning_rate: float | str,
    n_epochs: int | None,
    seed: int,
) -> Facts:
    """Reads the affinities. Writes the `coordinates` that attraction and sampled repulsion settle on."""
    fitted = Graph(graph, Cells(partition))
    n_epochs = n_epochs or (500 if fitted.cells.n_rows <= 10_000 else 200) + (
        200 if densmap else 0
    )  # As in umap-learn.
    radii = _local_radii(job, fitted, affinities) if densmap else None
    rate = spread * (1.0 if isinstance(learning_rate, str) else learning_rate)
    rate *= min(1, fitted.cells.n_rows / FEW_ROWS)
    optimiser = _Umap(*_likeness(min_dist, spread), exaggeration, rate, n_epochs, seed, radii)
    start = initial or init, INITIAL_SPREAD * spread
    return lay_out_points(job, fitted, affinities, optimiser, _memory(job.size), *start, n_components, seed)


def _likeness(min_dist: float, spread: float = 1.0) -> tuple[np.float32, np.float32]:
    """The a and b that bring 1 / (1 + a distance²ᵇ) closest to a decay from `min_dist` on, at the scale `spread`.

    This is Gauss-Newton, since importing SciPy's optimisers would take longer than a small fit.
    """
    distances, found = np.linspace(0, 3, 300)[1:], np.array([0.0, 1.0])
    design = np.column_stack([distances**0, 2 * np.log(distances)])
    wanted = np.exp(np.minimum(min_dist / spread - distances, 0))
    for _ in range(30):
        curve = 1 / (1 + np.exp(design @ found))
        found += 0.7 * np.linalg.lstsq((curve * (curve - 1))[:, None] * design, wanted - curve)[0]
    return np.float32(np.exp(found[0]) / spread ** (2 * found[1])), np.float32(found[1])


@dataclass(frozen=True)
class _Umap:
    """All points move at once, by Adam. Moving them one by one would make the result depend on the threads."""

    a: np.float32
    b: np.float32
    exaggeration: float
    learning_rate: float
    n_turns: int
    seed: int
    radii: Step | None  # The local radii in the data, for densMAP.

    def first_state(self, points: Array) -> tuple[State, State]:
        sums = {"sums": np.ones((2, points.shape[1]), np.float32)} if self.radii else {}
        return {"points": points} | sums, {"mean": np.zeros_like(points), "square": np.zeros_like(points)}

    def prepare(self, scene: Scene) -> Callable[[Turn], None]:
        sizes, rng = np.bincount(scene.piece[:: scene.n_rows // 2**20 + 1]), np.random.default_rng([self.seed, 0])
        n_fenced = np.count_nonzero(sizes >= max(FEWEST_FENCED, sizes.sum() / 20))
        some = rng.integers(scene.n_rows, size=40 * fence.SAMPLE)
        samples = [np.resize(some[scene.piece[some] == number], fence.SAMPLE) for number in range(n_fenced)]
        radii = np.concatenate(self.radii.collect("radii", scene.weights.n_blocks)) if self.radii else None
        return partial(self._epoch, scene, np.array(samples, np.int64).reshape(-1, fence.SAMPLE), radii)

    def _epoch(self, scene: Scene, fenced: Array, radii: Array | None, turn: Turn) -> None:
        a, b, epoch, points = self.a, self.b, turn.number, turn.before["points"]
        rng, n_negatives = np.random.default_rng([self.seed, epoch + 1]), min(scene.n_rows, POOL)
        pool = rng.permutation(n_negatives) if n_negatives < POOL else rng.integers(scene.n_rows, size=POOL)
        negatives = points.take(np.resize(pool, n_negatives + RUN), axis=1)
        draws = rng.integers(n_negatives, size=(scene.n_runs, DRAWS), dtype=np.int32)
        fences, wishes = fence.Fences.around(points, fenced), self._wishes(scene, radii, turn)
        # A linear decay, times Adam's corrections for the bias of its two moving averages.
        decay = (1 - epoch / self.n_turns) * (1 - 0.9 ** (epoch + 1)) ** 0.5 / (1 - 0.5 ** (epoch + 1))
        rate, moments = np.float32(self.learning_rate * decay), (turn.own["mean"], turn.own["square"])

        def move(span: Span) -> None:
            first, at = span.rows.start, span.rows.start - turn.first
            forces = pull(*span.edges, points, first, a, b)
            # `pull` gives half a gradient, and an edge pulls once for each of its directions.
            weights = scene.degree[span.rows] * np.float32(NEGATIVES / DRAWS / 4 / self.exaggeration)
            push_from_some(points, first, negatives, draws[span.runs], weights, a, b, forces)
            fence.push_back(*fences, points, first, scene.piece[span.rows], weights, forces)
            if wishes is not None:
                sums = pull_to_density(*span.edges, points, first, a, b, wishes, forces)
                turn.after["sums"][:, at : at + len(weights)] = sums
            adam_step(forces, rate, points, first, *moments, turn.after["points"], at)

        turn.sweep(move)

    def _wishes(self, scene: Scene, radii: Array | None, turn: Turn) -> Array | None:
        """For `pull_to_density`: the gradient of the correlation between the radii in the data and in the layout.

        The layout's radii are one epoch old, so that an epoch needs only one pass over the edges.
        """
        first_epoch = int((1 - DENSITY_EPOCHS) * self.n_turns)
        if radii is None or turn.number < first_epoch:
            return None
        sums = turn.before["sums"] + np.float32(1e-12)
        if turn.number == first_epoch:  # This one only measures.
            return np.zeros_like(sums)
        found, wanted = np.log(sums[1] / sums[0]), (radii - radii.mean()) / (radii.std() or 1)
        found -= found.mean()
        variance = found.var() + VARIANCE_SHIFT
        gains = wanted - found * (np.mean(wanted * found) / variance)
        return np.asarray(gains * np.float32(DENSITY_WEIGHT * scene.degree.mean() / np.sqrt(variance)) / sums)


def _local_radii(job: Job, graph: Graph, affinities: Checkpoint) -> Step:
    """The logarithm of each fitted row's mean squared distance along its edges, weighted by membership."""
    lengths = both_ways(job, "lengths", graph.lists, keep=False)
    weights = Affinities(affinities, lengths.n_blocks).matrix
    return job.map("radii", lengths.n_blocks, _radii_of_block, lengths, weights, keep=False)


def _radii_of_block(lengths: BlockedMatrix, weights: BlockedMatrix, block: int) -> Outputs:
    """The two hold the same edges in the same order, though only the weights leave out the rows set aside."""
    lists, squares = weights.read_once(block), lengths.read_once(block).data.astype(float) ** 2
    means = with_values(lists, lists.data * squares).sum(axis=1) / lists.sum(axis=1)
    return {"radii": np.log(np.maximum(means, 1e-60)).astype(np.float32)}


METHOD = Method((*ON_GRAPH, fuzzy_graph, layout), place)
