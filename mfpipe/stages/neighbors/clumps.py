"""Huge clumps of near-equal rows, in which the true neighbours would take quadratic time to find and mean nothing.

`SearchParams.tolerance` ends the search of a row in such a clump. The search is then tuned, and its recall measured, on
the other rows. Were a clump's rows counted as successes, they would hide the misses among those.
"""

import math

import numpy as np

from mfpipe.arrays import Array
from mfpipe.kernels.neighbors.dimension import maximum_likelihood
from mfpipe.kernels.neighbors.distances import pair_distances
from mfpipe.kernels.neighbors.top_k import Points
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.neighbors.ivf_search import Search, SearchParams

NEARNESS = 0.003  # Rows are near-equal if they are within this share of the usual distance to a neighbour.
SPACING_RANK = 64  # A neighbour far enough down the list to lie past a small clump.

# Clumps may hold most rows, so the usual distance is the one that this share of rows exceed. A smaller share would let
# a few wild rows make all the others look like a clump.
ORDINARY_SHARE = 0.02
MOST_QUERIES = 16_384

# A dense cluster of fewer dimensions has a shape, and the search finds its true neighbours in less than quadratic time.
NOISE_DIMENSION = 10
FEWEST_NEIGHBORS = 12  # From which to estimate that.


def clump_tolerance(farthest: Array) -> float:
    """From a sample's distances to their k-th true neighbours. It is 0 if none of them is that small."""
    tolerance = NEARNESS * float(np.quantile(farthest, 1 - ORDINARY_SHARE, method="lower"))
    return tolerance if farthest.min() <= tolerance else 0.0


def enlarged_sample(n_queries: int, farthest: Array, tolerance: float) -> int:
    """How many queries to draw, so that about `n_queries` of them lie outside the clumps."""
    return min(math.ceil(n_queries / np.mean(farthest > tolerance)), MOST_QUERIES)


def split_sample(cells: Cells, ids: Array, k: int, tolerance: float) -> tuple[Array, Array]:
    """Of some stored rows, the ids of those whose exact search runs to its end, and the others' neighbour distances."""
    lists = Search(cells, SearchParams(tolerance=tolerance))(*cells.queries(ids), max(k, FEWEST_NEIGHBORS))
    stopped = lists.have_stopped(slice(None))
    return ids[~stopped], lists.distances[stopped]


def is_noise(distances: Array) -> bool:
    """Whether rows with these (n, k) distances to their neighbours differ from them in many directions."""
    return len(distances) > 0 and maximum_likelihood(distances) > NOISE_DIMENSION


def clump_notes(tolerance: float) -> list[str]:
    note = (
        "Many rows lie in a clump of near-equal rows. Their neighbours are in the clump, but may not be the nearest, "
        "and the recall is that of the other rows. Pass --recall 1 for an exact search."
    )
    return [note] if tolerance else []


def row_spacings(points: Points, metric: str) -> list[float]:
    """For up to 16 rows, the distance to the 64th nearest of the rows stored beside them, which are near in space."""
    n, spacings = len(points.ids), []
    for row in np.linspace(0, n - 1, min(n, 16)).astype(int):
        nearby = np.arange(max(0, row - 256), min(n, row + 256))
        distances = np.sort(pair_distances(points.rows, points.rows, np.full(len(nearby), row), nearby, metric))
        spacings.append(float(distances[min(SPACING_RANK, len(nearby) // 4)]))
    return spacings
