"""The last two stages of every spectral method. The stage before them, `weights`, stores the `matrix`,
unless it finds the rows too `noisy` for one.
"""

import dataclasses
from collections.abc import Callable
from functools import partial

import numpy as np

from mfpipe.arrays import Array
from mfpipe.execution import Cost, Facts, Job, Size, Stage, stage
from mfpipe.execution.shuffle import Shuffled
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.solvers.eigen.driver import Request, eigensolve_cost, matrix_entries, smallest_eigenvectors
from mfpipe.solvers.eigen.solver_choice import Kind, survey
from mfpipe.solvers.graph.shortest_paths import paths_cost
from mfpipe.stages.graph.fitted_graph import Graph, require_rows
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.spectral.local_means import Charts, OnMeans, collapsed_pieces, fit_on_means, means_bytes
from mfpipe.store import Checkpoint, Outputs, Step

# If the eigenvalue after the wanted ones is below this too, an alignment matrix has more null vectors than were asked
# for, and any mixture of them is as good an answer.
INDISTINCT = 1e-13
UNDETERMINED = (
    "The patches do not pin the axes down: more of them fit exactly than were asked for, so these are an arbitrary "
    "choice. Try more --n-components or --n-neighbors, or --method isomap."
)
TEXTBOOK = "A number for --reg gives the textbook method."
NOISY = "The rows are noisy beside their spacing, so the method was fitted on {:,} local means of them. " + TEXTBOOK
COLLAPSED = "An axis collapsed onto a few rows, so the method was fitted on {:,} local means instead. " + TEXTBOOK


def matrix_facts(graph: Graph, rows: Step, flat: bool = False) -> Facts:
    """What a `weights` stage returns, once its step `rows` holds the matrix."""
    return {
        "size": {"entries": BlockedMatrix(rows, "matrix", graph.cells.starts).n_entries, "flat": flat},
        "noisy": False,
    }


def _cuts_cost(size: Size, kind: Kind) -> Cost:
    """The cost of shortest paths from one source over the matrix's entries, none of which are kept."""
    cost = paths_cost(size, matrix_entries(size, kind), 1)
    return dataclasses.replace(cost, disk=0, scratch=cost.disk + cost.scratch, estimate=not size.entries)


def _solving_cost(size: Size, kind: Kind) -> Cost:
    """A fit on means comes after the solve, or in its place."""
    cost = eigensolve_cost(size, kind)
    if cost.shared:
        return dataclasses.replace(cost, shared=max(cost.shared, means_bytes(size)))
    return dataclasses.replace(cost, task=max(cost.task, means_bytes(size)))


def solving_stages(kind: Kind, on_means: Callable[..., OnMeans], options: tuple[str, ...] = ()) -> tuple[Stage, Stage]:
    """The `cuts` and `eigensolve` stages of a method whose matrix is of this `kind`.

    `options` names any settings of the method's own that the solve depends on. `diffusion_time` scales the axes.
    The others go to `on_means(n_components, ...)`, which gives the method as it is fitted on local means.
    """

    @stage(version=1, cost=partial(_cuts_cost, kind=kind))
    def cuts(job: Job, partition: Checkpoint, graph: Checkpoint, weights: Checkpoint) -> Facts:
        """Reads the matrix. Writes the `shapes` of its pieces, by which the solver is chosen."""
        if weights["noisy"]:
            return {}
        matrix = BlockedMatrix(weights.step("rows"), "matrix", Cells(partition).starts)
        _, _, cut, diameter = survey(job, matrix, graph.step("rows")).read(0, "shapes")[0].tolist()
        return {"size": {"cut": cut, "diameter": diameter}}

    @stage(version=2, cost=partial(_solving_cost, kind=kind), more_options=options)
    def eigensolve(
        job: Job,
        partition: Checkpoint,
        graph: Checkpoint,
        weights: Checkpoint,
        cuts: Checkpoint,
        *,
        n_components: int,
        solver: str,
        reg: float | str,
        **own_options: float,
    ) -> Facts:
        """Reads the matrix. Writes each block's `coordinates`, and the `spectrum` of each piece."""
        time = own_options.pop("diffusion_time", None)
        method = on_means(n_components, **own_options) if reg == "auto" else None
        return _solve(job, kind, Graph(graph, Cells(partition)), weights, cuts, n_components, solver, method, time)

    return cuts, eigensolve


def _solve(
    job: Job,
    kind: Kind,
    graph: Graph,
    weights: Checkpoint,
    cuts: Checkpoint,
    count: int,
    solver: str,
    on_means: OnMeans | None,
    time: float | None,
) -> Facts:
    """The `count` smallest non-trivial eigenvectors of each piece, as coordinates.

    Axes have unit norm, as in scikit-learn. With a diffusion `time`, they are scaled by their decay over it instead.
    Without a method `on_means`, this is the textbook solve, whatever comes of it.
    """
    require_rows(graph.checkpoint, count)
    n_blocks = graph.cells.n_blocks
    facts = {"n_components": count, "unit": 1.0, "has_units": False, "equal_spreads": True}
    if on_means and weights["noisy"]:
        everywhere = fit_on_means(job, graph, list(range(len(graph.sizes))), on_means, noisy=True)
        job.map("rows", n_blocks, _place_block, graph, everywhere, count)
        summary = everywhere.step.read(0, "report")
        return facts | {"summary": summary, "notes": [NOISY.format(summary["n_means"])]}

    matrix = BlockedMatrix(weights.step("rows"), "matrix", graph.cells.starts)
    request = Request(kind, matrix, graph.blocks, graph.cells.blocks, cuts.step("shapes"), count, solver, job.size.flat)
    shuffled, reports = smallest_eigenvectors(job, request)
    largest, mass = reports[0], sum(each["mass"] for each in reports)
    # The budget can change the path, and so the rounding. Blocks from two paths must not mix.
    later = "spectrum", "spread-rows", "collapsed", "mean-rows", "charts", "rows"
    job.start_over_unless("solved", [each["values"] for each in reports], *later)
    spectrum = job.once("spectrum", _spectrum, [each["values"][:-1] for each in reports])
    vectors = partial(_vectors, graph, shuffled, count)
    charts = None
    if on_means and graph.cells.metric != "precomputed" and (collapsed := collapsed_pieces(job, graph, vectors)):
        charts = fit_on_means(job, graph, collapsed, on_means, noisy=False)
    job.map("rows", n_blocks, _scale_block, graph, vectors, charts, spectrum, mass, time)

    if charts and charts.pieces[0] == 0:
        summary = charts.step.read(0, "report")
        return facts | {"summary": summary, "notes": [COLLAPSED.format(summary["n_means"])]}
    summary = {
        "solver": largest["solver"],
        "solver_parts": largest["n_parts"],
        "eigenvalues": largest["values"][:-1],
        "residual": max(each["residual"] for each in reports),
        "residual_over_gap": max(each["angle"] for each in reports),
        "lanczos_steps": max(each["steps"] for each in reports),
    }
    next_eigenvalue = largest["values"][-1]
    undetermined = kind == "alignment" and 0 <= next_eigenvalue < INDISTINCT and matrix.n_rows > count + 2
    return facts | {"summary": summary, "findings": {"undetermined_axes": UNDETERMINED} if undetermined else {}}


def _spectrum(eigenvalues: list[list[float]]) -> Outputs:
    return {"eigenvalues": np.array(eigenvalues)}


def _vectors(graph: Graph, shuffled: Shuffled, count: int, block: int) -> Array:
    sent, vectors = shuffled.receive(block), np.zeros((len(graph.piece(block)), count))
    vectors[sent["ids"] - graph.cells.starts[block]] = sent["vectors"]
    return vectors


def _place_block(graph: Graph, charts: Charts, count: int, block: int) -> Outputs:
    coordinates = np.zeros((len(graph.piece(block)), count))
    charts.place(graph, block, coordinates)
    return {"coordinates": coordinates / np.sqrt(graph.sizes.sum())}


def _scale_block(
    graph: Graph,
    vectors: Callable[[int], Array],
    charts: Charts | None,
    spectrum: Step,
    mass: float,
    time: float | None,
    block: int,
) -> Outputs:
    coordinates = vectors(block)
    if charts:
        charts.place(graph, block, coordinates)
    decays = np.abs(1 - spectrum.read(0, "eigenvalues")[np.maximum(graph.piece(block), 0)])
    return {"coordinates": coordinates * (mass**-0.5 if time is None else decays**time)}
