"""The right to write to a store. One run holds it at a time, and it lapses by itself.

Leases are numbered files. Whoever creates the next number, once the last has ended, is the writer. Creating a file
only if it is absent is atomic on a disk and on S3, so two runs cannot both win.
"""

import contextlib
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import psutil

from mfpipe.errors import MfpipeError
from mfpipe.store.files import DamageError, Files

TERM_SECONDS = 60.0


class Lease:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._number, self._token = 0, uuid.uuid4().hex
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._renew, name="mfpipe-lease", daemon=True)

    def holder(self) -> str | None:
        """Who is writing now, if anyone."""
        return self._holder_of(self._latest())

    def try_acquire(self) -> bool:
        latest = self._latest()
        if self._holder_of(latest):
            return False
        self._number = latest + 1
        try:
            self._save(time.time() + TERM_SECONDS, exclusive=True)
        except FileExistsError:
            if not self.seen():  # Otherwise our own write went through, and was then retried.
                return False
        if self._latest() != self._number:  # So slow that the number had been used and tidied away.
            return False
        self._files.remove(f"leases/{latest}.json")
        self._renewer.start()
        return True

    def acquire(self, say: Callable[[str], None]) -> None:
        """Wait for the lease."""
        waiting_for = None
        while not self.try_acquire():
            holder = self.holder()
            if holder and holder != waiting_for:
                say(f"Waiting for {holder}, which is writing to this store.")
                waiting_for = holder
            time.sleep(0.25)

    @property
    def seen(self) -> Callable[[], bool]:
        """A test, which can be sent to a worker, of whether this very lease is in the store as seen from there."""
        return partial(_has_token, self._files, f"leases/{self._number}.json", self._token)

    def confirm(self) -> None:
        if self._latest() != self._number:
            raise MfpipeError("This run stalled, and another took over the store. Run it again: it will resume.")

    def release(self) -> None:
        self._released.set()
        self._renewer.join()
        try:
            self._save(0)
        except OSError:  # A full disk. Removing needs no space.
            with contextlib.suppress(OSError):
                self._files.remove(f"leases/{self._number}.json")

    def _renew(self) -> None:
        while not self._released.wait(TERM_SECONDS / 6):
            with contextlib.suppress(OSError):
                self._save(time.time() + TERM_SECONDS)

    def _save(self, expires: float, exclusive: bool = False) -> None:
        lease = {"expires": expires, "machine": _machine(), "pid": os.getpid(), "started": _started(os.getpid())}
        self._files.save(f"leases/{self._number}.json", lease | {"token": self._token}, exclusive)

    def _latest(self) -> int:
        return max((int(name.removesuffix(".json")) for name in self._files.names("leases")), default=0)

    def _holder_of(self, number: int) -> str | None:
        try:
            lease = self._files.load(f"leases/{number}.json")
        except DamageError:
            return None
        if lease is None:
            return None
        alive = lease["expires"] > time.time()
        if alive and lease["machine"] == _machine():  # Here there is no need to wait for a dead holder's term.
            started = _started(lease["pid"])
            alive = started is not None and abs(started - lease["started"]) < 2
        return f"process {lease['pid']} on {lease['machine'][0]}" if alive else None


def _has_token(files: Files, path: str, token: str) -> bool:
    return bool((files.load(path) or {}).get("token") == token)


def _machine() -> list[Any]:
    """What tells whether a process id means the same here. Containers may share a host name."""
    namespace = "/proc/self/ns/pid"
    return [socket.gethostname(), os.readlink(namespace) if os.path.exists(namespace) else None]


def _started(pid: int) -> float | None:
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return float(process.create_time())
    return None
