"""The last two stages of every spectral method. The stage before them, `weights`, stores the `matrix`."""

import dataclasses
from functools import partial

import numpy as np

from mfpipe.execution import Cost, Facts, Job, Size, Stage, stage
from mfpipe.execution.shuffle import Mail
from mfpipe.solvers.blocked import BlockedMatrix
from mfpipe.solvers.paths import paths_cost
from mfpipe.solvers.shapes import Kind, survey
from mfpipe.solvers.spectral import Request, eigensolve_cost, matrix_entries, smallest_eigenvectors
from mfpipe.stages.graph import Graph, require_rows
from mfpipe.stages.partition import Cells
from mfpipe.store import Checkpoint, Outputs, Step

INDISTINCT = 1e-13  # A sum of patches with one more eigenvalue than wanted below this cannot tell them apart.
UNDETERMINED = (
    "The patches do not pin the axes down: more of them fit exactly than were asked for, so these are an arbitrary "
    "choice. Try more --n-components or --n-neighbors, or --method isomap."
)


def matrix_facts(graph: Graph, rows: Step, flat: bool = False) -> Facts:
    """What a `weights` stage returns, once its step `rows` holds the matrix."""
    return {"size": {"entries": BlockedMatrix(rows, "matrix", graph.cells.starts).n_entries, "flat": flat}}


def _cuts_cost(size: Size, kind: Kind) -> Cost:
    cost = paths_cost(size, matrix_entries(size, kind), 1)
    return dataclasses.replace(cost, disk=0, scratch=cost.disk + cost.scratch, estimate=not size.entries)


def cuts_of(kind: Kind) -> Stage:
    @stage(version=1, cost=partial(_cuts_cost, kind=kind))
    def cuts(job: Job, partition: Checkpoint, graph: Checkpoint, weights: Checkpoint) -> Facts:
        matrix = BlockedMatrix(weights.step("rows"), "matrix", Cells(partition).starts)
        _, _, cut, diameter = survey(job, matrix, graph.step("rows")).read(0, "shapes")[0].tolist()
        return {"size": {"cut": cut, "diameter": diameter}}

    return cuts


def solving_stages(kind: Kind) -> tuple[Stage, Stage]:
    @stage(version=1, cost=partial(eigensolve_cost, kind=kind))
    def eigensolve(
        job: Job,
        partition: Checkpoint,
        graph: Checkpoint,
        weights: Checkpoint,
        cuts: Checkpoint,
        *,
        n_components: int,
        solver: str,
    ) -> Facts:
        return solve(job, kind, Graph(graph, Cells(partition)), weights, cuts, n_components, solver)

    return cuts_of(kind), eigensolve


def solve(
    job: Job,
    kind: Kind,
    graph: Graph,
    weights: Checkpoint,
    cuts: Checkpoint,
    count: int,
    solver: str,
    time: float | None = None,
) -> Facts:
    """Axes of unit norm, as in scikit-learn. With a diffusion `time`, axes scaled by their decay over it instead."""
    require_rows(graph.checkpoint, count)
    matrix = BlockedMatrix(weights.step("rows"), "matrix", graph.cells.starts)
    request = Request(kind, matrix, graph.blocks, graph.cells.blocks, cuts.step("shapes"), count, solver, job.size.flat)
    mail, reports = smallest_eigenvectors(job, request)
    largest, mass = reports[0], sum(each["mass"] for each in reports)
    # The budget can change the path, and so the rounding. Blocks from two paths must not mix.
    job.start_over_unless("solved", [each["values"] for each in reports], "spectrum", "rows")
    spectrum = job.once("spectrum", _spectrum, [each["values"][:-1] for each in reports])
    job.map("rows", matrix.n_blocks, _scale_block, graph, mail, spectrum, mass, time)

    summary = {
        "solver": largest["solver"],
        "solver_parts": largest["n_parts"],
        "eigenvalues": largest["values"][:-1],
        "residual": max(each["residual"] for each in reports),
        "residual_over_gap": max(each["angle"] for each in reports),
        "lanczos_steps": max(each["steps"] for each in reports),
    }
    loose = kind == "alignment" and 0 <= largest["values"][-1] < INDISTINCT and matrix.n_rows > count + 2
    facts = {"n_components": count, "unit": 1.0, "has_units": False, "summary": summary}
    return facts | {"findings": {"undetermined_axes": UNDETERMINED} if loose else {}}


def _spectrum(eigenvalues: list[list[float]]) -> Outputs:
    return {"eigenvalues": np.array(eigenvalues)}


def _scale_block(graph: Graph, mail: Mail, spectrum: Step, mass: float, time: float | None, block: int) -> Outputs:
    decays, sent = np.abs(1 - spectrum.read(0, "eigenvalues")[np.maximum(graph.piece(block), 0)]), mail.receive(block)
    vectors = np.zeros(decays.shape)
    vectors[sent["ids"] - graph.cells.starts[block]] = sent["vectors"]
    return {"coordinates": vectors * (mass**-0.5 if time is None else decays**time)}
