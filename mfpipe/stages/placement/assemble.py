"""Final coordinates for every stored row: the pieces are laid out, and the rows set aside are placed."""

from dataclasses import dataclass

import numpy as np

from mfpipe.arrays import Array, Sparse, groups, offsets, run_of
from mfpipe.execution import Cost, Facts, Job, Size, stage
from mfpipe.kernels.layout.packing import steps_to_clear
from mfpipe.kernels.neighbors.top_k import Points
from mfpipe.solvers.graph.landmark_distances import n_searches
from mfpipe.stages.graph.fitted_graph import ASIDE, Graph
from mfpipe.stages.graph.orphans import are_orphans
from mfpipe.stages.graph.strays import ON_SPHERE, STRICT_RATIO, at_right_angles
from mfpipe.stages.neighbors.ivf_search import search_bytes
from mfpipe.stages.placement.arrange_pieces import arrange, find_bearings, interlock
from mfpipe.stages.placement.model import Model
from mfpipe.stages.quality.fit_check import check_fit
from mfpipe.stages.spectral.local_grams import GATHERED_BYTES
from mfpipe.store import Checkpoint, Outputs, Step

# A stray is far from all else if its nearest fitted row is over this share of the usual distance between two rows away.
FAR = 0.5
FAR_MARGIN = 0.04  # Between such a row and the pieces, as a share of their width, if the axes have no units.

INTERLOCKED = (
    "The graph falls into pieces that lie within each other's reach in the data, and the embedding pulls them apart. "
    "If they should be one, try more --n-neighbors."
)


def placing_bytes(size: Size, n_rows: float) -> float:
    """To search for some rows' neighbours, and then to hold either those or the rows' distances to landmarks."""
    to_landmarks = 4 * n_searches(size) * n_rows
    neighbor_rows = min(2 * GATHERED_BYTES, 2 * size.k * n_rows * size.row_bytes)
    return search_bytes(size, n_rows) + max(to_landmarks, neighbor_rows)


def _extend_cost(size: Size) -> Cost:
    """Allows for a quarter of the rows to have been set aside."""
    return Cost(
        task=placing_bytes(size, size.block / 4),
        cache=size.n * size.row_bytes / 4,
        index=size.index_bytes,
        disk=size.n * (8 * size.d + 4),
    )


@stage(version=2, cost=_extend_cost)
def extend(job: Job, model: Model, fit: Checkpoint) -> Facts:
    """Reads each piece's own coordinates. Writes the `layout`, and every stored row's `coordinates` and `piece`."""
    layout = lay_out(job, "layout", model)
    return finish_rows(job, model, layout) | {"findings": layout.read(0, "findings")}


def lay_out(job: Job, name: str, model: Model) -> Step:
    """A step with each piece's affine map from its own coordinates to the result's (`matrices` and `shifts`), its box
    there (`centres` and `half_sides`), the `usual_distance` between two rows, and the `findings`."""
    bearings = find_bearings(job, model) if model["graph"]["n_pieces"] > 1 and not _keeps_frame(model) else None
    outlines = job.map("outlines", model.cells.n_blocks, _outline, model, bearings, keep=False)
    return job.once(name, _layout, model, outlines, bearings, check_fit(job, model))


def _keeps_frame(model: Model) -> bool:
    """Whether the method has put the pieces where the user's own starting coordinates had them."""
    return bool(model["fit"].manifest["facts"].get("keeps_frame"))


@dataclass(frozen=True)
class RowsAside:
    """What `place_points` gave for the rows that were set aside. Each block of the step has a run of stored blocks."""

    graph: Graph
    step: Step
    runs: Array  # The first block of each run, and the number of blocks.
    before: Array  # How many such rows lie before each block.

    def fill_in(self, block: int, **columns: Array) -> None:
        """Put those outputs into a block's columns of the same names."""
        if len(aside := np.flatnonzero(self.graph.piece(block) == ASIDE)):
            run = int(run_of(self.runs, block))
            own = slice(*self.before[block : block + 2] - self.before[self.runs[run]])
            for name, column in columns.items():
                column[aside] = self.step.read(run, name)[own]


def place_aside(job: Job, model: Model, layout: Step) -> RowsAside:
    before = offsets([count or 0 for count in model.graph.blocks.collect("n_aside", model.cells.n_blocks)])
    runs = _runs_of_blocks(before, np.diff(model.cells.starts).max())
    step = job.map("aside", len(runs) - 1, _place_run, model, layout, runs, keep=False)
    return RowsAside(model.graph, step, runs, before)


def finish_rows(job: Job, model: Model, layout: Step) -> Facts:
    n_blocks = model.cells.n_blocks
    rows = job.map("rows", n_blocks, _finish_block, model, layout, place_aside(job, model, layout))
    n_lost, n_far = (sum(rows.collect(name, n_blocks)) for name in ("n_lost", "n_far"))
    notes = []
    if n_lost:
        notes.append(f"{n_lost:,} rows have no edge to a fitted row. Their coordinates are NaN.")
    if n_far:
        notes.append(f"{n_far:,} rows are far from all others, and are drawn outside them.")
    return {"summary": {"n_far": n_far}, "notes": notes}


def place_points(model: Model, layout: Step, points: Points, homes: Array) -> dict[str, Array]:
    """The final `embedding`, `piece` and `novelty` of rows that were not fitted, and whether each is `far` from all
    that were. The rows come in order of cell."""
    placed, piece, found = model.extend(points, homes)
    scores = model.graph.novelties(found)
    coordinates, gaps = _laid_out(layout, placed, piece), _gaps(found)
    far = (piece >= 0) & _are_far(model, layout, points, gaps, scores)
    if far.any():
        coordinates[far, :2] = _outside(model, layout, coordinates[far, :2], piece[far], gaps[far])
    scores = np.where(piece < 0, np.nan, scores).astype(np.float32)
    return {"embedding": coordinates, "piece": piece, "novelty": scores, "far": far} | model.clusters(found)


def _laid_out(layout: Step, coordinates: Array, piece: Array) -> Array:
    """Rows of no piece get NaN."""
    result = np.full(coordinates.shape, np.nan)
    for number, members in groups(piece):
        if number >= 0:
            turned = np.einsum("ij,jk->ik", coordinates[members], layout.read(0, "matrices")[number])
            result[members] = turned + layout.read(0, "shifts")[number]
    return result


def _gaps(neighbors: Sparse) -> Array:
    """The distance to the nearest fitted row, for the rows that have one."""
    return np.append(neighbors.data, 0)[neighbors.indptr[:-1]]


def _are_far(model: Model, layout: Step, points: Points, gaps: Array, novelties: Array) -> Array:
    usual = layout.read(0, "usual_distance")
    if usual is None:  # The method has no graph, or the result is from a version that drew no row apart.
        return np.zeros(len(gaps), bool)
    far = (novelties > STRICT_RATIO) & (gaps > FAR * usual)
    if model.cells.metric in ON_SPHERE:
        far |= at_right_angles(gaps)
    if model["graph"]["has_orphans"]:
        far |= are_orphans(points.rows, model["graph"].step("columns"))
    return far & (gaps > 0)


def _outside(model: Model, layout: Step, placed: Array, piece: Array, gaps: Array) -> Array:
    """Go from the centre of each row's piece towards the place that the method gave it, until clear of all pieces."""
    centres, half_sides = (each[:, :2] for each in layout.outputs(0, "centres", "half_sides"))
    if model["fit"]["has_units"]:
        margins = gaps * model["fit"]["unit"]
    else:
        width = np.max((centres + half_sides).max(axis=0) - (centres - half_sides).min(axis=0))
        margins = FAR_MARGIN * width * (1 + np.tanh(gaps / layout.read(0, "usual_distance")))
    directions = (placed - centres[piece]) / half_sides[0].max() + 1e-9
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    steps = steps_to_clear(centres[piece], directions, np.outer(margins, np.ones(placed.shape[1])), centres, half_sides)
    return centres[piece] + steps[:, None] * directions


def _turns(model: Model, bearings: Step | None) -> Array:
    """(pieces, d, d): each piece's rotation. Eigenvectors give every piece the same variance, so there a piece is also
    shrunk by the square root of its share of the largest one's rows.
    """
    if bearings is None:
        return np.tile(np.eye(model["fit"]["n_components"]), (len(model.graph.sizes), 1, 1))
    sizes = model.graph.sizes
    shrinking = (
        np.sqrt(sizes / sizes[0]) if model["fit"].manifest["facts"].get("equal_spreads") else np.ones(len(sizes))
    )
    return bearings.read(0, "turns") * shrinking[:, None, None]


def _outline(model: Model, bearings: Step | None, block: int) -> Outputs:
    """For each piece in a block, once it is turned, and each axis: the extremes, and the sum of cubes."""
    coordinates, numbers = model["fit"].step("rows").read(block, "coordinates"), model.cells.first_members(block)
    pieces, outlines, turns = [], [np.empty((0, 3, coordinates.shape[1]))], _turns(model, bearings)
    for piece, members in groups(model.graph.piece(block)):
        if piece >= 0:
            axes = turns[piece].T @ coordinates[members].T
            # Earlier input rows weigh a hair more, to settle the sign of an axis that is exactly symmetric.
            cubes = (axes * axes * axes) @ (1 + 1e-2 / (1 + numbers[members]))
            pieces.append(piece)
            outlines.append(np.array([[axes.min(axis=1), axes.max(axis=1), cubes]]))
    return {"pieces": np.array(pieces, np.int64), "outlines": np.concatenate(outlines)}


def _layout(model: Model, step: Step, bearings: Step | None, checked: Step) -> Outputs:
    pieces, outlines = (np.concatenate(step.collect(name, model.cells.n_blocks)) for name in ("pieces", "outlines"))
    sizes, unit, findings = model.graph.sizes, model["fit"]["unit"], checked.read(0, "findings")
    low, high, cubes = (np.full((len(sizes), outlines.shape[2]), start) for start in (np.inf, -np.inf, 0.0))
    np.minimum.at(low, pieces, outlines[:, 0])
    np.maximum.at(high, pieces, outlines[:, 1])
    np.add.at(cubes, pieces, outlines[:, 2])
    own_centres, half_sides = (low + high) / 2, (high - low) / 2
    centres = own_centres
    if bearings:
        centres = arrange(bearings, half_sides, sizes, model["fit"]["has_units"])
        centres += own_centres[0] - centres[0]
        findings = findings | ({"pieces": INTERLOCKED} if interlock(bearings, sizes) else {})
    # If one piece has most of the rows, flip each axis so that this piece's skewness along it is positive.
    signs = np.where((cubes[0] < 0) & (2 * sizes[0] > sizes.sum() and not _keeps_frame(model)), -unit, unit)
    return {
        "matrices": _turns(model, bearings) * signs,
        "shifts": (centres - own_centres) * signs,
        "centres": centres * signs,
        "half_sides": half_sides * unit,
        "usual_distance": checked.read(0, "usual_distance"),
        "findings": findings,
    }


def _runs_of_blocks(before: Array, block_rows: int) -> Array:
    """Where the runs of blocks start whose rows set aside are placed together, given how many lie `before` each block.

    In many dimensions even a few rows have neighbours in every block, so each task reads all the stored rows.
    """
    most, starts = min(block_rows / 4, before[-1] / 2), [0]
    for block in range(1, len(before) - 1):
        if before[block + 1] - before[starts[-1]] > most and before[block] > before[starts[-1]]:
            starts.append(block)
    return np.array([*starts, len(before) - 1])


def _place_run(model: Model, layout: Step, runs: Array, run: int) -> Outputs:
    cells, blocks = model.cells, range(*runs[run : run + 2])
    ids = np.concatenate([cells.starts[each] + np.flatnonzero(model.graph.piece(each) == ASIDE) for each in blocks])
    return place_points(model, layout, *cells.queries(ids)) if len(ids) else {}


def _finish_block(model: Model, layout: Step, aside: RowsAside, block: int) -> Outputs:
    piece = model.graph.piece(block).copy()
    coordinates = _laid_out(layout, model["fit"].step("rows").read_once(block, "coordinates"), piece)
    aside.fill_in(block, embedding=coordinates, piece=piece, far=(far := np.zeros(len(piece), bool)))
    return {
        "coordinates": coordinates,
        "piece": np.maximum(piece, -1),
        "n_lost": np.sum(piece == ASIDE),
        "n_far": far.sum(),
    }
