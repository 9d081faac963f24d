"""Dask tasks on threads of this process."""

import contextlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask.threaded
from dask.system import CPU_COUNT

from mfpipe.arrays import tiles
from mfpipe.execution.allocator import freeing_promptly
from mfpipe.execution.cost import CACHE_BYTES, MIB, Limits
from mfpipe.execution.executor import WINDOW, Done, Task, forget_cached, run_task
from mfpipe.execution.machine import default_memory


class LocalExecutor:
    def __init__(self, threads: int | None = None, memory: int | None = None) -> None:
        self.memory = memory or default_memory()
        self.threads = max(1, min(threads or CPU_COUNT, self.memory // (128 * MIB)))  # An idle thread keeps some too.
        self._borrowed = contextlib.ExitStack()
        if memory:
            self._borrowed.enter_context(freeing_promptly)
        self.limits = Limits(self.threads, CACHE_BYTES)
        self._pool = ThreadPoolExecutor(self.threads, thread_name_prefix="mfpipe")

    def count_processes(self) -> int:
        return 1

    def require(self, check: Callable[[], Any], problem: str) -> None:
        """The workers are this process."""

    def run(self, task: Task, blocks: Sequence[int], done: Done) -> None:
        def finished(key: tuple[str, int], value: Any, *_: Any) -> None:
            done(key[1], value)

        def run_block(block: int) -> Any:
            return run_task(task, self.limits, block)

        for window in tiles(len(blocks), WINDOW):
            graph: dict[Any, Any] = {("block", block): (run_block, block) for block in blocks[window]}
            dask.threaded.get(graph, list(graph), pool=self._pool, callbacks=[(None, None, None, finished, None)])

    def forget(self) -> None:
        forget_cached()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        forget_cached()
        self._borrowed.close()
