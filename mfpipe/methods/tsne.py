"""t-SNE (van der Maaten and Hinton, 2008), with the learning rate of Belkina and others (2019)."""

import dataclasses
import operator
from functools import partial

import numpy as np

from mfpipe.errors import InputError
from mfpipe.execution import Cost, Facts, Job, Size, stage
from mfpipe.kernels.layout.affinities import conditionals
from mfpipe.kernels.layout.fft_repulsion import Mesh, mesh_bytes
from mfpipe.methods.method import ON_GRAPH, Method
from mfpipe.stages.graph.fitted_graph import Graph
from mfpipe.stages.graph.symmetrize import symmetric_affinities
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.layout.force_layout import Scene, State, affinities_cost, lay_out_points, layout_cost, place
from mfpipe.store import Checkpoint

EARLY_TURNS, TURNS = 250, 750
EXAGGERATION = 12  # Early exaggeration: the factor on attraction in the first iterations.
MOMENTUM = 0.8
LONGEST_STEP = 5  # Of one point in one iteration.
INITIAL_SPREAD = 1e-2  # The standard deviation of the starting layout.


@stage(version=2, cost=affinities_cost, name="affinities")
def joint_probabilities(
    job: Job, partition: Checkpoint, neighbors: Checkpoint, graph: Checkpoint, *, perplexity: float | None
) -> Facts:
    """Reads the graph. Writes `lists` of p(j|i) + p(i|j), with each row's Gaussian set to the perplexity."""
    k = graph["k"] if neighbors["asked"] else round(neighbors["size"]["k"])  # Within --radius, the mean.
    if perplexity and perplexity >= k:
        raise InputError(f"--perplexity {perplexity:g} needs more neighbours than {k}. Lower it.")
    # By default a third of the neighbours, as is usual, and a larger share of very few.
    perplexity = perplexity or max(k / 3, min(k, 3) / 1.5, 1)
    weigh = partial(conditionals, perplexity=perplexity)
    facts = symmetric_affinities(job, Graph(graph, Cells(partition)).lists, weigh, operator.add)
    return facts | {"summary": {"perplexity": perplexity}}


def _cost(size: Size) -> Cost:
    return dataclasses.replace(layout_cost(size), task=min(mesh_bytes(size.d), 2 * size.n**2))


@stage(version=2, cost=_cost)
def layout(
    job: Job, partition: Checkpoint, graph: Checkpoint, affinities: Checkpoint, *, n_components: int, seed: int
) -> Facts:
    """Reads the affinities. Writes the `coordinates` that gradient descent on the KL divergence reaches."""
    return lay_out_points(
        job, Graph(graph, Cells(partition)), affinities, _descend, TURNS, INITIAL_SPREAD, n_components, seed
    )


def _descend(scene: Scene, state: State, turns: range) -> None:
    """With momentum, and a gain for each coordinate that grows for as long as its force keeps its sign."""
    points, mesh = state["points"], Mesh()
    steps, gains = state.setdefault("steps", np.zeros_like(points)), state.setdefault("gains", np.ones_like(points))
    pulls, pushes, n = np.empty_like(points), np.empty_like(points), points.shape[1]
    for turn in turns:
        pushing = scene.team.submit(mesh.push, points, pushes)
        scene.by_rows(partial(scene.pull, points, 1, 1, pulls))
        # The gradient, times a rate of n over the exaggeration. The weights add up to 2n.
        forces = pulls / 2 + n / pushing.result() / (EXAGGERATION if turn < EARLY_TURNS else 1) * pushes
        gains[:] = np.where(forces * steps > 0, gains + 0.2, 0.8 * gains + 0.01)
        steps[:] = MOMENTUM * steps + gains * forces
        steps /= np.maximum(np.sqrt(np.sum(steps**2, axis=0)) / LONGEST_STEP, 1)
        points += steps - steps.mean(axis=1, keepdims=True)


METHOD = Method((*ON_GRAPH, joint_probabilities, layout), place)
