"""Metric MDS (Kruskal, 1964) through landmarks: they minimise their stress together, and then each row its own."""

import numpy as np

from mfpipe.arrays import Array, Rows, tiles
from mfpipe.errors import ConvergenceError
from mfpipe.execution import MIB, Cost, Facts, Job, Size, stage
from mfpipe.kernels.linalg.mds import landmark_mds
from mfpipe.kernels.linalg.stress import best_starts, settle, sweep
from mfpipe.kernels.neighbors.distances import squared_distances
from mfpipe.methods.method import Method
from mfpipe.solvers.graph.landmark_distances import n_searches
from mfpipe.stages.graph.fitted_graph import require_rows
from mfpipe.stages.input.input_order import one_piece
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.mds.straight_lines import StraightLines, landmarks
from mfpipe.stages.placement.model import Model, NewRows
from mfpipe.store import Checkpoint, Outputs, Step

N_STARTS = 32  # The landmarks from whose places a row may start. Its stress can have several minima.
ROUND_SWEEPS, MOST_ROUNDS = 10, 1000
STRIDE = np.float32(1.7)  # Over-relaxation, which saves most of the sweeps. It converges below 2.
SETTLED = 1e-5  # The share of the stress that a round must remove for another to follow.
TILE_DISTANCES = 2**20


def _cost(size: Size) -> Cost:
    m = n_searches(size)
    landmark_rows = (m + size.block) * size.row_bytes
    return Cost(task=2 * landmark_rows + 32 * MIB, shared=42 * m**2, disk=8 * size.d * size.n)


@stage(version=1, cost=_cost)
def stress(
    job: Job, prepare: Checkpoint, partition: Checkpoint, graph: Checkpoint, landmarks: Checkpoint, *, n_components: int
) -> Facts:
    """Reads the landmarks. Writes them as `anchors` of least stress, and each row's `coordinates` among those."""
    require_rows(graph, n_components)
    lines = StraightLines(landmarks, Cells(partition))
    anchors = job.once("anchors", _fit_anchors, lines, n_components)
    rows = job.map("rows", lines.cells.n_blocks, _place_block, lines, anchors)
    errors, squares = (sum(rows.collect(name, lines.cells.n_blocks)) for name in ("errors", "squares"))
    summary = {"n_landmarks": lines.n_searches, "stress": float(np.sqrt(errors / squares))}
    return {"n_components": n_components, "unit": prepare["unit"], "has_units": True, "summary": summary}


def place(model: Model, new_rows: NewRows) -> Array:
    lines = StraightLines(model["landmarks"], model.cells)
    return _place(lines, model["fit"].step("anchors"), new_rows.points.rows)["coordinates"]


def _fit_anchors(lines: StraightLines, d: int) -> Outputs:
    """From classical MDS. The `anchors` are (d, m), along their principal axes, in units of the data's `radius`."""
    distances = lines.between_landmarks()
    radius = float(np.sqrt(np.mean(np.square(distances, dtype=np.float64)) / 2)) or 1.0
    distances = distances / np.float32(radius)
    operator, shift, *_ = landmark_mds(distances, d)
    anchors = np.ascontiguousarray((np.square(distances, dtype=np.float64) @ operator + shift).T, np.float32)
    before = np.inf
    for _ in range(MOST_ROUNDS):
        *_, after = (sweep(anchors, distances, STRIDE) for _ in range(ROUND_SWEEPS))
        if after > (1 - SETTLED) * before or after < 1e-10 * distances.size:
            centred = anchors - anchors.mean(axis=1, keepdims=True, dtype=np.float64)
            turned = np.linalg.eigh(centred @ centred.T)[1].T[::-1] @ centred
            return {"anchors": np.ascontiguousarray(turned, np.float32), "radius": radius}
        before = after
    raise ConvergenceError("The stress of the landmarks did not settle. Try another --seed, or --method classical-mds.")


def _place(lines: StraightLines, fitted: Step, rows: Rows) -> Outputs:
    """Each row starts at its nearest landmark, or at one of a few others if its stress is less there."""
    anchors, radius = fitted.outputs(0, "anchors", "radius")
    places = np.ascontiguousarray(anchors.T)
    spans = np.sqrt(squared_distances(places[:N_STARTS], places)).astype(np.float32)
    coordinates, errors, squares = np.empty((rows.shape[0], len(anchors))), 0.0, 0.0
    for tile in tiles(rows.shape[0], TILE_DISTANCES // len(places)):
        distances = np.ascontiguousarray(lines.to_rows(rows[tile]).T) / np.float32(radius)
        near, other = places[distances.argmin(axis=1)], places[best_starts(spans, distances)]
        stresses = np.stack([settle(anchors, distances, near), settle(anchors, distances, other)])
        coordinates[tile] = radius * np.where((stresses[0] <= 1.0001 * stresses[1])[:, None], near, other).astype(float)
        errors, squares = errors + stresses.min(axis=0).sum(), squares + float(np.vdot(distances, distances))
    return {"coordinates": coordinates, "errors": errors, "squares": squares}


def _place_block(lines: StraightLines, anchors: Step, block: int) -> Outputs:
    return _place(lines, anchors, lines.cells.blocks.read_once(block, "rows"))


METHOD = Method((one_piece, landmarks, stress), place)
