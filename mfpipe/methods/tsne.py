"""t-SNE (van der Maaten and Hinton, 2008), with the learning rate of Belkina and others (2019)."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from mfpipe.arrays import Array, entry_rows
from mfpipe.errors import InputError
from mfpipe.execution import Facts, Job, Size, stage
from mfpipe.kernels.layout.affinities import conditionals
from mfpipe.kernels.layout.fft_repulsion import Mesh, mesh_bytes
from mfpipe.kernels.layout.forces import ONE, pull
from mfpipe.kernels.layout.steps import momentum_step
from mfpipe.methods.method import ON_GRAPH, Method
from mfpipe.stages.graph.fitted_graph import Graph
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.layout.affinities import Affinities, affinities_cost, layout_affinities
from mfpipe.stages.layout.descent import State, Turn
from mfpipe.stages.layout.force_layout import Memory, lay_out_points, place
from mfpipe.stages.layout.scene import Scene, Span
from mfpipe.stages.placement.model import Model
from mfpipe.store import Checkpoint

EARLY_TURNS, TURNS = 250, 750
EARLY_EXAGGERATION = 12
MILD_EXAGGERATION = (
    2  # From the user's own coordinates. More would shrink a small piece to a point, and lose its frame.
)
INITIAL_SPREAD = 1e-2  # The standard deviation of the starting layout.


@stage(version=3, cost=affinities_cost, name="affinities")
def joint_probabilities(
    job: Job,
    partition: Checkpoint,
    neighbors: Checkpoint,
    graph: Checkpoint,
    targets: Checkpoint | None,
    *,
    perplexity: float | None,
) -> Facts:
    """Reads the graph. Writes `Affinities` of p(j|i) + p(i|j), with each row's Gaussian set to the perplexity."""
    k = graph["k"] if neighbors["asked"] else round(neighbors["size"]["k"])  # Within --radius, the mean.
    if perplexity and perplexity >= k:
        raise InputError(f"--perplexity {perplexity:g} needs more neighbours than {k}. Lower it.")
    # By default a third of the neighbours, as is usual, and a larger share of very few.
    perplexity = perplexity or max(k / 3, min(k, 3) / 1.5, 1)
    weigh = partial(conditionals, perplexity=perplexity)
    facts = layout_affinities(job, Graph(graph, Cells(partition)), targets, weigh, operator.add, np.add)
    return facts | {"summary": {"perplexity": perplexity}}


def _memory(size: Size) -> Memory:
    """The points before and after a step, their places on the grid, steps and gains, and the two forces."""
    return Memory(size, 9 * size.d, min(mesh_bytes(size.d), 2 * size.n**2))


@stage(version=3, cost=lambda size: _memory(size).cost)
def layout(
    job: Job,
    partition: Checkpoint,
    graph: Checkpoint,
    affinities: Checkpoint,
    initial: Checkpoint | None,
    *,
    n_components: int,
    init: str,
    exaggeration: float,
    early_exaggeration: float | None,
    learning_rate: float | str,
    n_epochs: int | None,
    seed: int,
) -> Facts:
    """Reads the affinities. Writes the `coordinates` that gradient descent on the KL divergence reaches."""
    fitted, start = Graph(graph, Cells(partition)), (initial or init, INITIAL_SPREAD)
    early = early_exaggeration or (MILD_EXAGGERATION if initial else EARLY_EXAGGERATION)
    optimiser = _Tsne(max(early, exaggeration), exaggeration, learning_rate, n_epochs or TURNS)
    return lay_out_points(job, fitted, affinities, optimiser, _memory(job.size), *start, n_components, seed)


@dataclass(frozen=True)
class _Tsne:
    early_exaggeration: float
    exaggeration: float
    learning_rate: float | str
    n_turns: int

    def first_state(self, points: Array) -> tuple[State, State]:
        return {"points": points}, {"steps": np.zeros_like(points), "gains": np.ones_like(points)}

    def prepare(self, scene: Scene) -> Callable[[Turn], None]:
        return partial(self._step, Mesh())

    def _step(self, mesh: Mesh, turn: Turn) -> None:
        points, moved = turn.before["points"], turn.after["points"]
        pushes, forces, n = np.empty_like(points), np.empty_like(moved), points.shape[1]

        def attract(span: Span) -> None:
            own = slice(span.rows.start - turn.first, span.rows.stop - turn.first)
            forces[:, own] = pull(*span.edges, points, span.rows.start, ONE, ONE)

        pushing = turn.team.submit(mesh.push, points, pushes)
        turn.sweep(attract)
        is_early = turn.number < min(EARLY_TURNS, self.n_turns / 2)
        exaggeration = self.early_exaggeration if is_early else self.exaggeration
        # scikit-learn's gradient, and so its rate, has a factor of 4. The weights add up to 2n.
        rate = n / exaggeration if isinstance(self.learning_rate, str) else 4 * self.learning_rate
        forces *= np.float32(rate * exaggeration / (2 * n))
        forces += np.float32(rate / pushing.result()) * pushes[:, turn.first : turn.first + moved.shape[1]]
        momentum_step(forces, points, turn.first, turn.own["steps"], turn.own["gains"], moved)


def divergence(model: Model) -> float:
    """The Kullback-Leibler divergence of a result's similarities from the data's."""
    n_blocks, final = model.cells.n_blocks, model["extend"].step("rows")
    fitted = [final.read_once(block, "coordinates")[model.graph.piece(block) >= 0] for block in range(n_blocks)]
    points, weights = np.concatenate(fitted, dtype=np.float32), Affinities(model["affinities"], n_blocks).matrix
    total = np.log(Mesh().push(np.ascontiguousarray(points.T), np.empty(points.shape[::-1], np.float32)))
    for block in range(n_blocks):
        lists = weights.read_once(block)
        squares = np.sum((points[weights.starts[block] + entry_rows(lists)] - points[lists.indices]) ** 2, axis=1)
        chances = lists.data.astype(float) / (2 * len(points))
        total += chances @ np.log(chances * (1 + squares))
    return float(total)


METHOD = Method((*ON_GRAPH, joint_probabilities, layout), place)
