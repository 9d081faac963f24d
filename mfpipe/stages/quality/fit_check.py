"""A quick look at every fit, on a sample of its largest piece, so that a wrong picture does not pass in silence.

The sample gets a neighbour graph and an Isomap of its own. If that shows a flat sheet, the fit should show the same.
"""

import math

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components, dijkstra

from mfpipe.arrays import Array, Rows, buffers, stack
from mfpipe.datasets import r_squared
from mfpipe.execution import MIB, Job
from mfpipe.kernels.linalg.local_means import middle_spreads
from mfpipe.kernels.linalg.mds import landmark_mds, residual_variances, triangulate
from mfpipe.kernels.linalg.moments import add_up, moments_by_piece
from mfpipe.kernels.neighbors.brute_force import nearest_in
from mfpipe.kernels.neighbors.dimension import maximum_likelihood
from mfpipe.kernels.neighbors.distances import pair_distances
from mfpipe.stages.placement.model import Model
from mfpipe.store import Outputs, Step

SAMPLE, FEWEST_SAMPLED, SAMPLE_BYTES = 2000, 200, 4 * MIB
MOST_BLOCKS = 8  # If rows are stored in input order, only this many blocks are sampled.
K, N_SOURCES = 8, 32  # The neighbours and the landmarks of the sample's own Isomap.

# An axis has collapsed if its interquartile range is at most this many standard deviations. A Gaussian's is 1.35.
COLLAPSED = 0.15
FLAT = 0.03  # The most residual variance that the sample's own Isomap may leave.
FAITHFUL = 0.87  # The least R² between the fit and that Isomap.
SPARE_DIMENSIONS = 1.3  # Data of more dimensions than that, beyond the axes, cannot be expected to fit.


def check_fit(job: Job, model: Model) -> Step:
    """A step with the `findings` by kind and, if the method has a graph, the `usual_distance` between two rows."""
    n_blocks, has_graph = model.cells.n_blocks, model["graph"]["effort"] is not None
    blocks = range(0, n_blocks, 1 if has_graph else math.ceil(n_blocks / MOST_BLOCKS))
    sample = job.map("checked-rows", len(blocks), _sample, model, blocks, keep=False)
    return job.once("checks", _judge, model, sample, len(blocks), has_graph, keep=False)


def _sample(model: Model, blocks: range, at: int) -> Outputs:
    block, graph = blocks[at], model.graph
    drawn, tickets = graph.draw(SAMPLE * blocks.step, block)
    largest, points = graph.piece(block)[drawn] == 0, model.cells.sketch(block)
    drawn, tickets = drawn[largest], tickets[largest]
    # Wide rows make for a smaller sample: those with the lowest tickets.
    row_bytes = sum(each.nbytes for each in buffers(points)) / max(points.shape[0], 1)
    kept = tickets * graph.sizes[0] * row_bytes < max(SAMPLE_BYTES, 16 * row_bytes) * blocks.step
    coordinates = model["fit"].step("rows").read(block, "coordinates")
    moments = moments_by_piece(coordinates, np.where(graph.piece(block) == 0, 0, -1), diagonal=True)
    return {
        "moments": moments,
        "coordinates": coordinates[drawn],
        "kept": kept,
        "tickets": tickets[kept],
        "points": points[drawn[kept]],
    }


def _judge(model: Model, sample: Step, n_parts: int, has_graph: bool) -> Outputs:
    coordinates, kept, tickets, points = (
        stack(sample.collect(name, n_parts)) for name in ("coordinates", "kept", "tickets", "points")
    )
    order, metric = np.argsort(tickets), model.cells.metric
    points, findings = points[order], {}
    (moments,) = add_up(sample.collect("moments", n_parts), coordinates.shape[1], diagonal=True)
    spreads = middle_spreads(coordinates, np.sqrt(moments.scatter / moments.count))
    if len(collapsed := np.flatnonzero(spreads <= COLLAPSED)):
        findings["collapsed_axis"] = (
            f"Axis {collapsed[0] + 1} has collapsed: most rows lie at nearly one point along it. "
            "Try more --n-neighbors, fewer --n-components, or --method isomap."
        )
    elif metric != "precomputed" and len(order) >= FEWEST_SAMPLED:
        findings = _compare_with_sheet(points, coordinates[kept][order])
    return {"findings": findings, "usual_distance": _usual_distance(points, metric) if has_graph else None}


def _usual_distance(points: Rows, metric: str) -> float | None:
    """Between two rows of a sample in random order. A sparse precomputed matrix does not tell."""
    if metric == "precomputed":
        return float(np.median(points)) if isinstance(points, np.ndarray) and len(points) else None
    firsts = np.arange(points.shape[0] - 1)
    if not len(firsts):
        return None
    return float(np.median(pair_distances(points, points, firsts, firsts + 1, metric)))


def _compare_with_sheet(points: Rows, coordinates: Array) -> dict[str, str]:
    n, d = coordinates.shape
    neighbors, squares = nearest_in(points, np.arange(n), points, K)
    lengths = np.sqrt(np.maximum(squares, 1e-300))
    inside, geodesics = _geodesics(neighbors, lengths)
    if 2 * len(inside) < n:  # A sample this small does not hold together, so it says nothing of the whole.
        return {}
    operator, shift, eigenvalues, _ = landmark_mds(geodesics[:, :N_SOURCES], d)
    sheet = triangulate(geodesics, np.arange(len(inside)), operator) + shift
    if residual_variances(geodesics, sheet)[-1] <= FLAT:
        # An axis with under a hundredth of the first one's variance may be only the unevenness of the paths.
        kept = r_squared(coordinates[inside], sheet[:, eigenvalues > 0.01 * eigenvalues[0]])
        text = (
            f"The data is a sheet that fits in {d} dimension{'s' if d > 1 else ''}, but this embedding folds, tears or "
            f"repeats it: it keeps {max(kept, 0):.0%} of the variance along one of its directions. "
            "Try --method isomap or ltsa, or fewer --n-neighbors."
        )
        return {"distorted": text} if kept < FAITHFUL else {}
    text = (
        f"The data has few dimensions, yet does not lie flat in {d}: it may be closed or thick, or noise may join its "
        "folds. Try more --n-components, or ask `mfpipe evaluate` why."
    )
    return {"loose_fit": text} if maximum_likelihood(lengths) < d + SPARE_DIMENSIONS else {}


def _geodesics(neighbors: Array, lengths: Array) -> tuple[Array, Array]:
    """The rows of the largest component, and the distances to them from the first few.

    An edge that is long beside the lists at its far end is left out, since where rows are few it may cross a fold.
    """
    n, usual = len(neighbors), lengths <= 1.5 * lengths[neighbors, -1]
    edges = sp.csr_array((lengths[usual], (np.nonzero(usual)[0], neighbors[usual])), shape=(n, n))
    labels = connected_components(edges, directed=False)[1]
    inside = np.flatnonzero(labels == np.bincount(labels).argmax())
    return inside, dijkstra(edges, directed=False, indices=inside[:N_SOURCES])[:, inside]
