"""How well neighbourhoods are kept, by the embedding and by PCA: sampled rows are ranked against all rows."""

from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from mfpipe.arrays import Array, Rows, stack, tiles
from mfpipe.errors import InputError
from mfpipe.execution import MIB, Cost, Facts, Job, Size, stage
from mfpipe.kernels.linalg.mds import landmark_mds, triangulate
from mfpipe.kernels.neighbors.brute_force import BALL_ROWS, count_nearer, nearest_in, rank_correlation, ranks_from
from mfpipe.kernels.neighbors.distances import pair_distances
from mfpipe.kernels.neighbors.hashing import scramble
from mfpipe.stages.input.partition import SMALL, Cells
from mfpipe.stages.input.pca import fit_principal_axes, principal_cost, projection
from mfpipe.stages.neighbors.precomputed import whole_rows
from mfpipe.store import Checkpoint, Outputs, Segments, Step

MAPS = ("embedding", "pca")
SPACES = ("input", *MAPS)
SHEPARD_PAIRS = 20_000  # Random pairs of queries, for the Shepard diagram and its rank correlation.
MOST_DISTANCES = 2**22  # That are held from a precomputed matrix.


@dataclass(frozen=True)
class Spaces:
    """The stored rows that have coordinates, as points of the input, of the embedding and of PCA."""

    cells: Cells
    finished: Step
    baseline: Step
    unit: float

    def ids(self, block: int) -> Array:
        return self.cells.starts[block] + np.flatnonzero(self.finished.read(block, "piece") >= 0)

    def points(self, space: str, ids: Array) -> Rows:
        """Precomputed rows have no place of their own. Their ids stand in, by which queries look them up."""
        if space == "input":
            return ids if self.cells.metric == "precomputed" else self.cells.gather(ids)
        if space == "pca":
            return self.baseline.gather("coordinates", self.cells.starts, ids)
        return self.finished.gather("coordinates", self.cells.starts, ids) / self.unit

    def metric(self, space: str) -> str:
        return self.cells.metric if space == "input" else "euclidean"

    def lengths(self, space: str, queries: Rows, i: Array, points: Rows, j: Array) -> Array:
        """From `queries[i]` to `points[j]`, pair by pair."""
        if self.metric(space) == "precomputed":
            return queries[i, points[j]].astype(np.float64)
        return pair_distances(queries, points, i, j, self.metric(space))


def _n_whole_rows(n: int, most: int) -> int:
    """How many rows of a precomputed matrix to hold with all their distances."""
    return min(n, most, max(32, MOST_DISTANCES // n))


def _precomputed_cost(size: Size) -> Cost:
    """Whole rows, a few times over, and for a sparse matrix the graph in both directions."""
    graph = 6 * size.n * size.row_bytes if size.row_bytes < 4 * size.n else 0
    return Cost(task=20 * _n_whole_rows(size.n, SMALL) * size.n + graph + 3 * size.block * size.row_bytes + 32 * MIB)


def _baseline_cost(size: Size) -> Cost:
    if size.options["metric"] == "precomputed":
        return _precomputed_cost(size)
    return principal_cost(size.block * size.row_bytes, size.options["pca"] or size.n_columns, size.d)


@stage(version=1, cost=_baseline_cost)
def baseline(job: Job, prepare: Checkpoint, partition: Checkpoint, *, n_components: int) -> Facts:
    """Reads the stored rows. Writes their `coordinates` by PCA, or by classical MDS if they are distances."""
    cells = Cells(partition)
    if cells.metric == "precomputed":
        scaled = job.once("scaled", _classical_mds, cells, n_components, keep=False)
        job.map("rows", cells.n_blocks, _take_block, scaled)
        return {"share": scaled.read(0, "share")}
    read = partial(cells.blocks.read, name="rows")
    axes = fit_principal_axes(job, read, cells.n_blocks, prepare["n_columns"], min(n_components, prepare["n_columns"]))
    job.map("rows", cells.n_blocks, _project, cells, axes)
    return {"share": float(axes.read(0, "variances").sum() / axes.read(0, "total"))}


def _scores_cost(size: Size) -> Cost:
    if size.options["metric"] == "precomputed":
        return _precomputed_cost(size)
    n_queries = size.n if size.n <= SMALL else 2000
    return Cost(
        task=3 * size.block * size.row_bytes
        + n_queries * (5 * size.row_bytes + 600 * size.options["judged_neighbors"])
        + 32 * MIB,
        cache=size.n * size.row_bytes,
    )


@stage(version=1, cost=_scores_cost)
def scores(
    job: Job,
    prepare: Checkpoint,
    partition: Checkpoint,
    fit: Checkpoint,
    extend: Checkpoint,
    baseline: Checkpoint,
    *,
    judged_neighbors: int,
) -> Facts:
    """Reads the stored rows, and their coordinates by the method and by PCA. Writes the sampled `queries`, their
    `nearest` rows in each space, and the `scores`.

    Those are trustworthiness and continuity (Venna and Kaski, 2001). They are exact when every row is a query.
    """
    cells = Cells(partition)
    spaces, n_blocks = Spaces(cells, extend.step("rows"), baseline.step("rows"), fit["unit"]), cells.n_blocks
    count = _n_queries(cells, prepare["row_width"])
    drawn = job.map("drawn", n_blocks, _draw, spaces, count, judged_neighbors, keep=False)
    n = sum(drawn.collect("n", n_blocks))
    k = min(judged_neighbors, (n - 1) // 2)
    if k < 1:
        raise InputError(f"{n} distinct rows are too few to score.")
    queries = job.once("queries", _join, cells, drawn)
    found = job.map("found", n_blocks, _search, spaces, queries, k, keep=False)
    nearest = job.once("nearest", _merge, spaces, queries, found, k)
    counts = job.map("counts", n_blocks, _count, spaces, queries, nearest, keep=False)
    return dict(job.once("scores", _score, spaces, queries, nearest, counts, n, k).read(0, "figures"))


def _n_queries(cells: Cells, row_width: float) -> int:
    n = cells.n_rows
    if cells.metric == "precomputed":
        return _n_whole_rows(n, SMALL)
    affordable = 6e10 / n / (row_width + 32)  # Each query meets all n rows, so this caps the arithmetic.
    return n if n <= SMALL else int(np.clip(affordable, 500, 2000))


def _classical_mds(cells: Cells, n_components: int) -> Outputs:
    ids = np.sort(np.random.default_rng(0).choice(cells.n_rows, _n_whole_rows(cells.n_rows, 512), replace=False))
    distances = whole_rows(cells, ids)
    operator, shift, eigenvalues, _ = landmark_mds(distances[:, ids], n_components)
    total = np.square(distances[:, ids], dtype=np.float64).sum() / (2 * len(ids))
    coordinates = triangulate(distances, np.arange(cells.n_rows), operator) + shift
    return {"coordinates": Segments(coordinates, cells.starts), "share": min(1.0, eigenvalues.sum() / (total + 1e-300))}


def _take_block(scaled: Step, block: int) -> Outputs:
    return {"coordinates": scaled.read(0, "coordinates", block)}


def _project(cells: Cells, axes: Step, block: int) -> Outputs:
    return {"coordinates": projection(axes)(cells.points(block).rows.astype(np.float64))}


def _draw(spaces: Spaces, count: int, k: int, block: int) -> Outputs:
    cells, ids = spaces.cells, spaces.ids(block)
    numbers = cells.first_members(block)[ids - cells.starts[block]]
    drawn = scramble(numbers, 2**31) / 2**64 <= count / cells.n_rows
    about: Outputs = {"n": len(ids), "ids": ids[drawn], "numbers": numbers[drawn]}
    for space in SPACES:
        points = spaces.points(space, ids)
        about |= {space: points[drawn], f"{space}-reach": _reach(points, drawn, k, spaces.metric(space))}
    return about


def _reach(points: Rows, drawn: Array, k: int, metric: str) -> Array:
    """A bound on each query's squared distance to its k-th neighbour, from the rows stored beside it."""
    reach = np.full(len(drawn), np.inf)
    for tile in tiles(0 if metric == "precomputed" else len(drawn), BALL_ROWS):
        if len(own := np.flatnonzero(drawn[tile])):
            reach[tile][own] = nearest_in(points[tile][own], own, points[tile], k, metric)[1][:, -1]
    return reach[drawn]


def _join(cells: Cells, drawn: Step) -> Outputs:
    queries = {name: stack(drawn.collect(name, cells.n_blocks)) for name in drawn.receipt(0)["arrays"]}
    return queries | ({"input": whole_rows(cells, queries["ids"])} if cells.metric == "precomputed" else {})


def _positions(ids: Array, queries: Step) -> Array:
    """Where each query stands among a block's ids, or -1."""
    wanted = queries.read(0, "ids")
    return np.where(np.isin(wanted, ids), np.searchsorted(ids, wanted), -1)


def _search(spaces: Spaces, queries: Step, k: int, block: int) -> Outputs:
    ids = spaces.ids(block)
    own = _positions(ids, queries)
    found: Outputs = {}
    for space in SPACES:
        points, reach = spaces.points(space, ids), queries.read(0, f"{space}-reach")
        at, squares = nearest_in(queries.read(0, space), own, points, k, spaces.metric(space), reach)
        found |= {f"{space}-ids": np.append(ids, -1)[at], f"{space}-squares": squares}
    return found


def _merge(spaces: Spaces, queries: Step, found: Step, k: int) -> Outputs:
    """Each query's nearest in each space, and how far those lie in the spaces where they will be ranked."""
    cells, nearest = spaces.cells, {}
    for space in SPACES:
        ids, squares = (np.hstack(found.collect(f"{space}-{name}", cells.n_blocks)) for name in ("ids", "squares"))
        nearest[space] = np.take_along_axis(ids, np.argsort(squares, axis=1, kind="stable")[:, :k], axis=1)
    outputs = {f"{space}-ids": ids for space, ids in nearest.items()}
    for space in SPACES:
        others = np.hstack([nearest[each] for each in MAPS]) if space == "input" else nearest["input"]
        needed, position = np.unique(others.ravel(), return_inverse=True)
        own = np.repeat(np.arange(len(others)), others.shape[1])
        lengths = spaces.lengths(space, queries.read(0, space), own, spaces.points(space, needed), position)
        outputs[f"{space}-squares"] = lengths.reshape(others.shape) ** 2
    return outputs


def _count(spaces: Spaces, queries: Step, nearest: Step, block: int) -> Outputs:
    ids = spaces.ids(block)
    own, limits = _positions(ids, queries), {space: nearest.read(0, f"{space}-squares") for space in SPACES}
    return {
        space: count_nearer(queries.read(0, space), own, spaces.points(space, ids), limits[space], spaces.metric(space))
        for space in SPACES
    }


def _score(spaces: Spaces, queries: Step, nearest: Step, counts: Step, n: int, k: int) -> Outputs:
    def kept(space: str) -> Array:
        """(queries, neighbours): 1 for a neighbour that is one in this space too, and less the lower it ranks."""
        total = reduce(np.add, (counts.read_once(block, space) for block in range(spaces.cells.n_blocks)))
        return 1 - 2 * np.maximum(ranks_from(total, k) - k, 0) / (2 * n - 3 * k - 1)

    m, in_input, figures, outputs = len(queries.read(0, "ids")), kept("input"), {}, {}
    i, j = np.random.default_rng(0).integers(m, size=(2, SHEPARD_PAIRS))
    lengths = {}
    for space in SPACES:
        points = queries.read(0, "ids" if spaces.metric(space) == "precomputed" else space)
        lengths[space] = spaces.lengths(space, queries.read(0, space), i[i != j], points, j[i != j])
    for space, trusted in zip(MAPS, np.hsplit(in_input, 2), strict=True):
        each = {"trustworthiness": trusted, "continuity": kept(space), "neighbor_preservation": trusted == 1}
        figures[space] = {"shepard_correlation": rank_correlation(lengths["input"], lengths[space])}
        for name, values in each.items():
            error = values.mean(axis=1).std() * np.sqrt((1 - m / n) / max(m - 1, 1))
            figures[space] |= {name: float(values.mean()), f"{name}_error": float(error)}
        outputs[f"{space}-error"] = 1 - (trusted == 1).mean(axis=1)
    about = {"n_neighbors": k, "n_scored": n, "n_queries": m, "exact": m == n}
    return outputs | {"shepard": np.column_stack([lengths["input"], lengths["embedding"]]), "figures": figures | about}
