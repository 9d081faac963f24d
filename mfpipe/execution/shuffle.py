"""Move rows from one grid of blocks to another, through the store."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfpipe.arrays import Array, stack
from mfpipe.execution.job import Job
from mfpipe.store import Outputs, Segments, Step

type Columns = dict[str, Any]  # Dense or sparse arrays that describe the same rows.
type Send = Callable[[int], tuple[Array, Columns]]

# A task reads from at most this many others. More sources go through relays, so that the number of reads grows
# with the blocks and not with their square.
FAN_IN = 256


@dataclass(frozen=True)
class Shuffled:
    """Rows on their way. Each block of the step holds one segment for each `span` consecutive targets."""

    step: Step
    n_sources: int
    n_segments: int
    span: int

    def receive(self, target: int) -> Columns:
        """The rows sent to a target, in order of source."""
        return self.read(target, range(self.n_sources), leave="target")

    def read(self, group: int, sources: range, leave: str = "") -> Columns:
        first, segment = group // self.n_segments * self.n_sources, group % self.n_segments
        names = [name for name in self.step.receipt(first)["arrays"] if name != leave]
        parts = [[self.step.read(first + source, name, segment) for name in names] for source in sources]
        return {name: stack([part.pop(0) for part in parts]) for name in names}


def shuffle(job: Job, name: str, n_sources: int, n_targets: int, send: Send) -> Shuffled:
    """Call `send(source)`, which returns each row's target block and the rows, for every source block."""
    rounds = 1 if n_sources <= FAN_IN else max(1, math.ceil(math.log(n_targets, FAN_IN)))
    radix = math.ceil(n_targets ** (1 / rounds))
    span = radix ** (rounds - 1)
    shuffled = Shuffled(job.map(name, n_sources, _send, send, radix, span, keep=False), n_sources, radix, span)
    while shuffled.span > 1:
        # A relay takes one segment from each of `radix` sources, about a block in all, and cuts it finer.
        n_groups, n_relays = math.ceil(n_targets / shuffled.span), math.ceil(shuffled.n_sources / radix)
        step = job.map(f"{name}-{shuffled.span}", n_groups * n_relays, _relay, shuffled, n_relays, keep=False)
        shuffled = Shuffled(step, n_relays, radix, shuffled.span // radix)
    return shuffled


def _send(send: Send, radix: int, span: int, source: int) -> Outputs:
    targets, columns = send(source)
    return _segmented(columns | {"target": targets.astype(np.int32)}, radix, span)


def _relay(shuffled: Shuffled, n_relays: int, block: int) -> Outputs:
    group, relay = divmod(block, n_relays)
    radix = shuffled.n_segments
    columns = shuffled.read(group, range(relay * radix, min((relay + 1) * radix, shuffled.n_sources)))
    return _segmented(columns, radix, shuffled.span // radix)


def _segmented(columns: Columns, radix: int, span: int) -> Outputs:
    segment = (columns["target"] // span % radix).astype(np.min_scalar_type(radix))
    order = np.argsort(segment, kind="stable")
    bounds = np.searchsorted(segment[order], np.arange(radix + 1))
    return {name: Segments(rows[order], bounds) for name, rows in columns.items()}
