"""Deal rows at random into blocks, so that training can stream well-mixed batches. Stored rows are in no such order."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from mfpipe.arrays import Array, Rows, dense
from mfpipe.execution import Job
from mfpipe.execution.shuffle import Columns, Shuffled, shuffle
from mfpipe.stages.input.ingest import BLOCK_VALUES
from mfpipe.stages.input.partition import Cells
from mfpipe.store import Outputs, Step

HELD_OUT_SHARE, MOST_HELD_OUT = 0.05, 4096
FEWEST_HELD_OUT = 10  # With fewer, training is judged on its own rows.

# The examples to be made from some rows of a block, given their positions, a random generator and the block.
type Examples = Callable[[Array, np.random.Generator, int], Rows]


@dataclass(frozen=True)
class Mixed:
    """Blocks of examples, each a random sample. After those with these `sizes` comes the held-out one."""

    step: Step
    sizes: list[int]
    seed: int

    @property
    def held_out(self) -> Rows:
        rows = self.step.read(len(self.sizes), "rows")
        return rows if rows.shape[0] else self.step.read(int(np.argmax(self.sizes)), "rows")

    def batches(self, size: int, skipped: int) -> Iterator[Array]:
        """Batches of up to `size` rows, epoch after epoch without end, less the first `skipped`."""
        for turn in itertools.count():
            for block in np.random.default_rng([self.seed, turn]).permutation(len(self.sizes)).tolist():
                count = math.ceil(self.sizes[block] / size)
                if skipped < count:
                    order = np.random.default_rng([self.seed, turn, block]).permutation(self.sizes[block])
                    rows = self.step.read(block, "rows")
                    yield from (dense(rows[batch]) for batch in np.array_split(order, count)[skipped:])
                skipped = max(skipped - count, 0)


def mix(job: Job, cells: Cells, examples: Examples, width: float, most: int, seed: int) -> Mixed:
    """Shuffle examples of `width` values into blocks. Training that will see only `most` of them gets no more."""
    n = min(cells.n_rows, most + MOST_HELD_OUT)
    n_blocks = math.ceil(n * width / (BLOCK_VALUES / 2))
    held_out = min(HELD_OUT_SHARE * n, MOST_HELD_OUT, max(BLOCK_VALUES / width, 4 * FEWEST_HELD_OUT))
    if held_out < FEWEST_HELD_OUT:
        held_out = 0
    chances = np.array([held_out, n]) / cells.n_rows  # That a row is held out, and that it is used at all.
    shuffled = shuffle(
        job, "deal", cells.n_blocks, n_blocks + 1, partial(_deal, cells, examples, chances, n_blocks, seed)
    )
    step = job.map("mixed", n_blocks + 1, _receive, shuffled, keep=False)
    return Mixed(step, step.collect("n_rows", n_blocks), seed)


def _deal(
    cells: Cells, examples: Examples, chances: Array, n_blocks: int, seed: int, block: int
) -> tuple[Array, Columns]:
    rng = np.random.default_rng([seed, 3, block])
    tickets = rng.random(cells.starts[block + 1] - cells.starts[block])
    rows = np.flatnonzero(tickets < chances[1])
    targets = np.where(tickets[rows] < chances[0], n_blocks, rng.integers(n_blocks, size=len(rows)))
    return targets, {"rows": examples(rows, rng, block)}


def _receive(shuffled: Shuffled, block: int) -> Outputs:
    rows = shuffled.receive(block)["rows"]
    return {"rows": rows[np.random.default_rng(block).permutation(rows.shape[0])], "n_rows": rows.shape[0]}
