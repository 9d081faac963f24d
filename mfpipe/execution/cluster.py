"""Dask tasks on a running cluster. Workers get addresses, and share only the store and the input."""

import contextlib
import pickle
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from distributed import Client, KilledWorker, as_completed, default_client

from mfpipe.arrays import tiles
from mfpipe.errors import InputError, MfpipeError
from mfpipe.execution.cost import CACHE_BYTES, Limits
from mfpipe.execution.executor import WINDOW, Done, Task, forget_cached, run_task
from mfpipe.execution.machine import default_memory, free_promptly

PAUSE_SHARE = 0.8  # Of its memory limit, at which Dask pauses a worker.


class ClusterExecutor:
    def __init__(self, address: str, say: Callable[[str], None]) -> None:
        self._client, self._owned = _connect(address)
        if not self._client.nthreads():
            say(f"Waiting for a worker to join {address}.")
        while not (workers := self._client.scheduler_info(n_workers=-1)["workers"]):
            time.sleep(0.2)
        self.threads = max(worker["nthreads"] for worker in workers.values())
        self.memory = min(
            int(PAUSE_SHARE * (worker["memory_limit"] or 0)) or default_memory() for worker in workers.values()
        )
        self._client.run(_portable(free_promptly), on_error="ignore")  # Dask's own setting maps every array afresh.
        self.limits = Limits(self.threads, CACHE_BYTES)

    def require(self, check: Callable[[], Any], problem: str) -> None:
        """Stop unless every worker has this mfpipe, and `check()` is true there."""
        answers = self._client.run(_portable(check), on_error="return")
        for worker, answer in answers.items():
            if isinstance(answer, ImportError):
                raise InputError(f"The Dask worker {worker} {answer}")
            if isinstance(answer, Exception) or not answer:
                raise InputError(f"The Dask worker {worker} {problem}" + (f" ({answer})." if answer else "."))

    def run(self, task: Task, blocks: Sequence[int], done: Done) -> None:
        portable = _portable(partial(run_task, task, self.limits))
        for window in tiles(len(blocks), WINDOW):
            block_of = dict(zip(self._client.map(portable, blocks[window], pure=False), blocks[window], strict=True))
            try:
                for future, value in as_completed(list(block_of), with_results=True, loop=self._client.loop):
                    done(block_of.pop(future), value)
            except KilledWorker as error:
                raise MfpipeError(f"Workers keep dying in one task, perhaps for lack of memory: {error}") from None
            except ImportError as error:
                raise InputError(f"A Dask worker that joined late {error}") from None
            finally:
                with contextlib.suppress(Exception):  # The scheduler may be what failed.
                    self._client.cancel(list(block_of))

    def forget(self) -> None:
        with contextlib.suppress(OSError):
            self._client.run(_portable(forget_cached), on_error="ignore")

    def close(self) -> None:
        forget_cached()
        if self._owned:
            self._client.close()


def _connect(address: str) -> tuple[Client, bool]:
    """A client, and whether it is ours to close. The user's own is preferred, since it may hold TLS settings."""
    with contextlib.suppress(ValueError):
        if (client := default_client()).scheduler.address == address:
            return client, False
    try:
        return Client(address, set_as_default=False, timeout=15), True
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address} ({error}). Start it with `dask scheduler`."
        ) from None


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
