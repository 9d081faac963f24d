"""A Dask client whose every wait ends if its scheduler is lost."""

import asyncio
import concurrent.futures
import contextlib
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from distributed import Client, Future
from distributed.client import ClosedClientError

from mfpipe.addresses import Address
from mfpipe.errors import InputError, MfpipeError

type Workers = dict[str, dict[str, Any]]  # What the scheduler knows of each worker, by address.

CONNECT_SECONDS = 15
SILENT_SECONDS = 35.0  # A scheduler that has not answered for this long is lost.
POLL_SECONDS = 1.0


class Connection:
    """Dask's own blocking calls wait for ever on a scheduler that has gone silent. These do not."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.client, self._owned = _connect(address)
        self.is_lost = False

    def start[T](self, call: Callable[[], Awaitable[T]]) -> concurrent.futures.Future[T]:
        """Make a call of the client on its event loop, where its methods return awaitables."""

        async def awaited() -> T:
            return await call()

        if self.is_lost or self.client.status != "running":
            raise self.lost()
        loop: Any = self.client.loop
        return asyncio.run_coroutine_threadsafe(awaited(), loop.asyncio_loop)

    def submit(self, task: Callable[[int], Any], blocks: Sequence[int]) -> list[Future]:
        try:
            return list(self.client.map(task, blocks, pure=False))
        except ClosedClientError:
            raise self.lost() from None

    def workers(self) -> Workers:
        """Raises if the scheduler is lost."""
        deadline = time.monotonic() + SILENT_SECONDS
        while time.monotonic() < deadline:
            request = self.start(lambda: self.client.scheduler.identity(n_workers=-1))
            while not ends_soon(request) and self.client.status == "running" and time.monotonic() < deadline:
                pass
            if not request.cancel() and not request.exception():
                return dict(request.result()["workers"])
            time.sleep(POLL_SECONDS / 10)
        raise self.lost()

    def wait[T](self, call: Callable[[], Awaitable[T]]) -> T:
        """The result of a call, however long it takes while the scheduler answers."""
        request = self.start(call)
        try:
            while not ends_soon(request):
                self.workers()
            if request.exception():
                self.workers()
            return request.result()
        finally:
            request.cancel()

    def broadcast(self, function: Callable[[], Any]) -> dict[str, Any]:
        """What the function returns or raises on each worker. A worker that leaves meanwhile is not waited for."""
        while asked := list(self.workers()):
            request = self.start(lambda: self.client.run(function, workers=asked, on_error="return"))
            try:
                while not ends_soon(request) and self.workers().keys() >= set(asked):
                    pass
                if self.workers().keys() >= set(asked):
                    return dict(request.result())
            finally:
                request.cancel()
        return {}

    def lost(self) -> MfpipeError:
        self.is_lost = True
        return MfpipeError(
            f"Lost the connection to the Dask scheduler at {self.address}. "
            "Once it is back, run the same command again: it will resume."
        )

    def close(self) -> None:
        if self._owned:
            with contextlib.suppress(OSError):
                self.client.close(timeout=1 if self.is_lost else CONNECT_SECONDS)


def ends_soon(request: concurrent.futures.Future[Any]) -> bool:
    return bool(concurrent.futures.wait([request], POLL_SECONDS).done)


def _connect(address: Address) -> tuple[Client, bool]:
    """A client, and whether it is ours to close. The user's own is preferred, since it may hold TLS settings."""
    security = None
    for client in list(Client._instances):  # Dask's only list that has the clients which are not the default.
        if client.status == "running" and getattr(client.scheduler, "address", None) == address.url:
            if not client.asynchronous:
                return client, False
            security = client.security
    try:
        return Client(address.url, security=security, set_as_default=False, timeout=CONNECT_SECONDS), True
    except (OSError, ValueError, TypeError, RuntimeError) as error:  # The last two are for missing TLS settings.
        advice = "Start it with `dask scheduler`. If it uses TLS, give its tls:// address"
        if address.url.startswith(("tls://", "wss://")):
            advice = "Check that it is running"
        raise InputError(
            f"Cannot reach a Dask scheduler at {address} ({address.scrub(str(error))}). {advice}, and set the "
            "certificates under distributed.comm.tls in Dask's configuration, or pass scheduler=client in Python."
        ) from None
