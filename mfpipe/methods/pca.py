"""Principal component analysis, streamed: the linear baseline."""

from functools import partial

from mfpipe.arrays import Array, Rows
from mfpipe.errors import InputError
from mfpipe.execution import Cost, Facts, Job, Size, stage
from mfpipe.methods.method import Method
from mfpipe.stages.graph.fitted_graph import require_rows
from mfpipe.stages.input.input_order import one_piece
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.input.pca import fit_principal_axes, principal_cost, projection
from mfpipe.stages.placement.model import Model, NewRows
from mfpipe.store import Checkpoint, Outputs, Step


def _cost(size: Size) -> Cost:
    return principal_cost(size.block * size.row_bytes, size.options["pca"] or size.n_columns, size.d)


@stage(version=1, cost=_cost)
def principal(job: Job, prepare: Checkpoint, partition: Checkpoint, graph: Checkpoint, *, n_components: int) -> Facts:
    """Reads the stored rows. Writes the `principal` axes, and each row's `coordinates` along them."""
    cells, width = Cells(partition), prepare["n_columns"]
    require_rows(graph, n_components)
    if cells.metric in ("manhattan", "jaccard"):
        raise InputError(f"PCA has no {cells.metric} metric. Leave --metric out, or use --method classical-mds.")
    if n_components > width:
        raise InputError(f"--n-components {n_components} is more than the {width} columns. Lower it.")
    axes = fit_principal_axes(job, partial(_read, cells), cells.n_blocks, width, n_components)
    job.map("rows", cells.n_blocks, _project_block, cells, axes)
    shares = axes.read(0, "variances") / axes.read(0, "total")
    return {
        "n_components": n_components,
        "unit": prepare["unit"],
        "has_units": True,
        "summary": {"variance_shares": shares.tolist()},
    }


def place(model: Model, new_rows: NewRows) -> Array:
    return projection(model["fit"].step("principal"))(new_rows.points.rows).astype(float)


def invert(model: Model, coordinates: Array) -> Array:
    axes = projection(model["fit"].step("principal"))
    return coordinates @ axes.axes + axes.centre


def _read(cells: Cells, block: int) -> Rows:
    return cells.blocks.read_once(block, "rows")


def _project_block(cells: Cells, axes: Step, block: int) -> Outputs:
    return {"coordinates": projection(axes)(_read(cells, block)).astype(float)}


METHOD = Method((one_piece, principal), place, invert, needs_rows=True)
