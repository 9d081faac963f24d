"""Where the points of a layout start: `--init`."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from mfpipe.arrays import Array, Sparse, groups
from mfpipe.errors import InputError
from mfpipe.execution import Cost, Facts, Job, stage
from mfpipe.kernels.layout.spectral_init import rough_eigenmap
from mfpipe.solvers.blocked_matrix import square
from mfpipe.stages.graph.coarsening import MOST_EDGES, between_nodes, cells_as_nodes
from mfpipe.stages.graph.fitted_graph import Graph
from mfpipe.stages.input.pca import fit_principal_axes, projection
from mfpipe.stages.layout.affinities import Affinities
from mfpipe.store import Checkpoint, Outputs, Step

GOLDEN_ANGLE = 2.4  # In radians.
JITTER = 1e-2  # In standard deviations. It parts points that would start at one place.


@stage(version=1, cost=lambda size: Cost(shared=24 * size.d * size.n_rows, disk=4 * size.d * size.n_rows))
def initial(job: Job, given: dict[str, Any], *, init: str, start_hash: str, n_components: int) -> Facts:
    """Reads the coordinates that the user gave. Writes their leading axes as `points`, in input order.

    They are centred and of about unit size. A row that has none gets the centre.
    """
    points = given["init"][:, :n_components]
    known = np.isfinite(points).all(axis=1)
    if points.shape[1] < n_components:
        raise InputError(
            f"--init has {points.shape[1]} coordinates for each row, but --n-components is {n_components}."
        )
    if not known.any() or not (width := np.ptp(points[known], axis=0).max()):
        raise InputError("--init puts all rows at one point. Give other coordinates, or leave it out.")
    scaled = np.where(known[:, None], (points - points[known].mean(axis=0)) / width, 0)
    job.put("points", {"points": scaled.astype(np.float32)})
    return {"hash": start_hash}


def start_points(
    job: Job, graph: Graph, affinities: Affinities, init: Checkpoint | str, d: int, spread: float, seed: int
) -> Step:
    """A step with the fitted rows' (d, n) `points`, whose widest axis has the standard deviation `spread`."""
    cells = graph.cells
    if isinstance(init, Checkpoint):
        blocks = partial(_given, graph, init.step("points"))
    elif init == "pca":
        width = cells.sketch(int(np.diff(cells.starts).argmax())).shape[1]
        blocks = partial(_principal, graph, fit_principal_axes(job, cells.sketch, cells.n_blocks, width, min(d, width)))
        del job.steps["principal"]  # Only the start needs it.
    elif init == "spectral":
        blocks = partial(_spectral, graph, affinities, d)
    else:
        blocks = partial(_origin, affinities)
    return job.once("start", _jittered, blocks, affinities, d, spread, seed, keep=False)


def _jittered(blocks: partial[Iterator[Array]], affinities: Affinities, d: int, spread: float, seed: int) -> Outputs:
    """`blocks` gives each block's (rows, up to d) coordinates."""
    starts, rng = affinities.matrix.starts, np.random.default_rng(seed)
    points = np.zeros((d, starts[-1]), np.float32)
    for block, coordinates in enumerate(blocks()):
        points[: coordinates.shape[1], starts[block] : starts[block + 1]] = coordinates.T
    jitter = JITTER * (max(axis.std() for axis in points) or 1)
    for axis in points:
        axis += np.float32(jitter) * rng.standard_normal(len(axis), np.float32)
        axis -= axis.mean()
    points *= np.float32(spread / max(axis.std() for axis in points))
    return {"points": points}


def _origin(affinities: Affinities) -> Iterator[Array]:
    """No coordinates at all, so that only the jitter is left."""
    return (np.empty((count, 0)) for count in np.diff(affinities.matrix.starts))


def _given(graph: Graph, stored: Step) -> Iterator[Array]:
    points = stored.read_once(0, "points")
    for block in range(graph.cells.n_blocks):
        yield points[graph.cells.first_members(block)[graph.piece(block) >= 0]]


def _principal(graph: Graph, axes: Step) -> Iterator[Array]:
    spread = np.sqrt(axes.read(0, "total")) or 1
    for block in range(graph.cells.n_blocks):
        yield projection(axes)(graph.cells.sketch(block))[graph.piece(block) >= 0] / spread


def _spectral(graph: Graph, affinities: Affinities, d: int) -> Iterator[Array]:
    """A rough Laplacian eigenmap of the rows, or of their cells."""
    weights = affinities.matrix
    if weights.n_entries <= MOST_EDGES:
        node, piece, links = np.arange(weights.n_rows), affinities.whole("piece"), weights.whole()
    else:
        node, piece = cells_as_nodes(graph, weights, affinities.whole("piece"))
        links = between_nodes(weights, node, len(piece))
    points = _eigenmaps(links, piece, graph.sizes, d)
    return (points[node[start:stop]] for start, stop in itertools.pairwise(weights.starts))


def _eigenmaps(weights: Sparse, piece: Array, sizes: Array, d: int) -> Array:
    """The largest piece starts in the middle, and the others on a spiral around it, each with room for its rows."""
    shares, numbers = sizes / sizes[0], np.arange(len(sizes))
    # Each step of the golden angle leads to the widest gap that is left.
    radii, angles = np.where(numbers > 0, 4 * np.sqrt(np.cumsum(shares)), 0), GOLDEN_ANGLE * numbers
    centres = np.column_stack([radii * np.cos(angles), radii * np.sin(angles)])[:, :d]
    points = np.empty((len(piece), d))
    for number, members in groups(piece):
        own = rough_eigenmap(weights if len(members) == len(piece) else square(weights[members], members), d)
        own = np.clip((own - own.mean(axis=0)) / (own.std(axis=0) + 1e-30), -4, 4)
        points[members] = own * np.sqrt(shares[number])
        points[members, :2] += centres[number]
    return points
