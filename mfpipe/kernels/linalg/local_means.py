"""An eigenvector method on local means of the rows, and placing the rows on those.

Means average the noise away, and their patches are wide beside what is left. They also give a tight clump of rows
no more say than one node, so that no axis is spent on cutting it off.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from mfpipe.arrays import Array, groups, tiles
from mfpipe.kernels.linalg.local_geometry import FLAT, centred, flatness, local_grams, variance_drops
from mfpipe.kernels.neighbors.brute_force import nearest_in
from mfpipe.kernels.neighbors.coarse_quantizer import kmeans, nearest_centres
from mfpipe.kernels.neighbors.distances import squared_distances

MOST_MEANS = 1500  # The solve is dense, and takes their cube.
FEWEST_MEANS = 24
ROWS_PER_MEAN = 4  # At least, in the sample. Each scale also has this many times fewer means than the one before.
GRAM_ENTRIES = 2**21  # In all patches together.

# Rows can be a noisy sheet only if a thin sample's patches lose this share of their variance at some direction.
PROMISING = 0.5
# Patches that are not flat leave their outermost rows free to fly off. A spring of this relative weight holds them.
SPRING = 0.3
WELL_SPREAD = 0.5  # See `worst_spread`.
PLACING_RIDGE = 1e-2  # As a share of the variance of a patch that is not flat.


@dataclass(frozen=True)
class Scale:
    """Local means, and a patch around each."""

    means: Array  # (m, w)
    members: Array  # (m, k + 1): each mean itself, and then its neighbours.
    grams: Array  # (m, k, k), of the steps to those neighbours.
    rank: int = 0  # The dimension of the patches, if they are flat.
    thickness: float = 1  # Their variance across, over that along.


# A method: the (m, k + 1, k + 1) matrices, one for each patch, whose sum has the wanted eigenvectors.
type Penalties = Callable[[Scale], Array]


@dataclass(frozen=True)
class Chart:
    """An affine map from each patch to the embedding. A row follows that of its nearest mean."""

    means: Array  # (m, w)
    members: Array  # (m, k + 1)
    slopes: Array  # (m, k + 1, d): coordinates for each product with a member's step from the patch's centre.
    offsets: Array  # (m, d): the coordinates of that centre.

    def __call__(self, rows: Array, homes: Array | None = None) -> Array:
        """`homes` are the rows' nearest means, if they are known."""
        placed = np.empty((len(rows), self.offsets.shape[1]))
        for home, at in groups(nearest_centres(rows, self.means) if homes is None else homes):
            patch = self.means[self.members[home]]
            centre = patch.mean(axis=0)
            placed[at] = (rows[at] - centre) @ ((patch - centre).T @ self.slopes[home]) + self.offsets[home]
        return placed


@dataclass(frozen=True)
class Solved:
    chart: Chart
    eigenvalues: Array  # (d,)
    residual: float  # The largest, over its eigenvalue.
    angle: float  # The largest residual, over the gap to the next eigenvalue.
    spread: float  # See `worst_spread`.


def middle_spreads(sample: Array, deviations: Array | float = 1) -> Array:
    """For each axis, the span of the middle half of the rows over their standard deviation. A bell curve has 1.35.

    The `deviations` must be those of all rows, since a sample may miss the few that hold an axis.
    """
    low, high = np.quantile(sample, [0.25, 0.75], axis=0)
    return np.asarray((high - low) / (deviations + 1e-300))


def bulk_shares(sample: Array) -> Array:
    """For each axis of mean 0 and variance 1, the variance that is not held by the outermost 1% of the rows."""
    return np.asarray(np.sort(sample**2, axis=0)[: len(sample) - len(sample) // 100].sum(axis=0) / len(sample))


def worst_spread(sample: Array) -> float:
    """How well the worst axis is used, by both measures. It is near 1 for a bell curve, and near 0 after a collapse."""
    return float(min(middle_spreads(sample).min(), bulk_shares(sample).min()))


def flattest_scale(sample: Array, k: int, d: int) -> Scale | None:
    """The scale at which a sample in random order is most clearly a sheet of at most d dimensions, if there is one.

    Noise thickens the patches of fine scales, and curvature those of coarse ones.
    """
    if not any(_thin_sample_drop(sample[:count], k, d) < PROMISING for count in (2000, 250)):
        return None
    best = None
    for count in _counts(len(sample), k):
        means = kmeans(sample, count, seed=0)[0]
        members = _patches_along_the_data(sample, means, k) if len(means) > k else None
        if members is None:
            continue
        grams = local_grams(means, np.arange(len(means)), means, members[:, 1:])
        scale = Scale(means, members, grams, *flatness(variance_drops(grams), d))
        if best and scale.thickness > best.thickness:
            break
        best = scale if scale.thickness < FLAT else best
    return best


def well_spread(sample: Array, k: int, d: int, penalties: Penalties) -> Solved:
    """The fit at the finest scale whose axes are all well spread, or else the one that comes closest."""
    tried = []
    for scale in _widening_scales(sample, k):
        for by_rows in (False, True):
            tried.append(solve_on(scale, sample, d, penalties, by_rows))
            if tried[-1].spread >= WELL_SPREAD:
                return tried[-1]
    return max(tried, key=lambda solved: solved.spread)


def solve_on(scale: Scale, sample: Array, d: int, penalties: Penalties, by_rows: bool = False) -> Solved:
    """On the sample, the axes are uncorrelated, with mean 0 and mean square 1.

    With `by_rows`, a mean weighs as much as the rows that it stands for, so that a thin tail cannot take an axis.
    """
    (m, size), local = scale.members.shape, penalties(scale)
    homes = nearest_centres(sample, scale.means)
    if not scale.rank:
        local = local + SPRING * np.einsum("mkk->", local) / (m * (size - 1)) * (np.eye(size) - 1 / size)
    places = np.repeat(scale.members, size, axis=1).ravel(), np.tile(scale.members, size).ravel()
    matrix = sp.coo_array((local.ravel(), places), shape=(m, m)).tocsr()
    # With the diagonal as their masses, means that lie in few patches are no cheaper to move than the others.
    masses = np.ones(m) if scale.rank else matrix.diagonal()
    weights = (masses * (1 + np.bincount(homes, minlength=m)) if by_rows else masses) ** -0.5
    matrix, null = sp.diags_array(weights) @ matrix @ sp.diags_array(weights), 1 / weights / np.linalg.norm(1 / weights)
    lifted, count = matrix.toarray(), min(d, m - 1)
    lifted += np.outer(abs(matrix).sum(axis=1).max() * null, null)  # The constant now has the largest eigenvalue.
    values, vectors = scipy.linalg.eigh(lifted.T, subset_by_index=(0, count), overwrite_a=True)
    values, following, vectors = np.abs(values[:count]), values[count], vectors[:, :count]
    residuals = np.linalg.norm(matrix @ vectors - vectors * values, axis=0)

    chart = _chart(scale, vectors * weights[:, None])
    placed = chart(sample, homes)
    centre = placed.mean(axis=0)
    whitening = np.linalg.pinv(np.linalg.qr((placed - centre) / np.sqrt(len(placed)), mode="r"))
    whitening = np.pad(whitening, ((0, 0), (0, d - count)))
    return Solved(
        Chart(chart.means, chart.members, chart.slopes @ whitening, (chart.offsets - centre) @ whitening),
        np.pad(values, (0, d - count)),
        residual=float(np.max(residuals / np.maximum(values, 1e-12))),
        angle=float(np.max(residuals / np.maximum(following - values, 1e-12))),
        spread=worst_spread(placed @ whitening[:, :count]),
    )


def star_penalties(weights: Array) -> Array:
    """The patches of a graph Laplacian, given the (m, k) weights of the edges from each mean to its neighbours."""
    k = weights.shape[1]
    steps = np.column_stack([np.ones(k), -np.eye(k)])
    return np.asarray((steps.T * weights[:, None]) @ steps)


def _counts(n_rows: int, k: int) -> Iterator[int]:
    count = min(MOST_MEANS, n_rows // ROWS_PER_MEAN, GRAM_ENTRIES // k**2)
    while count >= max(FEWEST_MEANS, 2 * k):
        yield count
        count //= ROWS_PER_MEAN


def _thin_sample_drop(rows: Array, k: int, d: int) -> float:
    if len(rows) <= k:
        return 1
    own = np.arange(min(len(rows), 100))
    neighbors = nearest_in(rows[own], own, rows, k)[0]
    return flatness(variance_drops(local_grams(rows, own, rows, neighbors)), d)[1]


def _patches_along_the_data(sample: Array, means: Array, k: int) -> Array | None:
    """Each mean's k nearest among those a few steps away, where the two means nearest to any row are a step apart
    (Martinetz and Schulten, 1994). So a wide patch does not reach across a fold. None if the means fall apart."""
    m, nearest = len(means), nearest_in(sample, np.full(len(sample), -1), means, 3)[0]
    steps = sp.eye_array(m, dtype=bool, format="csr")
    for other in (1, 2):  # With few rows to a mean, the third nearest is needed too.
        links = sp.csr_array((np.ones(len(sample), bool), (nearest[:, 0], nearest[:, other])), shape=(m, m))
        steps = steps + links + links.T
        if connected_components(steps)[0] == 1:
            break
    else:
        return None
    reach = steps @ steps @ steps
    while np.diff(reach.indptr).min() <= k:
        reach = reach @ steps
    members = np.empty((m, k + 1), np.int64)
    for tile in tiles(m, 256):
        squares = np.where(reach[tile].toarray(), squared_distances(means[tile], means), np.inf)
        squares[np.arange(len(squares)), np.arange(m)[tile]] = -1
        members[tile] = np.argsort(squares, axis=1, kind="stable")[:, : k + 1]
    return members if _is_connected(members) else None


def _widening_scales(sample: Array, k: int) -> Iterator[Scale]:
    """Ever fewer means, each with k neighbours and then twice as many. The last patches hold over half of all the
    means, so those are always connected."""
    for count in (*_counts(len(sample), 2 * k), 4 * k - 1):
        means = kmeans(sample, count, seed=0)[0] if count < len(sample) else sample.astype(np.float64)
        own = np.arange(len(means))
        for size in sorted({min(each, len(means) - 1) for each in (k, 2 * k)}):
            neighbors = nearest_in(means, own, means, size)[0]
            if _is_connected(members := np.column_stack([own, neighbors])):
                yield Scale(means, members, local_grams(means, own, means, neighbors))


def _is_connected(members: Array) -> bool:
    m, size = members.shape
    edges = sp.csr_array((np.ones(members.size), members.ravel(), np.arange(m + 1) * size), shape=(m, m))
    return bool(connected_components(edges, directed=False)[0] == 1)


def _chart(scale: Scale, coordinates: Array) -> Chart:
    """Each patch's least-squares map: along its flat directions only, or else along all with a ridge."""
    variances, directions = np.linalg.eigh(centred(np.pad(scale.grams, ((0, 0), (1, 0), (1, 0)))))
    if scale.rank:
        variances, directions = variances[:, -scale.rank :], directions[..., -scale.rank :]
    ridge = (1e-6 if scale.rank else PLACING_RIDGE) * variances.sum(axis=1, keepdims=True) + 1e-300
    around = coordinates[scale.members]
    offsets = around.mean(axis=1)
    slopes = directions @ (directions.mT @ (around - offsets[:, None]) / (variances + ridge)[..., None])
    return Chart(scale.means, scale.members, slopes, offsets)
