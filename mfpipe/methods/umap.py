"""UMAP (McInnes, Healy and Melville, 2018): neighbours pull each other together, and random pairs push apart."""

from functools import partial

import numpy as np

from mfpipe.arrays import Array, groups
from mfpipe.execution import Facts, Job, stage
from mfpipe.kernels.layout.affinities import either, memberships
from mfpipe.kernels.layout.fence import Fence
from mfpipe.kernels.layout.forces import RUN, adam_step, push_from_some
from mfpipe.methods.method import ON_GRAPH, Method
from mfpipe.stages.graph.fitted_graph import Graph
from mfpipe.stages.graph.symmetrize import symmetric_affinities
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.layout.force_layout import Scene, State, affinities_cost, lay_out_points, layout_cost, place
from mfpipe.store import Checkpoint

NEGATIVES = 5  # Random pairs for each unit of weight on a row's edges, as in the paper.
DRAWS = 24  # Those that a row meets in an epoch, weighted to stand for them.
FENCE_EPOCHS = 25  # How often the fences are drawn anew. It divides the epochs of one task.
FEWEST_FENCED = 200  # A piece with fewer rows gets no fence.
INITIAL_SPREAD = 4  # The standard deviation of the starting layout.


@stage(version=2, cost=affinities_cost, name="affinities")
def fuzzy_graph(job: Job, partition: Checkpoint, graph: Checkpoint) -> Facts:
    """Reads the graph. Writes `lists` of edge memberships, with the two directions joined by fuzzy union."""
    return symmetric_affinities(job, Graph(graph, Cells(partition)).lists, memberships, either)


@stage(version=2, cost=layout_cost)
def layout(
    job: Job,
    partition: Checkpoint,
    graph: Checkpoint,
    affinities: Checkpoint,
    *,
    n_components: int,
    min_dist: float,
    seed: int,
) -> Facts:
    """Reads the affinities. Writes the `coordinates` that attraction and sampled repulsion settle on."""
    fitted = Graph(graph, Cells(partition))
    n_epochs = 500 if fitted.cells.n_rows <= 10_000 else 200  # As in umap-learn.
    optimiser = partial(_descend, *_likeness(min_dist), n_epochs, seed)
    return lay_out_points(job, fitted, affinities, optimiser, n_epochs, INITIAL_SPREAD, n_components, seed)


def _likeness(min_dist: float) -> tuple[float, float]:
    """The a and b that bring 1 / (1 + a distance²ᵇ) closest to a decay from `min_dist` on.

    This is Gauss-Newton, since importing SciPy's optimisers would take longer than a small fit.
    """
    distances, found = np.linspace(0, 3, 300)[1:], np.array([0.0, 1.0])
    design, wanted = np.column_stack([distances**0, 2 * np.log(distances)]), np.exp(np.minimum(min_dist - distances, 0))
    for _ in range(30):
        curve = 1 / (1 + np.exp(design @ found))
        found += 0.7 * np.linalg.lstsq((curve * (curve - 1))[:, None] * design, wanted - curve)[0]
    return float(np.exp(found[0])), float(found[1])


def _descend(a: float, b: float, n_epochs: int, seed: int, scene: Scene, state: State, epochs: range) -> None:
    """All points move at once, by Adam. Moving them one by one would make the result depend on the threads."""
    points, n = state["points"], state["points"].shape[1]
    mean, square = (state.setdefault(name, np.zeros_like(points)) for name in ("mean", "square"))
    # `pull` gives half a gradient, and an edge pulls once for each of its directions.
    weights, forces = scene.weights.sum(axis=1) * np.float32(NEGATIVES / DRAWS / 4), np.empty_like(points)
    order, moved = np.resize(np.random.default_rng([seed, 0]).permutation(n), n + RUN), np.empty_like(points)
    large_pieces = [members for _, members in groups(scene.piece) if len(members) >= max(FEWEST_FENCED, n / 20)]

    def move(shuffled: Array, draws: Array, rate: float, first: int, last: int) -> None:
        scene.pull(points, a, b, forces, first, last)
        push_from_some(points, shuffled, draws, weights, np.float32(a), np.float32(b), forces, first, last)
        for fence in fences:
            fence.hold(points, weights, forces, first, last)
        adam_step(forces, mean, square, np.float32(rate), moved, first, last)

    fences: list[Fence] = []
    for epoch in epochs:
        if epoch % FENCE_EPOCHS == 0:
            fences[:] = [Fence.around(points, members) for members in large_pieces]
        draws = np.random.default_rng([seed, epoch + 1]).integers(n, size=(n // RUN + 1, DRAWS))
        # A linear decay, times Adam's corrections for the bias of its two moving averages.
        rate = (1 - epoch / n_epochs) * (1 - 0.9 ** (epoch + 1)) ** 0.5 / (1 - 0.5 ** (epoch + 1))
        scene.by_rows(partial(move, points.take(order, axis=1), draws, rate))
        points += moved


METHOD = Method((*ON_GRAPH, fuzzy_graph, layout), place)
