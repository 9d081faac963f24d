"""From neighbour lists to the graph that methods are fitted on: its pieces, without the rows that would spoil it.

Near-duplicates, strays and small islands are set aside here. The `extend` stage places them afterwards, as it would
new rows, so they get coordinates and have no say in anyone else's.
"""

from dataclasses import dataclass

import numpy as np

from mfpipe.arrays import (
    Array,
    Rows,
    Sparse,
    as_entries,
    dense,
    entry_rows,
    from_counts,
    groups,
    keep_entries,
    nearest_entries,
    stack,
    tiles,
)
from mfpipe.errors import InputError
from mfpipe.execution import Cost, Facts, Job, Size, stage
from mfpipe.kernels.distances import all_distances
from mfpipe.kernels.nearest import Points
from mfpipe.solvers.blocked import BlockedMatrix
from mfpipe.solvers.components import Components, find_components
from mfpipe.stages.bridges import bridged
from mfpipe.stages.edges import both_ways
from mfpipe.stages.neighbors import neighbor_lists
from mfpipe.stages.partition import Cells
from mfpipe.stages.search import Effort, Search, search_bytes
from mfpipe.stages.twins import without_twins
from mfpipe.store import Checkpoint, Outputs, Step

# In place of a piece's number:
ASIDE = -1
DROPPED = -2

STRAY_RATIO = 2.5
LARGE_PIECE = 200  # Rows. Beside a smaller largest piece, fewer will do.


@dataclass(frozen=True)
class Graph:
    """Each block has its rows' `piece`, whether they are `eligible` (in a piece), their `lists` within it, and
    their `scale`, the mean distance to their neighbours."""

    checkpoint: Checkpoint
    cells: Cells

    @property
    def blocks(self) -> Step:
        return self.checkpoint.step("rows")

    @property
    def lists(self) -> BlockedMatrix:
        return BlockedMatrix(self.blocks, "lists", self.cells.starts)

    def nearest(self, points: Points, homes: Array, among: Step | None = None) -> Sparse:
        """The nearest fitted rows to others, given in order of cell. The search is as wide as the fit's."""
        cells, k = self.cells, self.checkpoint["k"]
        if self.checkpoint["effort"] is None:  # The method has no graph, only some rows for reference.
            reference = self.checkpoint.step("reference")
            return nearest_among(cells, reference.read(0, "rows"), reference.read(0, "ids"), points.rows, k)
        if cells.metric == "precomputed":
            entries = as_entries(points.rows)
            return nearest_entries(
                keep_entries(entries, self.blocks.gather("eligible", cells.starts, entries.indices)), k
            )
        search = Search(cells, Effort(**self.checkpoint["effort"]), among or self.blocks)
        return search(points, homes, k).as_graph(cells.n_rows)

    def piece(self, block: int) -> Array:
        return self.blocks.read(block, "piece")


def nearest_among(cells: Cells, few: Rows, ids: Array, queries: Rows, k: int) -> Sparse:
    """The k nearest among a `few` stored rows with these `ids`, by brute force."""
    k, found = min(k, len(ids)), []
    for tile in tiles(max(queries.shape[0], 1), 2048):
        some = queries[tile]
        distances = (
            dense(some[:, ids])
            if cells.metric == "precomputed"
            else all_distances(few, some, cells.metric == "manhattan").T
        )
        order = np.argsort(distances, axis=1, kind="stable")[:, :k]
        nearest = np.take_along_axis(distances, order, axis=1).astype(np.float32)
        found.append(from_counts(nearest.ravel(), ids[order].ravel(), np.full(len(order), k), cells.n_rows))
    return stack(found)


def require_rows(graph: Checkpoint, n_components: int) -> None:
    if n_components >= graph["smallest_piece"]:
        raise InputError(
            f"--n-components {n_components} needs more rows than the {graph['smallest_piece']} of the smallest piece. "
            "Ask for fewer components, or more --n-neighbors."
        )


def _graph_cost(size: Size) -> Cost:
    lists = size.n * (8 * size.k + 12)
    return Cost(
        task=max(80 * size.k * size.block, search_bytes(size, size.block)), cache=lists, disk=lists, scratch=1.3 * lists
    )


@stage(version=1, cost=_graph_cost)
def graph(job: Job, partition: Checkpoint, neighbors: Checkpoint, *, disconnected: str) -> Facts:
    cells, k, asked = Cells(partition), neighbors["k"], neighbors["asked"]
    _require_distinct(cells, asked or 1)
    lists, marks = neighbor_lists(neighbors, cells), None
    if neighbors["spacing"]:
        lists, marks = without_twins(job, lists, Search(cells, Effort(**neighbors["effort"])), k, neighbors["spacing"])

    scales = job.map("scales", cells.n_blocks, _scales, lists, keep=False)
    strays = job.map(
        "strays", cells.n_blocks, _strays, lists, scales, marks, STRAY_RATIO if asked else np.inf, keep=False
    )
    edges = BlockedMatrix(job.map("edges", cells.n_blocks, _edges, lists, strays, keep=False), "lists", cells.starts)
    components = find_components(job, "components", edges, "weak")

    if neighbors["spacing"] and np.count_nonzero(components.sizes > k) > 1:
        joined = bridged(job, edges, components, Search(cells, Effort(**neighbors["effort"]), strays), k)
        edges, components = (joined, find_components(job, "joined", joined, "weak")) if joined else (edges, components)

    sizes = components.sizes
    if not asked and 2 * sizes[sizes > max(k, 3)].sum() < cells.n_rows:
        raise InputError(
            "With this --radius, most rows have hardly any neighbours. Pass a larger one, or use --n-neighbors."
        )
    # A group of k rows or fewer has nearest neighbours outside it, so it is connected.
    n_groups = max(1, int(np.count_nonzero(sizes > (k if asked else 0))))
    if n_groups > 1 and disconnected == "error":
        listed = ", ".join(f"{size:,}" for size in sizes[: min(n_groups, 5)]) + ", ..." * (n_groups > 5)
        raise InputError(
            f"The graph falls into {n_groups:,} pieces, of {listed} rows. "
            "Raise --n-neighbors, or pass --disconnected keep or largest."
        )
    large = int(np.count_nonzero(sizes > max(k, min(LARGE_PIECE, sizes[0] / 10, max(4 * k, sizes[0] / 50))))) or 1
    if cells.metric == "precomputed":  # Nothing says where an island lies, so it must stand alone.
        large = max(1, int(np.count_nonzero(sizes > k)))
    n_pieces, n_dropped = (1, n_groups) if disconnected == "largest" else (large, 0)
    rows = job.map(
        "rows",
        cells.n_blocks,
        _assign,
        neighbor_lists(neighbors, cells),
        edges,
        scales,
        components,
        n_pieces,
        n_dropped,
    )

    n_twins, n_strays = (sum(strays.collect(name, cells.n_blocks)) for name in ("n_twins", "n_strays"))
    n_aside, n_dropped = (sum(rows.collect(name, cells.n_blocks)) for name in ("n_aside", "n_dropped"))
    return {
        "k": k,
        "effort": neighbors["effort"],
        "n_pieces": n_pieces,
        "smallest_piece": int(sizes[n_pieces - 1]),
        "summary": {"n_pieces": n_pieces, "n_attached": n_aside, "n_near_duplicates": n_twins, "n_strays": n_strays},
    } | _remarks(n_pieces, n_aside, n_dropped)


def _undirected_cost(size: Size) -> Cost:
    return Cost(
        task=110 * size.k * size.block, disk=8 * size.edges + 4 * size.n, scratch=4 * size.k * size.n, estimate=True
    )


@stage(version=1, cost=_undirected_cost)
def undirected(job: Job, partition: Checkpoint, graph: Checkpoint) -> Facts:
    return {"size": {"counted_edges": both_ways(job, "rows", Graph(graph, Cells(partition)).lists).n_entries}}


def _require_distinct(cells: Cells, k: int) -> None:
    n, total = cells.n_rows, cells.checkpoint["n_members"]
    if n == 1:
        raise InputError(f"All {total:,} rows are equal, so there is no shape to embed. Check the columns used.")
    if n <= k:
        raise InputError(f"Only {n} of the {total:,} rows are distinct. Pass --n-neighbors {n - 1} or less.")


def _scales(lists: BlockedMatrix, block: int) -> Outputs:
    edges = lists.block(block)
    return {"scale": (edges.sum(axis=1) / np.maximum(np.diff(edges.indptr), 1)).astype(np.float32)}


def _strays(lists: BlockedMatrix, scales: Step, marks: Step | None, ratio: float, block: int) -> Outputs:
    """A stray lies much farther from its neighbours than they do from theirs. Paths through it are short circuits."""
    edges, own = lists.block(block), scales.read(block, "scale")
    theirs, stray = scales.gather("scale", lists.starts, edges.indices), np.zeros(len(own), bool)
    for count, rows in groups(np.diff(edges.indptr)):
        if count >= 4:
            around = np.sort(theirs[edges.indptr[rows, None] + np.arange(count)])
            stray[rows] = own[rows] / ratio > around[:, (count - 1) // 3]
    eligible = np.ones(len(own), bool) if marks is None else marks.read(block, "eligible")
    return {"eligible": eligible & ~stray, "n_strays": stray.sum(), "n_twins": (~eligible).sum()}


def _edges(lists: BlockedMatrix, strays: Step, block: int) -> Outputs:
    edges = lists.block(block)
    keep = strays.read(block, "eligible")[entry_rows(edges)] & strays.gather("eligible", lists.starts, edges.indices)
    return {"lists": keep_entries(edges, keep)}


def _assign(
    nearest: BlockedMatrix,
    edges: BlockedMatrix,
    scales: Step,
    components: Components,
    n_pieces: int,
    n_dropped: int,
    block: int,
) -> Outputs:
    """Components below `n_pieces` are pieces, and the others below `n_dropped` get no coordinates."""
    label, lists = components.of_block(block), edges.block(block)
    piece = np.where(label < n_pieces, label, np.where(label < n_dropped, DROPPED, ASIDE)).astype(np.int32)
    if n_dropped > 1:  # A row set aside goes the way of most of its neighbours.
        aside = np.flatnonzero(piece == ASIDE)
        around = nearest.block(block)[aside]
        theirs = components.of_rows(around.indices)
        votes = np.bincount(entry_rows(around), np.where(theirs < n_pieces, -1, theirs < n_dropped), len(aside))
        piece[aside[votes > 0]] = DROPPED
    return {
        "piece": piece,
        "eligible": piece >= 0,
        "scale": scales.read(block, "scale"),
        "lists": keep_entries(lists, (piece >= 0)[entry_rows(lists)]),
        "n_aside": (piece == ASIDE).sum(),
        "n_dropped": (piece == DROPPED).sum(),
    }


def _remarks(n_pieces: int, n_aside: int, n_dropped: int) -> Facts:
    notes = {
        f"{n_aside:,} rows (near-duplicates, strays or small islands) were placed after the fit.": n_aside,
        f"{n_dropped:,} rows lie outside the largest piece. Their coordinates are NaN.": n_dropped,
    }
    pieces = (
        f"The graph falls into {n_pieces:,} pieces, which are laid side by side. Distances between them mean nothing. "
        "If they should be one, try more --n-neighbors."
    )
    return {
        "notes": [note for note, applies in notes.items() if applies],
        "findings": {"pieces": pieces} if n_pieces > 1 else {},
    }
