"""From coordinates back to the input space: the mixture of fitted rows that has those coordinates."""

from typing import Any

import numpy as np

from mfpipe.arrays import Array, dense, from_counts, groups, run_of, tiles
from mfpipe.execution import MIB, Cost, Facts, Job, Size, stage
from mfpipe.io.table import Table
from mfpipe.kernels.linalg.local_geometry import barycentric_weights
from mfpipe.stages.input.ingest import Input
from mfpipe.stages.input.prepare import Preparation
from mfpipe.stages.placement.model import Model
from mfpipe.stages.placement.transform import as_chunks
from mfpipe.store import Checkpoint, Outputs, Step, cache

RIDGE = 1e-4  # On each neighbour's weight, in proportion to its squared distance.


def _inverse_cost(size: Size) -> Cost:
    return Cost(task=size.block * (3 * size.row_bytes + 100) + 300 * MIB, cache=size.n * size.row_bytes)


@stage(version=1, cost=_inverse_cost)
def inverse(job: Job, table: Table, model: Model, ingest: Checkpoint, extend: Checkpoint) -> Facts:
    """Reads coordinates from `table`, and the fitted rows. Writes the `rows` of the input space that they stand for."""
    boxes = job.once("boxes", _boxes, model, keep=False)
    job.map("rows", ingest["n_blocks"], _invert_block, Input(table, ingest), model, boxes)
    return {}


def _fitted(model: Model, block: int) -> tuple[Array, Array]:
    """The ids and final coordinates of a block's fitted rows, in units that keep their squares in range."""
    rows = np.flatnonzero(model.graph.piece(block) >= 0)
    coordinates = model["extend"].step("rows").read(block, "coordinates")[rows]
    return model.cells.starts[block] + rows, coordinates / model["fit"]["unit"]


def _boxes(model: Model) -> Outputs:
    blocks = (_fitted(model, block)[1] for block in range(model.cells.n_blocks))
    return {
        "corners": np.array([(each.min(axis=0, initial=np.inf), each.max(axis=0, initial=-np.inf)) for each in blocks])
    }


def _nearest(model: Model, corners: Array, queries: Array, k: int) -> Array:
    """(m, k) ids, nearest first. A block is searched only for the queries that its box could serve."""
    distances, ids = np.full((len(queries), k), np.inf), np.zeros((len(queries), k), np.int64)
    for block, (low, high) in enumerate(corners):
        gaps = np.linalg.norm(np.maximum(np.maximum(low - queries, queries - high), 0), axis=1)
        if len(which := np.flatnonzero(gaps < distances[:, -1])):
            own, tree = _tree(model, block)
            found, at = tree.query(queries[which], np.arange(1, min(k, len(own)) + 1))
            both, candidates = np.hstack([distances[which], found]), np.hstack([ids[which], own[at]])
            order = np.argsort(both, axis=1, kind="stable")[:, :k]
            distances[which], ids[which] = np.take_along_axis(both, order, 1), np.take_along_axis(candidates, order, 1)
    return ids


def _tree(model: Model, block: int) -> tuple[Array, Any]:
    from scipy.spatial import KDTree

    def build() -> tuple[Array, Any]:
        ids, coordinates = _fitted(model, block)
        return ids, KDTree(coordinates, balanced_tree=False)

    return cache.blocks.get((model["extend"], block), build, lambda built: 4 * built[1].data.nbytes)


def _mixtures(model: Model, boxes: Step, queries: Array) -> Array:
    k, cells = min(max(12, 2 * queries.shape[1]), model["graph"]["smallest_piece"]), model.cells
    ids = _nearest(model, boxes.read(0, "corners"), queries, k)
    around = model["extend"].step("rows").gather("coordinates", cells.starts, ids.ravel()) / model["fit"]["unit"]
    weights = np.empty(ids.shape)
    for tile in tiles(len(ids), 2**17 // k**2):
        steps = around.reshape(len(ids), k, -1)[tile] - queries[tile, None]
        # Nearer rows get more say, and a fitted row's own coordinates give that row.
        squares = np.einsum("mkd,mkd->mk", steps, steps)
        trace = squares.sum(axis=1, keepdims=True) + 1e-300
        grams = (steps @ steps.mT + RIDGE * k * squares[:, :, None] * np.eye(k)) / trace[..., None]
        weights[tile] = barycentric_weights(grams, np.full(len(steps), 1e-12))
    rows = np.zeros((len(ids), cells.points(0).rows.shape[1]))
    for block, at in groups(run_of(cells.starts, ids.ravel())):
        stored, (served, counts) = cells.blocks.read(block, "rows"), np.unique(at // k, return_counts=True)
        mixing = from_counts(weights.ravel()[at], ids.ravel()[at] - cells.starts[block], counts, stored.shape[0])
        rows[served] += dense(mixing @ stored)
    return rows


def _invert_block(source: Input, model: Model, boxes: Step, block: int) -> Outputs:
    numbers, coordinates = source.read(block)
    queries = dense(coordinates).astype(np.float64) / model["fit"]["unit"]
    if model.invert:  # Such a method has one piece.
        matrix, shift = (
            model["extend"].step("layout").read(0, name)[0] / model["fit"]["unit"] for name in ("matrices", "shifts")
        )
        prepared = model.invert(model, np.linalg.solve(matrix.T, (queries - shift).T).T)
    else:
        prepared = _mixtures(model, boxes, queries)
    return as_chunks(source.ingest, block, numbers, {"rows": Preparation(model["prepare"]).undo(prepared)})
