"""The intrinsic dimension, at several scales: that of the stored neighbours, and those of ever thinner samples."""

import numpy as np

from mfpipe.arrays import Array, Rows, stack
from mfpipe.errors import InputError
from mfpipe.execution import MIB, Cost, Facts, Job, Size, stage
from mfpipe.kernels.linalg.local_geometry import flatness, local_grams, variance_drops
from mfpipe.kernels.linalg.projection import variance_shares
from mfpipe.kernels.neighbors.brute_force import nearest_in
from mfpipe.kernels.neighbors.dimension import maximum_likelihood, steadiest, two_nn
from mfpipe.kernels.neighbors.hashing import first_copies
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.input.prepare import Preparation
from mfpipe.stages.neighbors.knn import neighbor_lists
from mfpipe.store import Checkpoint, Outputs, Step

SAMPLE_BYTES = 64 * MIB
THINNEST = 300  # The sample is halved again and again, down to this many rows.
QUERIES = 1000  # Rows whose neighbours are found at each scale.
K = 12  # Neighbours for the estimates from distances.
PATCH = 32  # Neighbours for the rank of a patch, by local PCA.


def _cost(size: Size) -> Cost:
    return Cost(task=5 * min(SAMPLE_BYTES, size.n * size.row_bytes) + 2 * size.block * size.row_bytes + 32 * MIB)


@stage(version=1, cost=_cost)
def dimension(job: Job, prepare: Checkpoint, partition: Checkpoint, neighbors: Checkpoint | None) -> Facts:
    """Reads the stored rows, and their neighbour lists if there are any. Writes only facts: the estimates at each
    scale, and the `suggested` dimension, which settles --n-components auto.
    """
    cells, scales, shares = Cells(partition), [], []
    if neighbors is not None and (neighbors["asked"] or 0) >= 2:
        near = job.map("near", cells.n_blocks, _stored_distances, cells, neighbors, keep=False)
        scales += _estimates(np.concatenate(near.collect("distances", cells.n_blocks)), cells.n_rows)
    elif cells.metric == "precomputed" and not prepare["sparse"] and cells.n_rows > 2:
        near = job.map("near", cells.n_blocks, _given_distances, cells, keep=False)
        scales += _estimates(np.concatenate(near.collect("distances", cells.n_blocks)), cells.n_rows)
    if cells.metric != "precomputed":
        count = int(min(cells.n_rows, 16_384, max(4 * THINNEST, SAMPLE_BYTES / 8 / prepare["row_width"])))
        sample = job.map("sample", cells.n_blocks, _sample, cells, count, keep=False)
        thinned = job.once("thinned", _thin_out, sample, cells.n_blocks, cells.metric, keep=False)
        shares = thinned.read(0, "shares")
        ranks = [rank for rank in thinned.read(0, "ranks") if rank]
        scales += [each for each in thinned.read(0, "scales") if not scales or each["n_rows"] < scales[0]["n_rows"]]
    else:
        ranks = []
    if not scales:
        raise InputError("There are too few distinct rows, or neighbours, to estimate a dimension.")
    chosen = scales[steadiest([each["mle"] for each in scales])]
    # Noise spread over many columns can inflate every scale, and yet leave the patches clearly flat.
    suggested = min(max(1, round(chosen["mle"])), prepare["n_columns"], *ranks)
    scales = [each | {"radius": float(Preparation(prepare).distances(each["radius"]))} for each in scales]
    found = {"mle": chosen["mle"], "two_nn": chosen["two_nn"], "suggested": suggested}
    return {"summary": found | {"scales": scales, "pca_shares": shares}, "auto": {"n_components": suggested}}


def _estimates(distances: Array, n_rows: int) -> list[dict[str, float]]:
    """For one scale, if it has any row without a copy."""
    distances = distances[distances[:, 0] > 0].astype(np.float64)
    if not len(distances):
        return []
    radius = float(np.median(distances[:, -1]))
    return [{"n_rows": n_rows, "radius": radius, "mle": maximum_likelihood(distances), "two_nn": two_nn(distances)}]


def _stored_distances(cells: Cells, neighbors: Checkpoint, block: int) -> Outputs:
    lists, k = neighbor_lists(neighbors, cells).block(block), max(2, min(K, neighbors["k"]))
    rows = np.flatnonzero(np.diff(lists.indptr) >= k)[:: cells.n_rows // 50_000 + 1]
    return {"distances": lists.data[lists.indptr[rows, None] + np.arange(k)]}


def _given_distances(cells: Cells, block: int) -> Outputs:
    """Sampled rows' K smallest distances, after the zero from each to itself."""
    return {"distances": np.sort(cells.blocks.read(block, "rows")[:: cells.n_rows // QUERIES + 1])[:, 1 : K + 1]}


def _sample(cells: Cells, count: int, block: int) -> Outputs:
    start, stop = cells.starts[block : block + 2]
    share = stop * count // cells.n_rows - start * count // cells.n_rows
    return {"rows": cells.points(block).rows[np.random.default_rng(block).choice(stop - start, share, replace=False)]}


def _thin_out(sample: Step, n_blocks: int, metric: str) -> Outputs:
    rows: Rows = stack(sample.collect("rows", n_blocks))
    rows = rows[np.random.default_rng(0).permutation(np.unique(first_copies(rows)))]
    n, scales, ranks = rows.shape[0], [], []
    halved = [n >> halvings for halvings in range(1, 16) if n >> halvings >= THINNEST]
    counts = [n, *halved] if n > 3 else []
    for count in counts:
        own = np.arange(min(count, QUERIES))
        positions, squares = nearest_in(rows[: len(own)], own, rows[:count], min(PATCH, count - 1), metric)
        scales += _estimates(np.sqrt(np.maximum(squares[:, :K], 0)), count)
        ranks.append(flatness(variance_drops(local_grams(rows, own[:100], rows, positions[:100])), PATCH)[0])
    return {"scales": scales, "ranks": ranks, "shares": variance_shares(rows[:4096], 20).tolist() if n > 1 else []}
