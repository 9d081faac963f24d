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
    n_blocks = model.cells.n_blocks
    outlines = job.map("outlines", n_blocks, _outline, model, keep=False)
    layout = job.once("layout", _layout, outlines, n_blocks, model["graph"]["n_pieces"], fit["unit"])
    lost = sum(job.map("rows", n_blocks, _finish_block, model, layout).collect("n_lost", n_blocks))
    return {"notes": [f"{lost:,} rows have no edge to a fitted row. Their coordinates are NaN."] * bool(lost)}


def laid_out(layout: Step, coordinates: Array, piece: Array) -> Array:
    """From a piece's own coordinates to the result's."""
    piece = np.maximum(piece, 0)
    return coordinates * layout.read(0, "factors")[piece] + layout.read(0, "shifts")[piece]


def _outline(model: Model, block: int) -> Outputs:
    """For each piece in a block and each axis: the extremes, and the sum of cubes."""
    coordinates, numbers = model["fit"].step("rows").read(block, "coordinates"), model.cells.first_members(block)
    pieces, outlines = [], [np.empty((0, 3, coordinates.shape[1]))]
    for piece, members in groups(model.graph.piece(block)):
        if piece >= 0:
            axes = np.ascontiguousarray(coordinates[members].T)
            # Earlier input rows weigh a hair more, to settle the sign of an axis that is exactly symmetric.
            cubes = (axes * axes * axes) @ (1 + 1e-2 / (1 + numbers[members]))
            pieces.append(piece)
            outlines.append(np.array([[axes.min(axis=1), axes.max(axis=1), cubes]]))
    return {"pieces": np.array(pieces, np.int64), "outlines": np.concatenate(outlines)}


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
    return {"factors": signs * unit, "shifts": shifts * unit}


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
    coordinates = laid_out(layout, coordinates, piece)
    coordinates[piece < 0] = np.nan
    return {"coordinates": coordinates, "piece": np.maximum(piece, -1), "n_lost": (piece == ASIDE).sum()}
