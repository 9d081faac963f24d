"""Join components that have no real gap between them.

Two things part such components. On a curve, about one row in 2ᵏ has all its neighbours on one side by chance. And
where the density steps down, the first rows on the thin side look like strays, and are pruned.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, Sparse, entry_rows, keep_entries, leading_entries, nearest_entries, replace_rows
from mfpipe.execution import Job
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.solvers.graph.components import Components
from mfpipe.stages.graph.strays import CURVE, NEAREST, Pruned
from mfpipe.stages.graph.symmetrize import with_edges
from mfpipe.stages.neighbors.graph_search import AnySearch
from mfpipe.stages.neighbors.pooling import blocks_per_task, pooled_nearest
from mfpipe.store import Outputs, Step

WIDER = 4  # A row at a gap is searched again for this many times as many neighbours.
BRIDGE_EDGES = 3  # Edges from each row at a gap: enough for patches to overlap.
LONGEST_BRIDGE = 4  # Across a step in density, in spacings of the row that it starts from.

# Where strays are many, they are each other's neighbours and can form a component: a haze. A component is taken for
# one if either of these holds.
HAZE_BORDER = 0.3  # Over this share of its rows touch a larger component.
HAZE_DIMENSIONS = 0.5  # Its intrinsic dimension exceeds that of a larger component that it touches by over this much.

type Pair = tuple[int, int]  # The components at which a bridge starts and ends.


def bridged(
    job: Job, lists: BlockedMatrix, pruned: Pruned, components: Components, search: AnySearch, k: int
) -> BlockedMatrix | None:
    """The pruned edges with bridges, and without any haze of strays. None if there is nothing to change.

    `lists` are the neighbours before pruning. Curves are joined if a few rows of one have rows of the other among their
    nearest 4k. If many do, the two run side by side, and are left apart.
    """
    n_blocks, few = lists.n_blocks, min(k, NEAREST)
    is_curve = k >= 2 and pruned.dimension < CURVE
    given = lists, pruned, components, search, k, is_curve
    found = job.map_batches("gaps", n_blocks, blocks_per_task(search), _across_gaps, *given)
    counts: Counter[Pair] = Counter((a, b) for pairs in found.collect("pairs", n_blocks) for a, b in pairs.tolist())
    haze = _haze(found, n_blocks, counts, components.sizes, few) if pruned.strict else set()
    side_by_side = {pair for pair, count in counts.items() if is_curve and count > 3 * WIDER * k}
    joined = {pair for pair in counts if haze.isdisjoint(pair)} - side_by_side
    if not joined and not haze:
        return None
    step = job.map("bridged", n_blocks, _add_bridges, pruned.edges, components, found, joined, haze, keep=False)
    return BlockedMatrix(step, "lists", lists.starts)


def _across_gaps(
    lists: BlockedMatrix,
    pruned: Pruned,
    components: Components,
    search: AnySearch,
    k: int,
    is_curve: bool,
    blocks: list[int],
) -> Iterator[Outputs]:
    """Edges to other components, from every row of a curve, or else from the rows that lost a near neighbour."""
    few = min(k, NEAREST)
    sizeable = components.sizes > few

    def at_a_gap(block: int) -> Array:
        radii = pruned.scales.read(block, "near_radius")
        lost_a_neighbor = _count_within(pruned.edges.block(block), radii) < _count_within(lists.block(block), radii)
        return np.flatnonzero(sizeable[components.of_block(block)] & (lost_a_neighbor | is_curve))

    for found in pooled_nearest(search, blocks, at_a_gap, WIDER * (k if is_curve else few)):
        yield _crossing_edges(pruned.scales, components, sizeable, is_curve, *found)


def _crossing_edges(
    scales: Step, components: Components, sizeable: Array, is_curve: bool, block: int, asking: Array, wide_lists: Sparse
) -> Outputs:
    own = components.of_block(block)
    rows, theirs = asking[entry_rows(wide_lists)], components.of_rows(wide_lists.indices)
    longest = np.inf if is_curve else LONGEST_BRIDGE * scales.read(block, "spacing")[rows]
    crossing = keep_entries(wide_lists, (own[rows] != theirs) & sizeable[theirs] & (wide_lists.data <= longest))
    no_edges = sp.csr_array((len(own), wide_lists.shape[1]), dtype=np.float32)
    across = replace_rows(no_edges, asking, leading_entries(crossing, BRIDGE_EDGES))
    starts = np.flatnonzero(np.diff(across.indptr))
    inverse_dimensions = np.bincount(own, scales.read(block, "inverse_dimension"), len(sizeable))
    return {
        "lists": across,
        "pairs": np.column_stack([own[starts], components.of_rows(across.indices[across.indptr[starts]])]),
        "inverse_dimensions": inverse_dimensions[sizeable],
    }


def _count_within(edges: Sparse, radii: Array) -> Array:
    rows = entry_rows(edges)
    return np.bincount(rows, edges.data <= radii[rows], len(radii))


def _haze(found: Step, n_blocks: int, counts: Counter[Pair], sizes: Array, few: int) -> set[int]:
    """The components that are made of strays. Components are numbered from the largest down."""
    dimensions = sizes[sizes > few] / np.maximum(np.sum(found.collect("inverse_dimensions", n_blocks), axis=0), 1e-30)
    return {
        own
        for (own, other), n_touching in counts.items()
        if other < own
        and (n_touching > HAZE_BORDER * sizes[own] or dimensions[own] > dimensions[other] + HAZE_DIMENSIONS)
    }


def _add_bridges(
    edges: BlockedMatrix, components: Components, found: Step, joined: set[Pair], haze: set[int], block: int
) -> Outputs:
    """A block's edges, with those that it `found` between `joined` components, and with none that touch a haze."""
    across, kept = found.read(block, "lists"), edges.block(block)
    wanted = np.array([tuple(pair) in joined for pair in found.read(block, "pairs").tolist()], bool)
    counts = np.diff(across.indptr)
    across = keep_entries(across, np.repeat(wanted, counts[counts > 0]))
    across = keep_entries(across, ~np.isin(components.of_rows(across.indices), list(haze)))
    kept = keep_entries(kept, ~np.isin(components.of_block(block), list(haze))[entry_rows(kept)])
    return {"lists": nearest_entries(with_edges(kept, entry_rows(across), across.indices, across.data), edges.n_rows)}
