"""From neighbour lists to the graph that methods are fitted on: its pieces, without the rows that would spoil it.

Near-duplicates, strays and groups of a few rows are set aside here. The `extend` stage places them afterwards, as it
would new rows, so they get coordinates and have no say in anyone else's.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from mfpipe.arrays import (
    Array,
    entry_rows,
    keep_entries,
)
from mfpipe.errors import InputError
from mfpipe.execution import Cost, Facts, Job, Size, stage
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.solvers.graph.components import Components, find_components
from mfpipe.stages.graph.bridges import bridged
from mfpipe.stages.graph.fitted_graph import ASIDE, DROPPED, Graph, piece_sizes
from mfpipe.stages.graph.near_duplicates import without_near_duplicates
from mfpipe.stages.graph.orphans import without_orphans
from mfpipe.stages.graph.strays import CURVE, NEAREST, ON_SPHERE, Pruned, Rule, prune
from mfpipe.stages.graph.symmetrize import both_ways
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.neighbors.graph_search import AnySearch, search_for
from mfpipe.stages.neighbors.ivf_search import search_bytes
from mfpipe.stages.neighbors.knn import neighbor_lists
from mfpipe.store import Checkpoint, Outputs, Step


@dataclass(frozen=True)
class _Screened:
    """The neighbour lists without near-duplicates and orphans."""

    lists: BlockedMatrix
    marks: Step | None  # Says which rows are still `eligible`. None if all are.
    n_near_duplicates: int
    checks_orphans: bool  # Whether a new row that shares no column with the fitted ones counts as far from them.


def _graph_cost(size: Size) -> Cost:
    stored = size.n * (8 * size.k + 12)  # An id and a distance for each neighbour, and a few numbers for each row.
    pruning = 80 * size.k * size.block  # Temporary arrays with a value for each of a block's edges.
    searching_again = search_bytes(size, size.block)
    return Cost(
        task=max(pruning, searching_again), cache=stored, index=size.index_bytes, disk=stored, scratch=1.3 * stored
    )


@stage(version=2, cost=_graph_cost)
def graph(job: Job, prepare: Checkpoint, partition: Checkpoint, neighbors: Checkpoint, *, disconnected: str) -> Facts:
    """Reads the neighbour lists. Writes each row's `piece` and its `lists` within it, and the pieces' `sizes`.

    `Graph` reads them back. The graph is `ragged` if strays were common, or a step in density was bridged. Either
    leaves some poor patches.
    """
    cells, k = Cells(partition), neighbors["k"]
    by_radius = not neighbors["asked"]
    _require_distinct(cells, neighbors["asked"] or 1)
    nearest = neighbor_lists(neighbors, cells)
    # A graph that was given, or that holds all rows within a radius, cannot be searched for other neighbours.
    search = search_for(neighbors, cells) if neighbors["spacing"] else None

    # 1. Set aside near-duplicates and orphans.
    screened = _screen_rows(job, cells, nearest, search, k, neighbors["spacing"], prepare["sparse"])

    # 2. Set aside strays, and cut the edges that would short-circuit the manifold.
    on_sphere = cells.metric in ON_SPHERE and not by_radius
    pruned = prune(job, screened.lists, screened.marks, _pruning_rule(by_radius, search), on_sphere)

    # 3. Find the connected components, and join those with no real gap between them.
    edges, components = _connect(job, screened.lists, pruned, search, k)
    was_bridged = edges is not pruned.edges

    # 4. Decide which components are pieces, and give each row its own.
    sizes = components.sizes
    if by_radius:
        _require_enough_edges(sizes, k, cells.n_rows)
    n_pieces, n_groups = _choose_pieces(sizes, k, cells.metric, by_radius, disconnected)
    job.once("pieces", piece_sizes, sizes[:n_pieces])
    rows = job.map("rows", cells.n_blocks, _assign, nearest, edges, pruned.scales, components, n_pieces, n_groups)

    n_aside, n_dropped = (sum(rows.collect(name, cells.n_blocks)) for name in ("n_aside", "n_dropped"))
    return {
        "k": k,
        "effort": neighbors["effort"],
        "index": neighbors.manifest["facts"].get("index"),
        "n_pieces": n_pieces,
        "largest_piece": int(sizes[0]),
        "smallest_piece": int(sizes[n_pieces - 1]),
        "novelty": dataclasses.asdict(pruned.novelty),
        "ragged": pruned.strict or (pruned.dimension > CURVE and was_bridged),
        "has_copies": cells.metric == "precomputed" and screened.n_near_duplicates > 0,
        "has_orphans": screened.checks_orphans,
        "summary": {
            "n_pieces": n_pieces,
            "n_attached": n_aside,
            "n_near_duplicates": screened.n_near_duplicates,
            "n_strays": pruned.n_strays,
            "novelty_threshold": pruned.novelty.threshold,
        },
        "notes": _notes(n_pieces, n_aside, n_dropped),
    }


def _undirected_cost(size: Size) -> Cost:
    stored = 8 * size.edges + 4 * size.n  # An id and a distance for each edge, and an offset for each row.
    merging = 110 * size.k * size.block  # Temporary arrays for a block's outgoing and incoming edges.
    return Cost(task=merging, disk=stored, scratch=4 * size.k * size.n, estimate=True)


@stage(version=1, cost=_undirected_cost)
def undirected(job: Job, partition: Checkpoint, graph: Checkpoint) -> Facts:
    """Reads the graph's lists. Writes `lists` that hold every edge in both directions."""
    edges = both_ways(job, "rows", Graph(graph, Cells(partition)).lists)
    return {"size": {"counted_edges": edges.n_entries}}


def _screen_rows(
    job: Job, cells: Cells, lists: BlockedMatrix, search: AnySearch | None, k: int, spacing: float, sparse: bool
) -> _Screened:
    if search:
        lists, marks = without_near_duplicates(job, lists, search, k, spacing)
        n_near_duplicates = sum(marks.collect("n_twins", cells.n_blocks)) if marks else 0
        checks_orphans = False
        if sparse:
            lists, marks, checks_orphans = without_orphans(job, lists, marks, search, k)
        return _Screened(lists, marks, n_near_duplicates, checks_orphans)
    if cells.metric == "precomputed":  # Its neighbours stage has already marked the copies.
        n_originals = sum(int(each.sum()) for each in lists.step.collect("eligible", cells.n_blocks))
        return _Screened(lists, lists.step, cells.n_rows - n_originals, checks_orphans=False)
    return _Screened(lists, marks=None, n_near_duplicates=0, checks_orphans=False)


def _pruning_rule(by_radius: bool, search: AnySearch | None) -> Rule:
    if by_radius:  # The user has said which edges are short enough.
        return "none"
    return "auto" if search else "lenient"


def _connect(
    job: Job, lists: BlockedMatrix, pruned: Pruned, search: AnySearch | None, k: int
) -> tuple[BlockedMatrix, Components]:
    """The pruned edges with any bridges, and their weakly connected components. `lists` are from before pruning."""
    components = find_components(job, "components", pruned.edges, "weak")
    n_sizeable = np.count_nonzero(components.sizes > min(k, NEAREST))
    if search and n_sizeable > 1:
        among_eligible = search.restricted(pruned.marks)
        if joined := bridged(job, lists, pruned, components, among_eligible, k):
            return joined, find_components(job, "joined", joined, "weak")
    return pruned.edges, components


def _choose_pieces(sizes: Array, k: int, metric: str, by_radius: bool, disconnected: str) -> tuple[int, int]:
    """Two bounds on the components, largest first. Those below the first are pieces. Any others below the second are
    dropped. The rest are set aside."""
    # A group with no more rows than the nearest few has neighbours outside it, so it is not apart from them.
    most_in_a_linked_group = 0 if by_radius else min(k, NEAREST)
    n_groups = max(1, int(np.count_nonzero(sizes > most_in_a_linked_group)))
    if n_groups > 1 and disconnected == "error":
        listed = ", ".join(f"{size:,}" for size in sizes[: min(n_groups, 5)]) + (", ..." if n_groups > 5 else "")
        raise InputError(
            f"The graph falls into {n_groups:,} pieces, of {listed} rows. "
            "Raise --n-neighbors, or pass --disconnected keep or largest."
        )
    if disconnected == "largest":
        return 1, n_groups
    return _count_pieces(sizes, k, metric), 0


def _count_pieces(sizes: Array, k: int, metric: str) -> int:
    """How many of the components, largest first, are embedded on their own. The rest are set aside.

    Short lists leave tiny components by chance, so a piece has more rows than the nearest few, unless the largest is
    small too. In a precomputed graph, a component may have no edge by which to place it later, so there each one with
    more than k rows is a piece.
    """
    most_set_aside = min(NEAREST, k if metric == "precomputed" else max(k, sizes[0] // 10))
    return max(1, int(np.count_nonzero(sizes > most_set_aside)))


def _require_enough_edges(sizes: Array, k: int, n_rows: int) -> None:
    """At least half of the rows must lie in components of more than a few."""
    n_connected = sizes[sizes > max(k, 3)].sum()
    if 2 * n_connected < n_rows:
        raise InputError(
            "With this --radius, most rows have hardly any neighbours. Pass a larger one, or use --n-neighbors."
        )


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
    n_groups: int,
    block: int,
) -> Outputs:
    """Components below `n_pieces` are pieces, and the others below `n_groups` get no coordinates."""
    label, lists = components.of_block(block), edges.block(block)
    piece = np.where(label < n_pieces, label, np.where(label < n_groups, DROPPED, ASIDE)).astype(np.int32)
    if n_groups > 1:  # A row set aside is dropped too, if more of its neighbours are dropped than are in pieces.
        aside = np.flatnonzero(piece == ASIDE)
        around = nearest.block(block)[aside]
        theirs = components.of_rows(around.indices)
        votes = np.bincount(entry_rows(around), np.where(theirs < n_pieces, -1, theirs < n_groups), len(aside))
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
    notes = []
    if n_pieces > 1:
        notes.append(
            f"The data falls into {n_pieces:,} separate pieces. Each has its own shape, and lies among the others "
            "about as it does in the data."
        )
    if n_aside:
        notes.append(f"{n_aside:,} rows (near-duplicates, strays or groups of a few) were placed after the fit.")
    if n_dropped:
        notes.append(f"{n_dropped:,} rows lie outside the largest piece. Their coordinates are NaN.")
    return notes
