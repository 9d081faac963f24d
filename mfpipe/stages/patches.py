"""Neighbourhoods in batches of equal size, with their Gram matrices, for the methods that work patch by patch."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mfpipe.arrays import Array, Rows, Sparse, buffers, groups, tiles
from mfpipe.kernels.local import local_grams
from mfpipe.stages.partition import Cells

GATHERED_BYTES = 2**27  # The most neighbour rows held at once.


@dataclass(frozen=True)
class Patches:
    rows: Array  # (m,) positions among the centres
    entries: Array  # (m, k) positions among the stored entries of their lists
    grams: Array  # (m, k, k)


def patches(cells: Cells, centres: Rows, lists: Sparse) -> Iterator[Patches]:
    """The patches of all `centres` that have neighbours in `lists`."""
    row_bytes = sum(buffer.nbytes for buffer in buffers(centres)) / max(lists.shape[0], 1)
    for start, stop, needed, position in _spans(lists, 0, lists.shape[0], GATHERED_BYTES / max(row_bytes, 1)):
        others = cells.gather(needed)
        for count, rows in groups(np.diff(lists.indptr[start : stop + 1])):
            for tile in tiles(len(rows) if count else 0, 2**17 // max(count, 1) ** 2):
                which = start + rows[tile]
                entries = lists.indptr[which, None] + np.arange(count)
                yield Patches(
                    which, entries, local_grams(centres, which, others, position[entries - lists.indptr[start]])
                )


def _spans(lists: Sparse, start: int, stop: int, most: float) -> Iterator[tuple[int, int, Array, Array]]:
    """Ranges of rows that need at most `most` neighbours: those neighbours, and each entry's position among them."""
    needed, position = np.unique(lists.indices[lists.indptr[start] : lists.indptr[stop]], return_inverse=True)
    if len(needed) <= most or stop - start == 1:
        yield start, stop, needed, position
    else:
        yield from _spans(lists, start, (start + stop) // 2, most)
        yield from _spans(lists, (start + stop) // 2, stop, most)
