"""Run an optimiser for many turns, in tasks that store where it got to.

In a turn, every point moves at once, by forces that come from where all points were before it. So the rows can be cut
into parts in any way, with the same result. A task takes one part for many turns. On a cluster, each worker has a part,
and they exchange their points after every turn.
"""

import itertools
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from mfpipe.arrays import Array, offsets
from mfpipe.execution import Job
from mfpipe.execution.threads import Team
from mfpipe.stages.layout.affinities import Affinities
from mfpipe.stages.layout.exchange import Exchange, StalledError, exchanging
from mfpipe.stages.layout.scene import Scene, Span
from mfpipe.store import Outputs, Step, cache

ROUND_TURNS = 50  # The most in one task, which is what a crash can cost.
MOST_STALLS = 2  # In a row.
FEWEST_PART_EDGES = 2**21  # With fewer for each worker, exchanging the points would take longer than the work saved.

type State = dict[str, Array]  # float32 arrays by name, with a column for each row.


@dataclass(frozen=True)
class Turn:
    """One step for the rows of a part. An optimiser reads `before`, changes `own` in place, and fills `after`."""

    number: int
    before: State  # For all rows: the `points`, and whatever else a row must know of others.
    after: State  # The same, for the part's rows.
    own: State  # What only a row itself needs, such as its momentum, for the part's rows.
    first: int  # The part's first row.
    team: Team
    sweep: Callable[[Callable[[Span], None]], None]  # Calls a function for spans that cover the part's rows.


class Optimiser(Protocol):
    @property
    def n_turns(self) -> int: ...

    def first_state(self, points: Array) -> tuple[State, State]:
        """The arrays of a first `Turn`, `before` and `own`, for (d, n) points."""

    def prepare(self, scene: Scene) -> Callable[[Turn], None]:
        """The function that takes a turn. It is made once in each process."""


@dataclass(frozen=True)
class Stored:
    """The state after some turns. Each block of the step has one part's arrays, and says which are `shared`."""

    step: Step
    n_turns: int
    n_parts: int

    def read(self, name: str, rows: slice | None = None) -> Array:
        """An array for all rows, or for some, however they were cut into parts."""
        shapes = [self.step.shape(part, name) for part in range(self.n_parts)]
        starts = offsets([length for _, length in shapes])
        first, last = (rows.start, rows.stop) if rows else (0, starts[-1])
        parts = [part for part in range(self.n_parts) if starts[part] < last and starts[part + 1] > first]
        if len(parts) == 1 and shapes[parts[0]][1] == last - first:
            return self.step.read_once(parts[0], name)
        joined = np.empty((shapes[0][0], last - first), np.float32)
        for part in parts:
            start, stop = max(first, starts[part]), min(last, starts[part + 1])
            taken = slice(start - starts[part], stop - starts[part])
            joined[:, start - first : stop - first] = self.step.read_once(part, name)[:, taken]
        return joined


def descend(
    job: Job, affinities: Affinities, optimiser: Optimiser, start: Callable[[], Step], held_bytes: int
) -> Stored:
    """The last state. `start` makes a step with the first `points`, unless an earlier attempt got further."""
    last = _resumed(job) or Stored(job.once("move.0.1", _begin, optimiser, start(), keep=False), 0, 1)
    n_threads, n_stalls, starts = job.one_task_to_a_process(), 0, affinities.matrix.starts.tolist()
    while last.n_turns < optimiser.n_turns:
        # Workers may have come or gone. If they keep stalling, one takes all rows, which always gets on.
        parts = _parts(affinities, job.executor.count_processes() if n_stalls < MOST_STALLS else 1)
        turns = range(last.n_turns, min(last.n_turns + ROUND_TURNS, optimiser.n_turns))
        name, rows = f"move.{turns.stop}.{len(parts)}", [slice(starts[each.start], starts[each.stop]) for each in parts]
        try:
            with exchanging(job.checkpoint, rows) as exchange:
                args = affinities, optimiser, last, turns, parts, exchange, held_bytes, n_threads
                step = job.map(name, len(parts), _move, *args, keep=False)
        except StalledError:
            job.monitor.say("A worker did not keep up with the layout. Taking the last steps again.")
            job.checkpoint.files.tidy(job.checkpoint.step(name).path)
            n_stalls += 1
            continue
        job.checkpoint.files.tidy(last.step.path)
        last, n_stalls = Stored(step, turns.stop, len(parts)), n_stalls if len(parts) == 1 else 0
        job.monitor.progress("turns", turns.stop, optimiser.n_turns)
    job.executor.forget()
    return last


def _resumed(job: Job) -> Stored | None:
    """The latest state that an earlier attempt stored whole, on however many workers.

    Any other goes: a round that only some parts have finished must be taken again by all of them.
    """
    named = [(re.fullmatch(r"move\.(\d+)\.(\d+)", name), step) for name, step in job.checkpoint.steps().items()]
    states = [Stored(step, int(name[1]), int(name[2])) for name, step in named if name]
    whole = [state for state in states if len(state.step.finished()) == state.n_parts]
    latest = max(whole, key=lambda state: state.n_turns, default=None)
    for state in states:
        if state is not latest:
            job.checkpoint.files.tidy(state.step.path)
    return latest


def _parts(affinities: Affinities, n_processes: int) -> list[range]:
    """Runs of blocks with about equal numbers of edges."""
    before = offsets([affinities.blocks.shape(block, "lists")[0] for block in range(affinities.n_blocks)])
    count = max(1, min(n_processes, before[-1] // FEWEST_PART_EDGES))
    cuts = [int(np.abs(before - share * before[-1] / count).argmin()) for share in range(1, count)]
    bounds = sorted({0, *(cut for cut in cuts if 0 < before[cut] < before[-1]), affinities.n_blocks})
    return [range(*ends) for ends in itertools.pairwise(bounds)]


def _begin(optimiser: Optimiser, start: Step) -> Outputs:
    shared, own = optimiser.first_state(start.read_once(0, "points"))
    return shared | own | {"shared": list(shared)}


def _move(
    affinities: Affinities,
    optimiser: Optimiser,
    last: Stored,
    turns: range,
    parts: Sequence[range],
    exchange: Exchange,
    held_bytes: int,
    n_threads: int,
    part: int,
) -> Outputs:
    def set_up() -> tuple[Scene, Callable[[Turn], None]]:
        scene = Scene(affinities, held_bytes)
        return scene, optimiser.prepare(scene)

    (scene, take), blocks = cache.resident.get(affinities, set_up), parts[part]
    rows, shared = exchange.rows[part], last.step.read(0, "shared")
    before = {name: last.read(name) for name in shared}
    own = {name: last.read(name, rows) for name in last.step.receipt(0)["arrays"] if name not in shared}
    after = {name: each[:, rows].copy() for name, each in before.items()}
    with Team(n_threads) as team:
        for number in turns:
            started = time.monotonic()
            take(Turn(number, before, after, own, rows.start, team, partial(scene.sweep, blocks, team)))
            if number == turns[-1]:
                break
            if len(parts) > 1:
                exchange.share(number, part, after, before, time.monotonic() - started)
            else:
                before, after = after, before
    return after | own | {"shared": shared}
