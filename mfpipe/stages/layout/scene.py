"""What a process holds while it moves points: as many edges as fit, and a few numbers for each row."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from mfpipe.arrays import Array, Sparse, tiles
from mfpipe.execution.threads import Team
from mfpipe.kernels.layout.forces import RUN
from mfpipe.stages.layout.affinities import Affinities

SPANS_PER_THREAD = 4
SHORTEST_SPAN = 8 * RUN  # Rows. For fewer, handing them to a thread costs more than it saves.


@dataclass(frozen=True)
class Span:
    """Consecutive rows of one block, with their edges."""

    rows: slice  # Among all the fitted rows.
    runs: slice  # The runs of RUN rows that they make up, which are counted block by block.
    edges: tuple[Array, Array, Array]  # In CSR form: the starts, the columns and the weights.


class Scene:
    """Blocks of edges are held from their first use until `held_bytes` are taken. The others are read each time."""

    def __init__(self, affinities: Affinities, held_bytes: int) -> None:
        self.weights = affinities.matrix
        self.piece, self.degree = affinities.whole("piece"), affinities.whole("degree")
        self.n_rows = self.weights.n_rows
        self._first_runs = np.concatenate([[0], np.cumsum(-(-np.diff(self.weights.starts) // RUN))])
        self._held: dict[int, Sparse] = {}
        self._free_bytes = held_bytes

    @property
    def n_runs(self) -> int:
        return int(self._first_runs[-1])

    def sweep(self, blocks: range, team: Team, work: Callable[[Span], None]) -> None:
        """Call `work` on the team's threads, for spans that cover these blocks."""
        for block in blocks:
            self._hold_if_room(block)
        n = int(self.weights.starts[blocks.stop] - self.weights.starts[blocks.start])
        length = max(SHORTEST_SPAN, RUN * (n // (SPANS_PER_THREAD * RUN * team.size) + 1))

        def on(item: int | Span) -> None:
            for span in [item] if isinstance(item, Span) else self._spans(item, self.weights.read_once(item), length):
                work(span)

        streamed = [block for block in blocks if block not in self._held]
        held = [
            span for block in blocks if block in self._held for span in self._spans(block, self._held[block], length)
        ]
        items: list[int | Span] = [*streamed, *held]
        list((team.map if team.size > 1 and n > SHORTEST_SPAN else map)(on, items))

    def _hold_if_room(self, block: int) -> None:
        if block not in self._held:
            n_rows = self.weights.starts[block + 1] - self.weights.starts[block]
            if (needed := 8 * self.weights.step.shape(block, "lists")[0] + 4 * n_rows) <= self._free_bytes:
                self._held[block] = self.weights.read_once(block)
                self._free_bytes -= needed

    def _spans(self, block: int, lists: Sparse, length: int) -> Iterator[Span]:
        start, first_run = int(self.weights.starts[block]), int(self._first_runs[block])
        columns = lists.indices.view(f"u{lists.indices.itemsize}")  # Unsigned, so that kernels check for no negatives.
        for tile in tiles(lists.shape[0], length):
            runs = slice(first_run + tile.start // RUN, first_run - (-tile.stop // RUN))
            edges = lists.indptr[tile.start : tile.stop + 1], columns, lists.data
            yield Span(slice(start + tile.start, start + tile.stop), runs, edges)
