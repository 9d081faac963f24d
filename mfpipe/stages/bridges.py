"""Bridge the gaps that chance leaves in a curve.

In one dimension, about one row in 2ᵏ has all its neighbours on one side, and the graph breaks there. In more
dimensions a break takes a real gap.
"""

from collections import Counter

import numpy as np

from mfpipe.arrays import entry_rows, keep_entries, leading_entries, nearest_entries
from mfpipe.execution import Job
from mfpipe.kernels.dimension import maximum_likelihood
from mfpipe.solvers.blocked import BlockedMatrix
from mfpipe.solvers.components import Components
from mfpipe.stages.edges import with_edges
from mfpipe.stages.search import Search
from mfpipe.store import Outputs, Step

CURVE = 1.5  # The most dimensions.
WIDER = 4  # Times as many neighbours are looked at.
PLANKS = 3  # Edges from each row at a gap: enough for patches to overlap.


def bridged(job: Job, edges: BlockedMatrix, components: Components, search: Search, k: int) -> BlockedMatrix | None:
    """The edges with bridges, or None if there are none to add.

    Two components are joined if a few rows of one have rows of the other among their nearest 4k. If many do, the two
    run side by side, and are left apart.
    """
    if k < 2 or np.median(job.ask("curve", edges.n_blocks, _dimension, edges, k)) > CURVE:
        return None
    found = job.map("gaps", edges.n_blocks, _across_gaps, edges, components, search, k, keep=False)
    counts = Counter(tuple(pair) for pairs in found.collect("pairs", edges.n_blocks) for pair in pairs)
    joined = [pair for pair, count in counts.items() if count <= 3 * WIDER * k]
    if not joined:
        return None
    step = job.map("bridged", edges.n_blocks, _add_bridges, edges, found, set(joined), keep=False)
    return BlockedMatrix(step, "lists", edges.starts)


def _dimension(edges: BlockedMatrix, k: int, block: int) -> float:
    lists = edges.block(block)
    distances = lists.data[lists.indptr[:-1][np.diff(lists.indptr) == k][:2000, None] + np.arange(k)]
    return maximum_likelihood(np.maximum(distances, 1e-30)) if len(distances) else np.inf


def _across_gaps(edges: BlockedMatrix, components: Components, search: Search, k: int, block: int) -> Outputs:
    cells, own = search.cells, components.of_block(block)
    wide = search(cells.points(block), cells.homes(block), WIDER * k).as_graph(cells.n_rows)
    ours, theirs = own[entry_rows(wide)], components.of_rows(wide.indices)
    across = keep_entries(wide, (ours != theirs) & (np.minimum(components.sizes[ours], components.sizes[theirs]) > k))
    across = leading_entries(across, PLANKS)
    rows = np.flatnonzero(np.diff(across.indptr))
    pairs = np.column_stack([own[rows], components.of_rows(across.indices[across.indptr[rows]])])
    return {"lists": across, "pairs": pairs}


def _add_bridges(edges: BlockedMatrix, found: Step, joined: set[tuple[int, ...]], block: int) -> Outputs:
    across = found.read(block, "lists")
    counts, wanted = (
        np.diff(across.indptr),
        np.array([tuple(pair) in joined for pair in found.read(block, "pairs")], bool),
    )
    across = keep_entries(across, np.repeat(wanted, counts[counts > 0]))
    both = with_edges(edges.block(block), entry_rows(across), across.indices, across.data)
    return {"lists": nearest_entries(both, edges.n_rows)}
