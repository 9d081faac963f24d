"""What runs tasks, and what every process does around one, wherever it runs."""

import gc
import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from numba.core import event

from mfpipe.execution.cost import Limits
from mfpipe.execution.machine import trim
from mfpipe.execution.threads import single_threaded
from mfpipe.store import cache

type Task = Callable[[int], Any]
type Done = Callable[[int, Any], None]

WINDOW = 1024  # The most tasks that a scheduler is given at once, however many blocks there are.


class Executor(Protocol):
    memory: int  # For each process.
    threads: int  # In each process.
    limits: Limits  # For the current stage.

    def count_processes(self) -> int:
        """Those that can run tasks now."""

    def require(self, check: Callable[[], Any], problem: str) -> None:
        """Stop, naming a worker and its `problem`, unless `check()` is true on every worker."""

    def run(self, task: Task, blocks: Sequence[int], done: Done) -> None:
        """Run `task(block)` for each block, and call `done(block, value)` in this thread as each one ends."""

    def forget(self) -> None:
        """Free what the tasks of a stage have kept in memory."""

    def close(self) -> None: ...


_gate = threading.Condition()
_running = 0


def run_task(task: Task, limits: Limits, block: int) -> Any:
    """Wait until the memory budget has room for one more task in this process, and run it."""
    global _running
    with _gate:
        _gate.wait_for(lambda: _running < limits.tasks)
        _running += 1
    try:
        cache.blocks.resize(limits.cache)
        cache.index.limit = limits.index
        with single_threaded():
            return task(block)
    finally:
        with _gate:
            _running -= 1
            _gate.notify_all()


def forget_cached() -> None:
    cache.resident.clear()
    cache.index.clear()
    cache.blocks.clear()
    trim()


class _AfterCompiling(event.Listener):
    """Compiling a kernel, as a first run does, leaves garbage that would count against the task that called it."""

    depth = 0  # Of kernels that call others. Numba compiles under a lock.

    def on_start(self, compiling: Any) -> None:
        self.depth += 1

    def on_end(self, compiling: Any) -> None:
        self.depth -= 1
        if not self.depth and _running:
            gc.collect()
            trim()


event.register("numba:compile", _AfterCompiling())
