"""From distances to landmarks to coordinates: landmark MDS, and Nyström placement of every row."""

import dataclasses
import itertools
import sys
from collections.abc import Callable

import numpy as np

from mfpipe.arrays import Array, groups
from mfpipe.execution import Cost, Facts, Job, Size, Stage, stage
from mfpipe.kernels.linalg.mds import landmark_mds, triangulate
from mfpipe.kernels.linalg.moments import add_up, moments_by_piece
from mfpipe.solvers.graph.landmark_distances import Landmarks, n_searches
from mfpipe.stages.graph.fitted_graph import Graph, require_rows
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.placement.model import Model
from mfpipe.store import Checkpoint, Outputs, Step

# The landmarks' principal axes are not quite those of all rows. So place the rows along more axes than were asked
# for, and keep their own principal ones.
SPARE_AXES = 14
LOOSE_FIT = 0.85  # Axes that hold no more than this share of the variance get a note.


def _mds_cost(size: Size) -> Cost:
    """Bytes for each pair of landmarks."""
    n_landmarks = n_searches(size)
    return Cost(shared=(14 if n_landmarks > 1000 else 42) * n_landmarks**2)


def _nystrom_cost(size: Size) -> Cost:
    wide = 8 * (size.d + SPARE_AXES)  # A row's float64 coordinates, with the spare axes.
    distances = 4.3 * n_searches(size)  # A row's float32 distances to the landmarks, and a little more.
    return Cost(task=size.block * (distances + 4 * wide), disk=8 * size.d * size.n, scratch=wide * size.n)


def mds_stages(source: str, read: Callable[[Checkpoint, Cells], Landmarks]) -> list[Stage]:
    """The `mds` and `nystrom` stages, on the distances that `read` finds in the checkpoint of the stage `source`."""

    @stage(version=1, cost=_mds_cost)
    def mds(
        job: Job,
        prepare: Checkpoint,
        partition: Checkpoint,
        graph: Checkpoint,
        distances: Checkpoint,
        *,
        n_components: int,
    ) -> Facts:
        """Reads the distances between landmarks. Writes the `operators` that take a row's distances to coordinates."""
        require_rows(graph, n_components)
        paths = read(distances, Cells(partition))
        operators = job.once("operators", _scale_landmarks, paths, n_components + SPARE_AXES)
        left = operators.read(0, "kernel_norm") ** 2 - np.sum(operators.read(0, "eigenvalues")[0, :n_components] ** 2)
        error = float(np.sqrt(max(left, 0)) / paths.bounds[1]) * prepare["unit"] * prepare["unit"]
        return {"summary": {"n_landmarks": paths.n_searches, "reconstruction_error": min(error, sys.float_info.max)}}

    @stage(version=2, cost=_nystrom_cost)
    def nystrom(
        job: Job,
        prepare: Checkpoint,
        partition: Checkpoint,
        graph: Checkpoint,
        distances: Checkpoint,
        mds: Checkpoint,
        *,
        n_components: int,
    ) -> Facts:
        """Reads each row's distances to the landmarks. Writes its `coordinates`, and each piece's principal `axes`."""
        fitted = Graph(graph, Cells(partition))
        paths, n_blocks = read(distances, fitted.cells), fitted.cells.n_blocks
        wide = job.map("wide", n_blocks, _place_block, fitted, paths, mds.step("operators"), keep=False)
        axes = job.once("axes", _principal_axes, wide, n_blocks, n_components)
        job.map("rows", n_blocks, _rotate_block, fitted, wide, axes)
        shares = axes.read(0, "variances") / max(axes.read(0, "variances").sum(), 1e-300)
        facts = {"n_components": n_components, "unit": prepare["unit"], "has_units": True}
        return facts | {"summary": {"variance_shares": shares.tolist()}, "notes": _loose_fit(shares, n_components)}

    # The parameter `distances` stands for the stage `source`.
    return [
        dataclasses.replace(each, needs=tuple(source if name == "distances" else name for name in each.needs))
        for each in (mds, nystrom)
    ]


def _loose_fit(shares: Array, n_components: int) -> list[str]:
    kept = shares[:n_components].sum()
    return [f"These components hold at most {kept:.0%} of the variance in the distances."] if kept <= LOOSE_FIT else []


def place_by_landmarks(model: Model, paths: Landmarks, distances: Array, piece: Array) -> Array:
    """Coordinates from the (searches, rows) distances to the landmarks."""
    wide = _triangulate(paths, model["mds"].step("operators"), distances, piece)
    return _rotate(model["nystrom"].step("axes"), wide, piece)


def _scale_landmarks(paths: Landmarks, width: int) -> Outputs:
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


def _triangulate(paths: Landmarks, operators: Step, distances: Array, piece: Array) -> Array:
    operator, bounds = operators.read(0, "operator"), paths.bounds
    placed = operators.read(0, "shift")[np.maximum(piece, 0)]
    for number, members in groups(piece):
        if number >= 0:
            own = operator[bounds[number] : bounds[number + 1]]
            placed[members] += triangulate(distances[: len(own)], members, own)
    return placed


def _place_block(graph: Graph, paths: Landmarks, operators: Step, block: int) -> Outputs:
    distances = np.empty((paths.n_searches, len(graph.piece(block))), np.float32)
    for searches, batch in paths.to_block(block):
        distances[searches] = batch
    placed = _triangulate(paths, operators, distances, graph.piece(block))
    return {"placed": placed, "moments": moments_by_piece(placed, graph.piece(block))}


def _principal_axes(wide: Step, n_blocks: int, n_components: int) -> Outputs:
    pieces = add_up(wide.collect("moments", n_blocks), n_components + SPARE_AXES)
    variances, axes = np.linalg.eigh(np.array([piece.scatter / piece.count for piece in pieces]))
    return {
        "centres": np.array([piece.mean for piece in pieces]),
        "axes": axes[:, :, ::-1][:, :, :n_components],
        "variances": np.maximum(variances[0, ::-1], 0),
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
