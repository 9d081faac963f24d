"""The last stage of every spectral method. The stage before it, `weights`, stores the `matrix`."""

from functools import partial

import numpy as np

from mfpipe.execution import Facts, Job, Stage, stage
from mfpipe.solvers.blocked import BlockedMatrix
from mfpipe.solvers.problems import Kind
from mfpipe.solvers.spectral import eigensolve_cost, smallest_eigenvectors, survey_matrix
from mfpipe.stages.graph import Graph, require_rows
from mfpipe.stages.partition import Cells
from mfpipe.store import Checkpoint, Outputs, Step

UNDETERMINED = (
    "The patches do not pin the axes down: more of them fit exactly than were asked for, so these are an arbitrary "
    "choice. Try more --n-components or --n-neighbors, or --method isomap."
)


def matrix_facts(job: Job, graph: Graph, rows: Step) -> Facts:
    """What a `weights` stage returns, once its step `rows` holds the matrix."""
    return {"size": survey_matrix(job, BlockedMatrix(rows, "matrix", graph.cells.starts), graph.blocks)}


def solve(
    job: Job, kind: Kind, graph: Graph, weights: Checkpoint, count: int, solver: str, time: float | None = None
) -> Facts:
    """Axes of unit norm, as in scikit-learn. With a diffusion `time`, axes scaled by their decay over it instead."""
    require_rows(graph.checkpoint, count)
    matrix = BlockedMatrix(weights.step("rows"), "matrix", graph.cells.starts)
    solved, report = smallest_eigenvectors(job, kind, matrix, graph.blocks, count, solver)
    job.once("spectrum", _spectrum, solved)
    job.map("rows", matrix.n_blocks, _scale_block, graph, solved, time)
    facts = {"n_components": count, "unit": 1.0, "has_units": False, "summary": report}
    return facts | {"findings": {"undetermined_axes": UNDETERMINED} if solved.read(0, "undetermined") else {}}


def eigensolve_of(kind: Kind) -> Stage:
    @stage(version=1, cost=partial(eigensolve_cost, kind=kind))
    def eigensolve(
        job: Job, partition: Checkpoint, graph: Checkpoint, weights: Checkpoint, *, n_components: int, solver: str
    ) -> Facts:
        return solve(job, kind, Graph(graph, Cells(partition)), weights, n_components, solver)

    return eigensolve


def _spectrum(solved: Step) -> Outputs:
    return {"eigenvalues": solved.read(0, "eigenvalues")}


def _scale_block(graph: Graph, solved: Step, time: float | None, block: int) -> Outputs:
    decays = np.abs(1 - solved.read(0, "eigenvalues")[np.maximum(graph.piece(block), 0)])
    scale = solved.read(0, "mass") ** -0.5 if time is None else decays**time
    return {"coordinates": solved.read(0, "vectors", block) * scale}
