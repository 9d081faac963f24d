"""What a stage is given to do its work with."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from mfpipe.arrays import tiles
from mfpipe.errors import InputError
from mfpipe.execution.cost import MIB, Cost, Limits, Size
from mfpipe.execution.executor import Executor
from mfpipe.execution.monitor import Monitor
from mfpipe.store import Checkpoint, Outputs, Step
from mfpipe.store.step import Receipt


@dataclass
class Job:
    """Runs the steps of one stage into its checkpoint, and skips the blocks that an earlier attempt finished."""

    checkpoint: Checkpoint
    executor: Executor
    monitor: Monitor
    size: Size
    steps: dict[str, int] = field(default_factory=dict)

    def map(self, name: str, n_blocks: int, task: Callable[..., Outputs], *args: Any, keep: bool = True) -> Step:
        """Store `task(*args, block)` for each block. Without `keep`, the step is freed when the stage ends.

        Progress is shown under the name up to its first dot.
        """
        step = self.checkpoint.step(name)
        finished = step.finished()
        blocks = [block for block in range(n_blocks) if block not in finished]
        self._run(name, partial(_store_outputs, step, task, args), blocks, n_blocks, step.remember)
        if keep:
            self.keep(name, n_blocks)
        return step

    def map_batches(
        self, name: str, n_blocks: int, batch: int, task: Callable[..., Iterable[Outputs]], *args: Any
    ) -> Step:
        """As `map` without `keep`, but `task(*args, blocks)` gives the outputs of up to `batch` blocks.

        This is for tasks that read much besides their own blocks. A block's outputs must not depend on its batch.
        """
        step = self.checkpoint.step(name)
        finished = step.finished()
        blocks = [block for block in range(n_blocks) if block not in finished]
        batches = [blocks[span] for span in tiles(len(blocks), batch)]

        def remember(number: int, receipts: list[Receipt]) -> None:
            for block, receipt in zip(batches[number], receipts, strict=True):
                step.remember(block, receipt)

        self._run(
            name, partial(_store_batch, step, task, args, batches), list(range(len(batches))), len(batches), remember
        )
        return step

    def keep(self, name: str, n_blocks: int) -> None:
        """Make a finished step part of the checkpoint."""
        self.steps[name] = n_blocks

    def once(self, name: str, task: Callable[..., Outputs], *args: Any, keep: bool = True) -> Step:
        """Store `task(*args)` as the only block of a step."""
        return self.map(name, 1, partial(_without_block, task), args, keep=keep)

    def put(self, name: str, outputs: Outputs) -> None:
        """Store what this process already holds, as the only block of a step."""
        self.checkpoint.step(name).write(0, outputs)
        self.keep(name, 1)

    def ask(self, name: str, n_blocks: int, task: Callable[..., Any], *args: Any) -> list[Any]:
        """The small values `task(*args, block)`, which are not stored."""
        answers: list[Any] = [None] * n_blocks
        self._run(name, partial(task, *args), list(range(n_blocks)), n_blocks, answers.__setitem__)
        return answers

    def limit(self, cost: Cost) -> None:
        """From here on, run only as many tasks at once as fit, now that their cost is known."""
        if cost.task > self.size.room:
            more = math.ceil((cost.task - self.size.room) / MIB)
            raise InputError(
                f"One task of the {self.checkpoint.stage} stage turns out to need {more:,} MiB more memory than the "
                "budget leaves. Raise --memory, or each worker's --memory-limit, or pass --fit-rows to fit on a sample."
            )
        self.executor.limits = Limits.within(self.size, cost)

    def one_task_to_a_process(self) -> int:
        """From here on, each task has a process to itself. Returns how many threads it may use there."""
        n_threads = self.executor.limits.tasks
        self.executor.limits = replace(self.executor.limits, tasks=1)
        return n_threads

    def start_over_unless(self, name: str, value: Any, *steps: str) -> None:
        """Drop what an earlier attempt left of some steps, unless it made them from the same JSON value."""
        files, folder = self.checkpoint.files, self.checkpoint.path
        if files.load(f"{folder}/{name}.json") != value:
            for step in steps:
                files.remove(f"{folder}/{step}")
            files.save(f"{folder}/{name}.json", value)

    def _run(
        self, name: str, task: Callable[[int], Any], blocks: list[int], total: int, take: Callable[[int, Any], None]
    ) -> None:
        name, count = name.partition(".")[0], total - len(blocks)

        def done(block: int, value: Any) -> None:
            nonlocal count
            take(block, value)
            count += 1
            self.monitor.progress(name, count, total)

        if blocks:
            self.monitor.progress(name, count, total)
            self.executor.run(task, blocks, done)


def _store_outputs(step: Step, task: Callable[..., Outputs], args: tuple[Any, ...], block: int) -> Receipt:
    return step.write(block, task(*args, block))


def _store_batch(
    step: Step, task: Callable[..., Iterable[Outputs]], args: tuple[Any, ...], batches: list[list[int]], number: int
) -> list[Receipt]:
    blocks = batches[number]
    return [step.write(block, outputs) for block, outputs in zip(blocks, task(*args, blocks), strict=True)]


def _without_block(task: Callable[..., Outputs], args: tuple[Any, ...], block: int) -> Outputs:
    return task(*args)
