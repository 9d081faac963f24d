"""Some tasks on a cluster, followed until each has ended or none can."""

import concurrent.futures
import contextlib
import queue
import time
from collections.abc import Callable, Sequence
from typing import Any

from dask.utils import format_bytes
from distributed import Future

from mfpipe.errors import MfpipeError
from mfpipe.execution import connection
from mfpipe.execution.connection import Connection, Workers
from mfpipe.execution.executor import Done, Task

MOVE_SECONDS = 5.0  # After which a paused worker's tasks go to other workers.
PAUSED_SECONDS = 30.0  # After which a cluster whose workers are all paused is given up.


class Window:
    def __init__(self, cluster: Connection, task: Task, say: Callable[[str], None]) -> None:
        self._cluster, self._task, self._say = cluster, task, say
        self._pending: dict[concurrent.futures.Future[Any], tuple[int, Future]] = {}
        self._ended: queue.SimpleQueue[concurrent.futures.Future[Any]] = queue.SimpleQueue()

    def run(self, blocks: Sequence[int], done: Done) -> None:
        try:
            self._submit(blocks)
            while self._pending:
                request = self._next()
                block, future = self._pending[request]
                done(block, self._value(request, future))
                del self._pending[request]
        finally:
            with contextlib.suppress(MfpipeError):  # The scheduler may be what failed.
                self._withdraw(list(self._pending))

    def _submit(self, blocks: Sequence[int]) -> None:
        for block, future in zip(blocks, self._cluster.submit(self._task, blocks), strict=True):
            request = self._cluster.start(future.result)
            self._pending[request] = block, future
            request.add_done_callback(self._ended.put)

    def _withdraw(self, requests: list[concurrent.futures.Future[Any]]) -> list[int]:
        """Cancel some tasks, and return their blocks."""
        entries = [self._pending.pop(request) for request in requests]
        for request in requests:
            request.cancel()
        if entries:
            futures = [future for _, future in entries]
            self._cluster.wait(lambda: self._cluster.client.cancel(futures))
        return [block for block, _ in entries]

    def _value(self, request: concurrent.futures.Future[Any], future: Future) -> Any:
        if future.status == "error" or not (request.cancelled() or request.exception()):
            return request.result()
        self._cluster.workers()  # A lost scheduler is the likeliest cause.
        if request.cancelled() or future.cancelled():
            raise MfpipeError(
                f"The Dask scheduler at {self._cluster.address} dropped this run's tasks: it was restarted, or they "
                "were cancelled. Run the same command again: it will resume."
            )
        return request.result()

    def _next(self) -> concurrent.futures.Future[Any]:
        """The next task to end. Until one does, look for a reason why none could."""
        stuck_since: dict[str, float] = {}
        had_workers = True
        while True:
            with contextlib.suppress(queue.Empty):
                while (request := self._ended.get(timeout=connection.POLL_SECONDS)) not in self._pending:
                    pass  # It was withdrawn.
                return request
            workers, now = self._cluster.workers(), time.monotonic()
            if had_workers and not workers:
                self._say(f"Waiting for a worker to join {self._cluster.address}.")
            had_workers = bool(workers)
            stuck_since = {name: stuck_since.get(name, now) for name, each in workers.items() if _is_stuck(each)}
            if workers and len(stuck_since) == len(workers) and now - max(stuck_since.values()) > PAUSED_SECONDS:
                raise _all_paused(workers)
            if any(worker["status"] == "running" for worker in workers.values()):
                self._move_from([name for name, since in stuck_since.items() if now - since > MOVE_SECONDS])

    def _move_from(self, names: list[str]) -> None:
        """Dask gives a paused worker no more tasks, but may leave it those that it has."""
        if not names:
            return
        held = self._cluster.wait(self._cluster.client.processing)
        keys = {key for name in names for key in held.get(name, ())}
        if stuck := [request for request, (_, future) in self._pending.items() if future.key in keys]:
            self._submit(self._withdraw(stuck))


def _is_stuck(worker: dict[str, Any]) -> bool:
    """A paused worker that is still in a task may free that task's memory, and go on."""
    counts = worker["metrics"].get("task_counts", {})
    return worker["status"] == "paused" and not (counts.get("executing") or counts.get("long-running"))


def _all_paused(workers: Workers) -> MfpipeError:
    name, worker = next(iter(workers.items()))
    held, limit = format_bytes(worker["metrics"].get("memory", 0)), format_bytes(worker["memory_limit"] or 0)
    return MfpipeError(
        f"Every Dask worker has been paused for {PAUSED_SECONDS:.0f} seconds, as happens when memory runs short: "
        f"{name} holds {held} of its {limit}. Free what the workers hold, restart them, or raise their "
        "--memory-limit. Then run the same command again: it will resume."
    )
