"""Search again for a few stored rows of every block.

In many dimensions even a few queries have candidates in every block. A task for each block would read all the rows
each time, so the queries of many blocks are pooled.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, Sparse, offsets
from mfpipe.stages.neighbors.graph_search import AnySearch, GraphSearch

FEWEST_TASKS, MOST_BLOCKS = 4, 64


def blocks_per_task(search: AnySearch) -> int:
    """The IVF search reads only the blocks near its queries, and gains nothing from a pool."""
    return min(math.ceil(search.cells.n_blocks / FEWEST_TASKS), MOST_BLOCKS) if isinstance(search, GraphSearch) else 1


def pooled_nearest(
    search: AnySearch, blocks: list[int], asking: Callable[[int], Array], k: int
) -> Iterator[tuple[int, Array, Sparse]]:
    """Each block, the ascending positions in it that are `asking`, and their k nearest rows."""
    pool: dict[int, Array] = {}
    most = np.diff(search.cells.starts).max()  # A task has room for the queries of one block.
    for block in blocks:
        positions = asking(block)
        if len(positions) + sum(map(len, pool.values())) > most:
            yield from _search_pool(search, pool, k)
            pool = {}
        pool[block] = positions
    yield from _search_pool(search, pool, k)


def _search_pool(search: AnySearch, pool: dict[int, Array], k: int) -> Iterator[tuple[int, Array, Sparse]]:
    cells = search.cells
    ids = np.concatenate([cells.starts[block] + positions for block, positions in pool.items()])
    found = search.nearest(*cells.queries(ids), k) if len(ids) else sp.csr_array((0, cells.n_rows), dtype=np.float32)
    bounds = offsets([len(positions) for positions in pool.values()])
    for at, (block, positions) in enumerate(pool.items()):
        yield block, positions, found[bounds[at] : bounds[at + 1]]
