"""Dask tasks on a running cluster. Workers get addresses, and share only the store and the input."""

import pickle
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from distributed import KilledWorker

from mfpipe.addresses import Address
from mfpipe.arrays import tiles
from mfpipe.errors import InputError, MfpipeError
from mfpipe.execution.allocator import freeing_promptly
from mfpipe.execution.connection import Connection, Workers
from mfpipe.execution.cost import CACHE_BYTES, Limits
from mfpipe.execution.executor import WINDOW, Done, Task, forget_cached, run_task
from mfpipe.execution.machine import default_memory
from mfpipe.execution.window import Window

PAUSE_SHARE = 0.8  # Of its memory limit, at which Dask pauses a worker.


class ClusterExecutor:
    """`memory` is the budget of each worker, in bytes. A worker's own limit holds where that is smaller."""

    def __init__(self, address: str | Address, say: Callable[[str], None], memory: int | None = None) -> None:
        self._cluster, self._say = Connection(Address(address)), say
        try:
            # An adaptive cluster grows only for a task, and keeps a worker for as long as the task's result is held.
            self._demand = self._cluster.submit(abs, [0])
            workers = self._first_workers()
        except BaseException:
            self.close()
            raise
        self.threads = max(worker["nthreads"] for worker in workers.values())
        self.memory = min(worker_budget(worker["memory_limit"], memory) for worker in workers.values())
        self.limits = Limits(self.threads, CACHE_BYTES)

    def _first_workers(self) -> Workers:
        """There is no time limit, since workers may be in a batch system's queue."""
        if not self._cluster.workers():
            self._say(f"Waiting for a worker to join {self._cluster.address}.")
        while not (workers := self._cluster.workers()):
            time.sleep(0.2)
        return workers

    def count_processes(self) -> int:
        return max(1, len(self._cluster.workers()))

    def require(self, check: Callable[[], Any], problem: str) -> None:
        """Stop unless every worker has this mfpipe, and `check()` is true there."""
        for worker, answer in self._cluster.broadcast(_portable(check)).items():
            if isinstance(answer, ImportError):
                raise InputError(f"The Dask worker {worker} {answer}")
            if isinstance(answer, Exception) or not answer:
                raise InputError(f"The Dask worker {worker} {problem}" + (f" ({answer})." if answer else "."))

    def run(self, task: Task, blocks: Sequence[int], done: Done) -> None:
        portable = _portable(partial(_run_on_worker, task, self.limits))
        for window in tiles(len(blocks), WINDOW):
            try:
                Window(self._cluster, portable, self._say).run(blocks[window], done)
            except KilledWorker as error:
                raise MfpipeError(f"Workers keep dying in one task, perhaps for lack of memory: {error}") from None
            except ImportError as error:
                raise InputError(f"A Dask worker that joined late {error}") from None

    def forget(self) -> None:
        self._cluster.broadcast(_portable(forget_cached))

    def close(self) -> None:
        forget_cached()
        self._demand = []
        self._cluster.close()


def worker_budget(limit: int | None, memory: int | None) -> int:
    """The bytes to plan for on a worker with this Dask limit, given the user's budget. Either may be absent."""
    before_pausing = int(PAUSE_SHARE * limit) if limit else None
    bounds = [bound for bound in (before_pausing, memory) if bound]
    return min(bounds) if bounds else default_memory()


def _run_on_worker(task: Task, limits: Limits, block: int) -> Any:
    """The worker has its own settings back after each task, so even a client that is killed leaves it as it was."""
    with freeing_promptly:
        return run_task(task, limits, block)


def _portable(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function in a wrapper that unpickles without mfpipe. So the scheduler needs none, and a worker that lacks the
    right one can say so."""
    payload, wanted = pickle.dumps(function), sys.modules["mfpipe"].__version__

    def mfpipe(*args: Any) -> Any:
        try:
            from mfpipe import __version__ as found
        except ImportError as error:
            raise ImportError(f"cannot import mfpipe ({error}). Install mfpipe {wanted} on every worker.") from None
        if found != wanted:
            raise ImportError(f"has mfpipe {found}, but this is {wanted}. Install the same version on every worker.")
        return pickle.loads(payload)(*args)

    return mfpipe
