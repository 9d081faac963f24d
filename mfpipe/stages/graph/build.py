"""From neighbour lists to the graph that methods are fitted on: its pieces, without the rows that would spoil it.

Near-duplicates, strays and groups of a few rows are set aside here. The `extend` stage places them afterwards, as it
would new rows, so they get coordinates and have no say in anyone else's.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from mfpipe.arrays import (
    Array,
    Rows,
    Sparse,
    as_entries,
    entry_rows,
    from_counts,
    keep_entries,
    leading_entries,
    nearest_entries,
    stack,
    tiles,
)
from mfpipe.errors import InputError
from mfpipe.execution import Cost, Facts, Job, Size, stage
from mfpipe.kernels.neighbors.hashing import scramble
from mfpipe.kernels.neighbors.novelty import Novelty, reaches
from mfpipe.kernels.neighbors.top_k import Points
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.solvers.graph.components import Components, find_components
from mfpipe.stages.graph.bridges import bridged
from mfpipe.stages.graph.near_duplicates import without_twins
from mfpipe.stages.graph.orphans import without_orphans
from mfpipe.stages.graph.strays import CURVE, NEAREST, prune
from mfpipe.stages.graph.symmetrize import both_ways, redirected
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.neighbors.ivf_search import Search, SearchParams, search_bytes
from mfpipe.stages.neighbors.knn import neighbor_lists
from mfpipe.store import Checkpoint, Outputs, Step

# In place of a piece's number:
ASIDE = -1
DROPPED = -2


@dataclass(frozen=True)
class Graph:
    """Each block has its rows' `piece`, whether they are `eligible` (in a piece), their `lists` within it, and
    their mean distance to their neighbours: `scale` to all of them, and `spacing` to the nearest few."""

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
            if self.checkpoint.manifest["facts"].get("has_copies"):
                entries = redirected(entries, self.blocks.gather("original", cells.starts, entries.indices))
            return nearest_entries(
                keep_entries(entries, self.blocks.gather("eligible", cells.starts, entries.indices)), k
            )
        search = Search(cells, SearchParams(**self.checkpoint["effort"]), among or self.blocks)
        return search(points, homes, k).as_graph(cells.n_rows)

    def piece(self, block: int) -> Array:
        return self.blocks.read(block, "piece")

    @property
    def sizes(self) -> Array:
        """The rows in each piece, largest first."""
        return self.checkpoint.step("pieces").read(0, "sizes")

    @property
    def novelty(self) -> Novelty:
        return Novelty(**self.checkpoint.manifest["facts"].get("novelty", {}))

    def novelties(self, neighbors: Sparse) -> Array:
        """Of rows with these nearest fitted rows. A graph without spacings compares whole lists."""
        name = "spacing" if "spacing" in self.blocks.receipt(0)["arrays"] else "scale"
        near = leading_entries(neighbors, NEAREST) if name == "spacing" else neighbors
        return self.novelty(reaches(near, self.blocks.gather(name, self.cells.starts, near.indices)))

    def draw(self, count: int, block: int) -> tuple[Array, Array]:
        """A block's share of about `count` rows from each piece: their positions, and their tickets in the draw.

        A ticket follows from the row's number in the input, so the draw does not depend on cells or blocks.
        """
        piece, tickets = self.piece(block), scramble(self.cells.first_members(block), 0) / 2**64
        drawn = np.flatnonzero((piece >= 0) & (tickets * self.sizes[np.maximum(piece, 0)] < count))
        return drawn, tickets[drawn]


def nearest_among(cells: Cells, few: Rows, ids: Array, queries: Rows, k: int) -> Sparse:
    """The k nearest among a `few` stored rows with these `ids`, by brute force."""
    k, found = min(k, len(ids)), []
    for tile in tiles(max(queries.shape[0], 1), 2048):
        distances = cells.distances(queries[tile], few, ids)
        order = np.argsort(distances, axis=1, kind="stable")[:, :k]
        nearest = np.take_along_axis(distances, order, axis=1).astype(np.float32)
        found.append(from_counts(nearest.ravel(), ids[order].ravel(), np.full(len(order), k), cells.n_rows))
    return stack(found)


def require_rows(graph: Checkpoint, n_components: int) -> None:
    """A smaller piece than the largest may have too few rows for all the axes. Its last ones are then zero."""
    if n_components >= graph["largest_piece"]:
        raise InputError(
            f"--n-components {n_components} needs more rows than the {graph['largest_piece']} of the largest piece. "
            "Ask for fewer components, or more --n-neighbors."
        )


def piece_sizes(sizes: Array) -> Outputs:
    return {"sizes": sizes}


def _graph_cost(size: Size) -> Cost:
    lists = size.n * (8 * size.k + 12)
    return Cost(
        task=max(80 * size.k * size.block, search_bytes(size, size.block)), cache=lists, disk=lists, scratch=1.3 * lists
    )


@stage(version=2, cost=_graph_cost)
def graph(job: Job, prepare: Checkpoint, partition: Checkpoint, neighbors: Checkpoint, *, disconnected: str) -> Facts:
    """Reads the neighbour lists. Writes what `Graph` describes.

    The graph is `ragged` if strays were common, or a step in density was bridged. Either leaves some poor patches.
    """
    cells, k, by_radius = Cells(partition), neighbors["k"], not neighbors["asked"]
    _require_distinct(cells, neighbors["asked"] or 1)
    # A graph that was given, or that holds all rows within a radius, cannot be searched for other neighbours.
    search = Search(cells, SearchParams(**neighbors["effort"])) if neighbors["spacing"] else None

    lists, marks, n_twins, has_orphans = neighbor_lists(neighbors, cells), None, 0, False
    if search:
        lists, marks = without_twins(job, lists, search, k, neighbors["spacing"])
        n_twins = sum(marks.collect("n_twins", cells.n_blocks)) if marks else 0
    elif cells.metric == "precomputed":  # Its neighbours stage has found the copies.
        marks = lists.step
        n_twins = cells.n_rows - sum(int(each.sum()) for each in marks.collect("eligible", cells.n_blocks))
    if search and prepare["sparse"]:
        lists, marks, has_orphans = without_orphans(job, lists, marks, search, k)
    rule = "none" if by_radius else "auto" if search else "lenient"
    pruned = prune(job, lists, marks, rule, on_sphere=cells.metric == "cosine" and not by_radius)

    edges, components = pruned.edges, find_components(job, "components", pruned.edges, "weak")
    if search and np.count_nonzero(components.sizes > min(k, NEAREST)) > 1:
        among = Search(cells, search.effort, pruned.marks)
        if joined := bridged(job, lists, pruned, components, among, k):
            edges, components = joined, find_components(job, "joined", joined, "weak")

    sizes = components.sizes
    if by_radius and 2 * sizes[sizes > max(k, 3)].sum() < cells.n_rows:
        raise InputError(
            "With this --radius, most rows have hardly any neighbours. Pass a larger one, or use --n-neighbors."
        )
    # A group with no more rows than the nearest few has neighbours outside it, so it is not apart from them.
    n_groups = max(1, int(np.count_nonzero(sizes > (0 if by_radius else min(k, NEAREST)))))
    if n_groups > 1 and disconnected == "error":
        listed = ", ".join(f"{size:,}" for size in sizes[: min(n_groups, 5)]) + (", ..." if n_groups > 5 else "")
        raise InputError(
            f"The graph falls into {n_groups:,} pieces, of {listed} rows. "
            "Raise --n-neighbors, or pass --disconnected keep or largest."
        )
    n_pieces, n_dropped = (1, n_groups) if disconnected == "largest" else (_count_pieces(sizes, k, cells.metric), 0)
    job.once("pieces", piece_sizes, sizes[:n_pieces])
    given = neighbor_lists(neighbors, cells), edges, pruned.scales, components, n_pieces, n_dropped
    rows = job.map("rows", cells.n_blocks, _assign, *given)

    n_aside, n_lost = (sum(rows.collect(name, cells.n_blocks)) for name in ("n_aside", "n_dropped"))
    return {
        "k": k,
        "effort": neighbors["effort"],
        "n_pieces": n_pieces,
        "largest_piece": int(sizes[0]),
        "smallest_piece": int(sizes[n_pieces - 1]),
        "novelty": dataclasses.asdict(pruned.novelty),
        "ragged": pruned.strict or (pruned.dimension > CURVE and edges is not pruned.edges),
        "has_copies": cells.metric == "precomputed" and n_twins > 0,
        "has_orphans": has_orphans,
        "summary": {
            "n_pieces": n_pieces,
            "n_attached": n_aside,
            "n_near_duplicates": n_twins,
            "n_strays": pruned.n_strays,
            "novelty_threshold": pruned.novelty.threshold,
        },
        "notes": _notes(n_pieces, n_aside, n_lost),
    }


def _count_pieces(sizes: Array, k: int, metric: str) -> int:
    """How many of the components, largest first, are embedded on their own. The rest are set aside.

    Short lists leave scraps by chance, so a piece has more rows than the nearest few, unless the largest is small too.
    A scrap of a precomputed graph may have no edge by which to place it later, so there every closed group stands.
    """
    most_in_a_scrap = min(NEAREST, k if metric == "precomputed" else max(k, sizes[0] // 10))
    return max(1, int(np.count_nonzero(sizes > most_in_a_scrap)))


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
        "spacing": scales.read(block, "spacing"),
        "original": nearest.step.read(block, "original"),
        "lists": keep_entries(lists, (piece >= 0)[entry_rows(lists)]),
        "n_aside": (piece == ASIDE).sum(),
        "n_dropped": (piece == DROPPED).sum(),
    }


def _notes(n_pieces: int, n_aside: int, n_dropped: int) -> list[str]:
    notes = {
        f"The data falls into {n_pieces:,} separate pieces. Each has its own shape, and lies among the others "
        "about as it does in the data.": n_pieces > 1,
        f"{n_aside:,} rows (near-duplicates, strays or groups of a few) were placed after the fit.": n_aside,
        f"{n_dropped:,} rows lie outside the largest piece. Their coordinates are NaN.": n_dropped,
    }
    return [note for note, applies in notes.items() if applies]
