"""Final coordinates for every stored row: the pieces are laid out, and the rows set aside are placed."""

import numpy as np

from mfpipe.arrays import Array, groups
from mfpipe.execution import Cost, Facts, Job, Size, stage
from mfpipe.solvers.geodesics import n_lanes
from mfpipe.stages.graph import ASIDE
from mfpipe.stages.model import Model
from mfpipe.stages.patches import GATHERED_BYTES
from mfpipe.stages.search import search_bytes
from mfpipe.store import Checkpoint, Outputs, Step

COLLAPSED = 0.15  # The span of the middle half of the rows, over their standard deviation. A bell curve has 1.35.


def placing_bytes(size: Size, n_rows: float) -> float:
    """To search for some rows' neighbours, and then to hold either those or the rows' distances to landmarks."""
    return search_bytes(size, n_rows) + max(
        4 * n_lanes(size) * n_rows, min(2 * GATHERED_BYTES, 2 * size.k * n_rows * size.row_bytes)
    )


def _extend_cost(size: Size) -> Cost:
    return Cost(
        task=placing_bytes(size, size.block / 4), cache=size.n * size.row_bytes / 4, disk=size.n * (8 * size.d + 4)
    )


@stage(version=1, cost=_extend_cost)
def extend(job: Job, model: Model, fit: Checkpoint) -> Facts:
    return finish_rows(job, model, layout := lay_out(job, "layout", model)) | collapse_findings(layout)


def lay_out(job: Job, name: str, model: Model) -> Step:
    """A step with each piece's affine map, from its own coordinates to the result's."""
    outlines = job.map("outlines", model.cells.n_blocks, _outline, model, keep=False)
    return job.once(name, _layout, outlines, model.cells.n_blocks, model["graph"]["n_pieces"], model["fit"]["unit"])


def finish_rows(job: Job, model: Model, layout: Step) -> Facts:
    lost = sum(
        job.map("rows", model.cells.n_blocks, _finish_block, model, layout).collect("n_lost", model.cells.n_blocks)
    )
    return {"notes": [f"{lost:,} rows have no edge to a fitted row. Their coordinates are NaN."] * bool(lost)}


def collapse_findings(layout: Step) -> Facts:
    if not (axes := layout.read(0, "collapsed")):
        return {}
    text = (
        f"Axis {axes[0] + 1} has collapsed: most rows lie at nearly one point along it. "
        "Try more --n-neighbors, fewer --n-components, or --method isomap."
    )
    return {"findings": {"collapsed_axis": text}}


def laid_out(layout: Step, coordinates: Array, piece: Array) -> Array:
    """Rows of no piece get NaN."""
    result = np.full(coordinates.shape, np.nan)
    for number, members in groups(piece):
        if number >= 0:
            turned = np.einsum("ij,jk->ik", coordinates[members], layout.read(0, "matrices")[number])
            result[members] = turned + layout.read(0, "shifts")[number]
    return result


def _outline(model: Model, block: int) -> Outputs:
    """For each piece in a block and each axis: the extremes, and the sum of cubes. And a few rows of the largest."""
    coordinates, numbers = model["fit"].step("rows").read(block, "coordinates"), model.cells.first_members(block)
    pieces, outlines = [], [np.empty((0, 3, coordinates.shape[1]))]
    for piece, members in groups(model.graph.piece(block)):
        if piece >= 0:
            axes = np.ascontiguousarray(coordinates[members].T)
            # Earlier input rows weigh a hair more, to settle the sign of an axis that is exactly symmetric.
            cubes = (axes * axes * axes) @ (1 + 1e-2 / (1 + numbers[members]))
            pieces.append(piece)
            outlines.append(np.array([[axes.min(axis=1), axes.max(axis=1), cubes]]))
    largest = coordinates[model.graph.piece(block) == 0]
    return {
        "pieces": np.array(pieces, np.int64),
        "outlines": np.concatenate(outlines),
        "few": largest[:: model.cells.n_rows // 10_000 + 1],
        "powers": np.array([np.ones(len(largest)) @ power for power in (np.ones_like(largest), largest, largest**2)]),
    }


def _collapsed(outlines: Step, n_blocks: int) -> list[int]:
    count, total, squares = np.sum(outlines.collect("powers", n_blocks), axis=0)
    low, high = np.quantile(np.concatenate(outlines.collect("few", n_blocks)), [0.25, 0.75], axis=0)
    return np.flatnonzero(high - low <= COLLAPSED * np.sqrt(np.abs(squares / count - (total / count) ** 2))).tolist()


def _layout(step: Step, n_blocks: int, n_pieces: int, unit: float) -> Outputs:
    """Each axis points to its longer tail, and the pieces stand on shelves, the largest first."""
    pieces, outlines = (np.concatenate(step.collect(name, n_blocks)) for name in ("pieces", "outlines"))
    low, high, cubes = (np.full((n_pieces, outlines.shape[2]), start) for start in (np.inf, -np.inf, 0.0))
    for total, combine, part in zip(
        (low, high, cubes), (np.minimum, np.maximum, np.add), outlines.swapaxes(0, 1), strict=True
    ):
        combine.at(total, pieces, part)
    signs = np.where(cubes < 0, -1.0, 1.0)
    corners = np.where(cubes < 0, -high, low)[:, :2]
    shifts = np.zeros_like(signs)
    shifts[:, :2] = _shelve((high - low)[:, :2]) - corners + corners[0]
    return {
        "collapsed": _collapsed(step, n_blocks),
        "matrices": signs[:, None] * np.eye(signs.shape[1]) * unit,
        "shifts": shifts * unit,
        "lows": (corners + shifts[:, :2]) * unit,
    }


def _shelve(sizes: Array) -> Array:
    """The lower corners of boxes in one or two dimensions, with room between them."""
    sizes = sizes + 0.2 * sizes.max(axis=1).mean()
    width = np.inf if sizes.shape[1] == 1 else max(sizes[:, 0].max(), 1.2 * np.sqrt(sizes.prod(axis=1).sum()))
    corners, x, y, tallest = np.zeros((len(sizes), 2)), 0.0, 0.0, 0.0
    for corner, size in zip(corners, sizes, strict=True):
        if x + size[0] > width:
            x, y, tallest = 0.0, y + tallest, 0.0
        corner[:] = x, y
        x, tallest = x + size[0], max(tallest, size[-1])
    return corners[:, : sizes.shape[1]]


def _finish_block(model: Model, layout: Step, block: int) -> Outputs:
    coordinates, piece = model["fit"].step("rows").read_once(block, "coordinates"), model.graph.piece(block).copy()
    aside = np.flatnonzero(piece == ASIDE)
    if len(aside):
        coordinates[aside], piece[aside], _ = model.extend(
            model.cells.points(block)[aside], model.cells.homes(block)[aside]
        )
    return {
        "coordinates": laid_out(layout, coordinates, piece),
        "piece": np.maximum(piece, -1),
        "n_lost": (piece == ASIDE).sum(),
    }
