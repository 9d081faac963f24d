"""Clusters of the fitted rows, on UMAP's weights.

A small graph is clustered whole. In a large one the cells are clustered, and then each row may move to a cluster that
suits it better, in passes over the stored edges. Memory is then a few numbers for each row.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, Sparse, tiles
from mfpipe.errors import InputError
from mfpipe.execution import MIB, Cost, Facts, Job, Size, stage
from mfpipe.io.columns import quoted
from mfpipe.kernels.clusters.moves import move_rows
from mfpipe.solvers.graph.clustering import leiden, spectral, spread
from mfpipe.stages.graph.coarsening import MOST_EDGES, between_nodes, cells_as_nodes
from mfpipe.stages.graph.fitted_graph import Graph
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.layout.affinities import Affinities, by_stored_row
from mfpipe.stages.placement.assemble import RowsAside, place_aside, placing_bytes
from mfpipe.stages.placement.model import Model
from mfpipe.stages.placement.result import to_input_order
from mfpipe.stages.placement.transform import placing_cost
from mfpipe.store import Checkpoint, Outputs, Segments, Step

MOST_SPECTRAL_ROWS = 20_000  # With more, an eigensolve takes the cells, if there are enough of them.
NODES_PER_CLUSTER = 8  # The fewest cells that are enough, for each cluster that is asked for.
NODES_PER_RESOLUTION = 15  # Rows move between cells at a resolution that keeps any one from swallowing its neighbours.
MOST_PASSES, SETTLED = 10, 1e-3  # Rows stop moving once a pass moves no more than this share of them.
SPECK = 0.05  # A piece with under this share of an average cluster's rows is not one of --n-clusters.
LOCATING_ROWS = 50_000


def _cost(size: Size) -> Cost:
    entries = size.entries or 1.5 * size.k * size.n
    coarse = 70 * min(entries, MOST_EDGES) + 4 * MIB  # With the library's own copies.
    eigensolve = 200 * (size.options.get("n_clusters") or 0) * min(size.n, max(MOST_SPECTRAL_ROWS, size.n / 256))
    labels = 4 * size.n_rows if size.options.get("targets_hash") else 0
    one_block = 32 * entries * size.block / size.n
    return Cost(task=one_block, shared=coarse + eigensolve + labels + 32 * size.n + 60 * MIB, disk=4 * size.n)


@stage(version=1, cost=_cost)
def clusters(
    job: Job,
    given: dict[str, Any],
    partition: Checkpoint,
    graph: Checkpoint,
    affinities: Checkpoint,
    extend: Checkpoint,
    targets: Checkpoint | None,
    *,
    resolution: float | None,
    n_clusters: int | None,
    cluster_seed: int,
) -> Facts:
    """Reads the affinities, and any known labels as `targets`. Writes each stored row's `cluster`, largest first.

    A row that was set aside has -1. Spread labels have their `names` among the facts.
    """
    fitted = Graph(graph, Cells(partition))
    rows = _Rows(fitted, Affinities(affinities, fitted.cells.n_blocks), extend.step("rows"))
    way = partial(_by_modularity, resolution=resolution or 1.0, seed=cluster_seed)
    if n_clusters:
        way = partial(_by_eigenvectors, count=n_clusters, seed=cluster_seed)
    elif targets:
        way = partial(_by_labels, targets=targets)
    found = job.once("found", _find, rows, way, keep=False)
    job.map("rows", fitted.cells.n_blocks, _take_block, fitted, found)
    classes, n_located = found.read(0, "order").tolist(), found.read(0, "n_located")
    notes = []
    if n_located:
        notes.append(f"{n_located:,} rows are in separate pieces, and joined the cluster nearest in the embedding.")
    if not targets:
        return {"names": None, "classes": classes, "notes": notes}
    values, names = np.unique(targets.step("targets").read_once(0, "values")), given["supervise"].names
    if lost := sorted({*values[np.isfinite(values)].astype(int).tolist()} - {*classes}):
        notes.append(
            f"No fitted row has the label {quoted(names[each] for each in lost)}, so that stays on its own rows. Those "
            "were set aside, or are outside the --fit-rows sample."
        )
    return {"names": [names[each] for each in (*classes, *lost)], "classes": classes + lost, "notes": notes}


def _column_cost(size: Size) -> Cost:
    sampled = size.options["fit_rows"] and size.options["fit_rows"] < size.n_rows
    placing = placing_cost(size)
    task = placing.task if sampled else placing_bytes(size, size.block / 4)
    return dataclasses.replace(placing, task=task, disk=4 * size.n_rows, scratch=16 * size.n_rows)


@stage(version=1, cost=_column_cost)
def cluster_column(
    job: Job, given: dict[str, Any], model: Model, ingest: Checkpoint, clusters: Checkpoint, targets: Checkpoint | None
) -> Facts:
    """Reads the stored rows' clusters. Writes the `cluster` of every input row, in input order.

    Rows that were not fitted get theirs as new rows do. Those outside a --fit-rows sample come from the given `table`.
    """
    aside = place_aside(job, model, model["extend"].step("layout"))
    own = partial(_with_rows_aside, clusters.step("rows"), aside)
    finish = partial(_counted, clusters, targets, ingest["block_rows"])
    rows = to_input_order(job, given.get("table"), ingest, model, own, finish)
    return {"sizes": np.sum(rows.collect("sizes", ingest["n_blocks"]), axis=0).tolist()}


@dataclass(frozen=True)
class _Rows:
    """The fitted rows, numbered as `Affinities` does."""

    graph: Graph
    affinities: Affinities
    final: Step  # Their coordinates.

    def nodes(self, group: Array, are_cells: bool) -> tuple[Array, Array, Sparse]:
        """The node of each row, the `group` of each node, and the links between nodes."""
        weights = self.affinities.matrix
        if not are_cells:
            return np.arange(len(group)), group, weights.whole()
        node, groups = cells_as_nodes(self.graph, weights, group)
        # In many dimensions k-means cuts most edges, so the cells are first reshaped to follow the graph.
        self.settle(node, resolution=len(groups) / NODES_PER_RESOLUTION)
        return node, groups, between_nodes(weights, node, len(groups))

    @property
    def are_many(self) -> bool:
        return self.affinities.matrix.n_entries > MOST_EDGES

    def settle(self, cluster: Array, resolution: float, is_fixed: Array | None = None) -> None:
        """Let rows move between clusters."""
        weights, degree = self.affinities.matrix, self.affinities.whole("degree")
        volumes, is_fixed = _sums(cluster, degree), np.zeros(len(cluster), bool) if is_fixed is None else is_fixed
        state = is_fixed, cluster, volumes, resolution / degree.sum(dtype=np.float64)
        for _ in range(MOST_PASSES):
            blocks = zip(map(weights.read_once, range(weights.n_blocks)), weights.starts, strict=False)
            n_moved = sum(move_rows(each.indptr, each.indices, each.data, first, *state) for each, first in blocks)
            if n_moved <= SETTLED * len(cluster):
                break

    def locate(self, cluster: Array) -> int:
        """Give each piece with no cluster, and each such row of another, the nearest in the embedding. Counts them."""
        lost, placed = np.flatnonzero(cluster < 0), np.flatnonzero(cluster >= 0)
        if len(lost):
            from scipy.spatial import KDTree  # It would slow the start of every command.

            blocks = range(self.affinities.n_blocks)
            parts = (self.final.read_once(at, "coordinates")[self.graph.piece(at) >= 0, :3] for at in blocks)
            points = np.concatenate([part.astype(np.float32) for part in parts])
            placed = placed[:: len(placed) // LOCATING_ROWS + 1]
            tree, piece = KDTree(points[placed]), self.affinities.whole("piece")
            is_whole = _sums(piece, cluster >= 0) == 0
            centres = np.column_stack([_sums(piece, axis) for axis in points.T]) / _sizes(piece)[:, None]
            for rows in (lost[tile] for tile in tiles(len(lost), 2**16)):
                places = np.where(is_whole[piece[rows], None], centres[piece[rows]], points[rows])
                cluster[rows] = cluster[placed[tree.query(places)[1]]]
        return len(lost)


def _sums(group: Array, values: Array) -> Array:
    """Over each group from 0. `bincount` would copy both arrays whole, at 8 bytes a value."""
    sums = np.zeros(group.max() + 2)
    for tile in tiles(len(group), 2**18):
        sums += np.bincount(group[tile] + 1, values[tile], len(sums))
    return sums[1:]


def _sizes(group: Array) -> Array:
    return _sums(group, np.ones(len(group), bool))


def _by_modularity(rows: _Rows, resolution: float, seed: int) -> Array:
    node, _, links = rows.nodes(rows.affinities.whole("piece"), rows.are_many)
    cluster = leiden(links, resolution, seed)[node]
    if rows.are_many:
        rows.settle(cluster, resolution)
    return cluster


def _by_eigenvectors(rows: _Rows, count: int, seed: int) -> Array:
    sizes = _sizes(piece := rows.affinities.whole("piece"))
    has_cells = rows.graph.cells.first_cells[-1] >= NODES_PER_CLUSTER * count
    are_cells = rows.are_many or bool(len(piece) > MOST_SPECTRAL_ROWS and has_cells)
    node, pieces, links = rows.nodes(piece, are_cells)
    n_sizeable = max(1, np.count_nonzero(sizes >= SPECK * sizes.sum() / count))
    n_pieces = count if len(sizes) == count else min(count, n_sizeable)
    taken, found = np.flatnonzero(pieces < n_pieces), np.full(len(pieces), -1, np.int32)
    if count >= len(taken):
        raise InputError(f"--n-clusters {count} is too many for this graph. Pass fewer than {len(taken):,}.")
    found[taken] = spectral(links[taken][:, taken], pieces[taken], np.bincount(node)[taken], count, seed)
    cluster = found[node]
    if are_cells:
        rows.settle(cluster, resolution=0)
    return cluster


def _by_labels(rows: _Rows, targets: Checkpoint) -> Array:
    is_fitted = np.concatenate(rows.graph.blocks.collect("eligible", rows.affinities.n_blocks))
    values = by_stored_row(rows.graph, targets)[is_fitted]
    if not (is_known := np.isfinite(values)).any():
        raise InputError("No fitted row has a label to spread. Give --labels for some of the rows.")
    known = values[is_known].astype(np.int32)
    node, pieces, links = rows.nodes(rows.affinities.whole("piece"), rows.are_many)
    counts = sp.csr_array((np.ones(len(known)), (node[is_known], known)), shape=(len(pieces), known.max() + 1))
    cluster = spread(links, counts)[node]
    cluster[is_known] = known
    rows.settle(cluster, resolution=0, is_fixed=is_known)
    return cluster


def _find(rows: _Rows, way: Callable[[_Rows], Array]) -> Outputs:
    """`order` has the number that `way` gave to each cluster."""
    cluster = way(rows)
    n_located, sizes = rows.locate(cluster), _sizes(cluster)
    order = np.argsort(-sizes, kind="stable")
    ranked = Segments(np.argsort(order).astype(np.int32)[cluster], rows.affinities.matrix.starts)
    return {"cluster": ranked, "order": order[: np.count_nonzero(sizes)], "n_located": n_located}


def _take_block(graph: Graph, found: Step, block: int) -> Outputs:
    cluster = np.full(len(piece := graph.piece(block)), -1, np.int32)
    cluster[piece >= 0] = found.read(0, "cluster", block)
    return {"cluster": cluster}


def _with_rows_aside(fitted: Step, aside: RowsAside, block: int) -> dict[str, Array]:
    cluster = fitted.read_once(block, "cluster").copy()
    aside.fill_in(block, cluster=cluster)
    return {"cluster": cluster}


def _counted(
    clusters: Checkpoint, targets: Checkpoint | None, block_rows: int, outputs: Outputs, block: int
) -> Outputs:
    """A row whose label is known keeps it, whatever its copies or neighbours have."""
    cluster, classes = outputs["cluster"].rows, clusters["classes"]
    if targets:
        values = targets.step("targets").read(0, "values")[block * block_rows :][: len(cluster)]
        for number, label in enumerate(classes):
            cluster[(values == label) & (cluster >= 0)] = number
    return outputs | {"sizes": np.bincount(cluster[cluster >= 0], minlength=len(classes))}
