"""Dask tasks on threads of this process."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

from mfpipe.arrays import tiles
from mfpipe.execution.threads import single_threaded
from mfpipe.store import cache

Task = Callable[[int], Any]
Done = Callable[[int, Any], None]

WINDOW = 1024  # The most tasks that a scheduler is given at once.


class Executor(Protocol):
    def run(self, task: Task, blocks: Sequence[int], done: Done) -> None:
        """Run `task(block)` for each block, and call `done(block, value)` in this thread as each one ends."""

    def forget(self) -> None:
        """Free what the tasks of a stage have kept in memory."""

    def close(self) -> None: ...


def run_task(task: Task, block: int) -> Any:
    with single_threaded():
        return task(block)


class LocalExecutor:
    def __init__(self, workers: int) -> None:
        self._pool = ThreadPoolExecutor(workers, thread_name_prefix="mfpipe")

    def run(self, task: Task, blocks: Sequence[int], done: Done) -> None:
        import dask
        import dask.threaded

        def finished(key: tuple[str, int], value: Any, *_: Any) -> None:
            done(key[1], value)

        def run_block(block: int) -> Any:
            return run_task(task, block)

        for window in tiles(len(blocks), WINDOW):
            graph: dict[Any, Any] = {("block", block): (run_block, block) for block in blocks[window]}
            dask.threaded.get(graph, list(graph), pool=self._pool, callbacks=[(None, None, None, finished, None)])

    def forget(self) -> None:
        cache.resident.clear()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        cache.resident.clear()
        cache.blocks.clear()
