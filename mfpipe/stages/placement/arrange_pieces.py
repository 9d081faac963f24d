"""Arrange the pieces as they lie in the data, each with its own shape.

A few rows of each piece, its anchors, are placed together by landmark MDS. That gives each piece a centre and a way to
face. Pieces that would overlap in the first two axes then move just far enough apart.
"""

from dataclasses import dataclass

import numpy as np

from mfpipe.arrays import Array, groups, run_of
from mfpipe.execution import Job
from mfpipe.kernels.layout.packing import pack, scale_by_stress
from mfpipe.kernels.linalg.mds import landmark_mds
from mfpipe.kernels.neighbors.brute_force import rank_correlation
from mfpipe.kernels.neighbors.distances import squared_distances
from mfpipe.stages.mds.landmarks import choose_landmarks
from mfpipe.stages.placement.model import Model
from mfpipe.store import Outputs, Step

ANCHORS = 4096  # In all, with at least 4 and at most 256 in a piece.
REFERENCE_ANCHORS = 384  # Those that serve as the landmarks of that MDS.
WIDTH = 96  # Axes of the anchors' own map.
MOST_SCALED = 1000  # Pieces. Beyond that, centres are only projected, since stress takes all pairs.
MARGIN = 0.05  # Around every piece, as a share of the usual piece's radius.
ROOMINESS = 4  # The width of an arrangement by rank, over the radius of the disc that its pieces would fill.
TO_SCALE = 0.95  # The rank correlation with the data's distances from which an arrangement to scale is kept.


@dataclass(frozen=True)
class Anchors:
    """`drawn` has the anchors' `ids` and `bounds`. Each block of `placed` has its anchors' `piece`, their `own`
    coordinates in it, and their places in the `common` map."""

    drawn: Step
    placed: Step
    n_blocks: int

    def collect(self, name: str) -> Array:
        return np.concatenate(self.placed.collect(name, self.n_blocks))


def find_bearings(job: Job, model: Model) -> Step:
    """A step with each piece's `centres` and `radii` in the data, its `starts` among the result's axes, and the `turns`
    that make it face as it does there."""
    graph, n_blocks = model.graph, model.cells.n_blocks
    drawn = choose_landmarks(job, graph, int(np.clip(ANCHORS // len(graph.sizes), 4, 256)), seed=0)
    reference = job.once("reference", _reference, model, drawn, keep=False)
    anchors = Anchors(
        drawn, job.map("anchors", n_blocks, _place_anchors, model, drawn, reference, keep=False), n_blocks
    )
    return job.once("bearings", _bearings, anchors, graph.sizes, keep=False)


def arrange(bearings: Step, half_sides: Array, sizes: Array, has_units: bool) -> Array:
    """(pieces, d) centres for boxes with these half sides.

    Axes with units keep the distances between pieces, if there is room to do so in the right order. Otherwise only that
    order is kept, so that one far piece cannot shrink the rest.
    """
    starts, centres = bearings.outputs(0, "starts", "centres")
    radii, shares = half_sides[:, :2].mean(axis=1), sizes / sizes.sum()
    # The few rows of a small piece lie far apart, and must still be nearer to each other than to any outside it.
    margins = MARGIN * (shares @ radii) + radii * np.minimum(3 / np.sqrt(sizes), 1)
    padded, radii = half_sides[:, :2] + margins[:, None], radii + margins
    n_large = 1 / np.sum(shares**2)  # The effective number of pieces: about how many hold most of the rows.
    width = ROOMINESS * (np.sqrt(n_large) - 1) * (shares @ radii)
    stretched = starts * (width / 2 + radii[0]) / (np.quantile(np.linalg.norm(starts, axis=1), 0.9) + 1e-300)
    if len(centres) > MOST_SCALED or not centres.any():
        return _packed(starts if has_units else stretched, padded)

    distances = np.sqrt(squared_distances(centres, centres))
    distances = np.minimum(distances, distances.T)
    ranks = np.searchsorted(np.sort(distances.ravel()), distances) / distances.size
    by_rank = _packed(scale_by_stress(np.add.outer(radii, radii) + width * ranks, stretched, np.sqrt(sizes)), padded)
    if not has_units:
        return by_rank
    to_scale = _packed(scale_by_stress(distances, starts, np.sqrt(sizes)), padded)
    kept = [rank_correlation(distances.ravel(), squared_distances(each, each).ravel()) for each in (to_scale, by_rank)]
    return to_scale if kept[0] >= min(TO_SCALE, kept[1]) else by_rank


def interlock(bearings: Step, sizes: Array) -> bool:
    """Whether the centre of one large piece lies within another in the data, as layers or halves of one shape do."""
    n_large = max(1, np.count_nonzero(sizes >= sizes.sum() / 20))
    centres, radii = (each[:n_large] for each in bearings.outputs(0, "centres", "radii"))
    return bool(np.triu(squared_distances(centres, centres) < np.maximum.outer(radii, radii) ** 2, 1).any())


def _packed(targets: Array, half_sides: Array) -> Array:
    return np.hstack([pack(targets[:, :2], half_sides), targets[:, 2:]])


def _reference(model: Model, drawn: Step) -> Outputs:
    """The landmarks of the anchors' map: the first of every piece, then the second, and so on."""
    ids, bounds = drawn.read(0, "ids"), drawn.read(0, "bounds")
    ranks = np.arange(len(ids)) - np.repeat(bounds[:-1], np.diff(bounds))
    ids = ids[np.argsort(ranks, kind="stable")[:REFERENCE_ANCHORS]]
    rows = model.cells.gather(ids)
    operator, shift, *_ = landmark_mds(model.cells.distances(rows, rows, ids), max(WIDTH, model["fit"]["n_components"]))
    if model.cells.metric == "precomputed" and model["prepare"]["sparse"]:  # It has no distances between pieces.
        operator, shift = 0 * operator, 0 * shift
    return {"ids": ids, "rows": rows, "operator": operator, "shift": shift}


def _place_anchors(model: Model, drawn: Step, reference: Step, block: int) -> Outputs:
    cells, ids = model.cells, drawn.read(0, "ids")
    at = ids[run_of(cells.starts, ids) == block] - cells.starts[block]
    distances = cells.distances(cells.blocks.read_once(block, "rows")[at], *reference.outputs(0, "rows", "ids"))
    return {
        "piece": model.graph.piece(block)[at],
        "own": model["fit"].step("rows").read(block, "coordinates")[at],
        "common": np.square(distances, dtype=np.float64) @ reference.read(0, "operator") + reference.read(0, "shift"),
    }


def _bearings(anchors: Anchors, sizes: Array) -> Outputs:
    own, common = anchors.collect("own"), anchors.collect("common")
    members, d = [at for _, at in groups(anchors.collect("piece"))], own.shape[1]
    centres = np.array([common[at].mean(axis=0) for at in members])
    radii = np.array([np.sqrt(common[at].var(axis=0).sum()) for at in members])
    turns = np.array([_turn_onto(own[at], common[at, :d]) for at in members])
    starts = centres[:, :d] - np.average(centres[:, :d], axis=0, weights=sizes)
    # A piece with most of the rows keeps its own axes. Otherwise each axis points to the longer tail of the centres.
    frame = turns[0].T if 2 * sizes[0] > sizes.sum() else np.diag(np.where(sizes @ starts**3 < 0, -1.0, 1.0))
    return {"centres": centres, "radii": radii, "starts": starts @ frame, "turns": turns @ frame}


def _turn_onto(points: Array, target: Array) -> Array:
    """Orthogonal Procrustes: the matrix that best turns the points onto the target. In a tie, it turns least."""
    overlap = (points - points.mean(axis=0)).T @ (target - target.mean(axis=0))
    left, _, right = np.linalg.svd(overlap + (1e-6 * np.abs(overlap).max() + 1e-300) * np.eye(len(overlap)))
    return np.asarray(left @ right)
