"""Landmark Isomap (de Silva and Tenenbaum, 2003): geodesics from landmarks, their MDS, and Nyström placement."""

import itertools
import sys
from collections.abc import Iterable

import numpy as np

from mfpipe.arrays import Array, entry_rows, groups
from mfpipe.execution import Cost, Facts, Job, Size, stage
from mfpipe.kernels.mds import landmark_mds, triangulate
from mfpipe.kernels.moments import add_up, moments_by_piece
from mfpipe.kernels.paths import through_neighbors
from mfpipe.methods.method import ON_GRAPH, Method, require_room
from mfpipe.solvers.blocked import BlockedMatrix
from mfpipe.solvers.geodesics import Geodesics, find_geodesics, geodesics_cost, n_lanes
from mfpipe.stages.graph import Graph, undirected
from mfpipe.stages.landmarks import choose_landmarks
from mfpipe.stages.model import Model, Newcomers
from mfpipe.stages.partition import Cells
from mfpipe.store import Checkpoint, Outputs, Step

# The landmarks' principal axes are not quite those of all rows. So place the rows along more axes than were asked
# for, and keep their own principal ones.
SPARE_AXES = 14


@stage(version=1, cost=geodesics_cost)
def geodesics(
    job: Job, partition: Checkpoint, graph: Checkpoint, undirected: Checkpoint, *, n_landmarks: int | str, seed: int
) -> Facts:
    cells = Cells(partition)
    choose_landmarks(job, Graph(graph, cells), n_landmarks, seed)
    find_geodesics(job, BlockedMatrix(undirected.step("rows"), "lists", cells.starts))
    return {"summary": {"n_landmarks": Geodesics(job.checkpoint).n_lanes}}


def _mds_cost(size: Size) -> Cost:
    return Cost(shared=14 * n_lanes(size) ** 2 * (1 if n_lanes(size) > 1000 else 3))


@stage(version=1, cost=_mds_cost)
def mds(job: Job, prepare: Checkpoint, graph: Checkpoint, geodesics: Checkpoint, *, n_components: int) -> Facts:
    require_room(graph, n_components)
    operators = job.once("operators", _scale_landmarks, Geodesics(geodesics), n_components + SPARE_AXES)
    left = operators.read(0, "kernel_norm") ** 2 - np.sum(operators.read(0, "eigenvalues")[0, :n_components] ** 2)
    error = float(np.sqrt(max(left, 0)) / Geodesics(geodesics).bounds[1]) * prepare["unit"] * prepare["unit"]
    return {"summary": {"reconstruction_error": min(error, sys.float_info.max)}}


def _nystrom_cost(size: Size) -> Cost:
    wide = 8 * (size.d + SPARE_AXES)
    return Cost(task=size.block * (4.3 * n_lanes(size) + 4 * wide), disk=8 * size.d * size.n, scratch=wide * size.n)


@stage(version=1, cost=_nystrom_cost)
def nystrom(
    job: Job,
    prepare: Checkpoint,
    partition: Checkpoint,
    graph: Checkpoint,
    geodesics: Checkpoint,
    mds: Checkpoint,
    *,
    n_components: int,
) -> Facts:
    fitted = Graph(graph, Cells(partition))
    n_blocks = fitted.cells.n_blocks
    wide = job.map("wide", n_blocks, _place_block, fitted, Geodesics(geodesics), mds.step("operators"), keep=False)
    axes = job.once("axes", _principal_axes, wide, n_blocks, n_components)
    job.map("rows", n_blocks, _rotate_block, fitted, wide, axes)
    spreads = np.sqrt(axes.read(0, "variances")[0]) * prepare["unit"]
    return {
        "n_components": n_components,
        "unit": prepare["unit"],
        "has_units": True,
        "summary": {"spreads": spreads.tolist()},
    }


def place(model: Model, newcomers: Newcomers) -> Array:
    """A new row's path to a landmark goes through one of its neighbours."""
    paths, edges, starts = Geodesics(model["geodesics"]), newcomers.neighbors, model.cells.starts
    distances, rows = np.full((paths.n_lanes, edges.shape[0]), np.inf, np.float32), entry_rows(edges)
    for block, at in groups(np.searchsorted(starts, edges.indices, side="right") - 1):
        for lanes, known in paths.to_block(block):
            through_neighbors(distances[lanes], known, rows[at], edges.indices[at] - starts[block], edges.data[at])
    batches = [(slice(0, paths.n_lanes), distances)]
    wide = _triangulate(paths, model["mds"].step("operators"), batches, newcomers.piece)
    return _rotate(model["nystrom"].step("axes"), wide, newcomers.piece)


def _scale_landmarks(paths: Geodesics, width: int) -> Outputs:
    between = paths.between_landmarks()
    pieces = [
        landmark_mds(between[: stop - start, start:stop], width) for start, stop in itertools.pairwise(paths.bounds)
    ]
    operators, shifts, eigenvalues, norms = zip(*pieces, strict=True)
    return {
        "operator": np.concatenate(operators),
        "shift": np.array(shifts),
        "eigenvalues": np.array(eigenvalues),
        "kernel_norm": norms[0],
    }


def _triangulate(paths: Geodesics, operators: Step, batches: Iterable[tuple[slice, Array]], piece: Array) -> Array:
    operator, bounds, placed = (
        operators.read(0, "operator"),
        paths.bounds,
        operators.read(0, "shift")[np.maximum(piece, 0)],
    )
    distances = np.empty((paths.n_lanes, len(piece)), np.float32)
    for lanes, batch in batches:
        distances[lanes] = batch
    for number, members in groups(piece):
        if number >= 0:
            own = operator[bounds[number] : bounds[number + 1]]
            placed[members] += triangulate(distances[: len(own)], members, own)
    return placed


def _place_block(graph: Graph, paths: Geodesics, operators: Step, block: int) -> Outputs:
    placed = _triangulate(paths, operators, paths.to_block(block), graph.piece(block))
    return {"placed": placed, "moments": moments_by_piece(placed, graph.piece(block))}


def _principal_axes(wide: Step, n_blocks: int, n_components: int) -> Outputs:
    pieces = add_up(wide.collect("moments", n_blocks), n_components + SPARE_AXES)
    variances, axes = np.linalg.eigh(np.array([piece.scatter / piece.count for piece in pieces]))
    return {
        "centres": np.array([piece.mean for piece in pieces]),
        "axes": axes[:, :, ::-1][:, :, :n_components],
        "variances": np.maximum(variances[:, ::-1][:, :n_components], 0),
    }


def _rotate(axes: Step, placed: Array, piece: Array) -> Array:
    centres, rotations = axes.read(0, "centres"), axes.read(0, "axes")
    coordinates = np.zeros((len(piece), rotations.shape[2]))
    for number, members in groups(piece):
        if number >= 0:
            coordinates[members] = (placed[members] - centres[number]) @ rotations[number]
    return coordinates


def _rotate_block(graph: Graph, wide: Step, axes: Step, block: int) -> Outputs:
    return {"coordinates": _rotate(axes, wide.read_once(block, "placed"), graph.piece(block))}


METHOD = Method((*ON_GRAPH, undirected, geodesics, mds, nystrom), place)
