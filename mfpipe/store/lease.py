"""The right to write to a store. One run holds it at a time, and it lapses by itself.

Leases are numbered files. Whoever creates the next number, once the last has ended, is the writer. Creating a file
only if it is absent is atomic on a disk and on S3, so two runs cannot both win.
"""

import contextlib
import dataclasses
import errno
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import psutil

from mfpipe.errors import InputError, MfpipeError
from mfpipe.store.files import DamageError, Files

TERM_SECONDS = 60.0
CLAIM_SECONDS = 3.0  # How long a lease may stay empty before it counts as damaged.


class ReadOnlyError(InputError, PermissionError):
    """The lease cannot be written, and so neither can the store."""


class Lease:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._once = dataclasses.replace(files, patience=0)  # For writes that a run can do without.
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
            self._save(self._files, time.time() + TERM_SECONDS, exclusive=True)
        except FileExistsError:
            if not self.seen():  # Otherwise our own write went through, and was then retried.
                return False
        except OSError as error:
            if not isinstance(error, PermissionError) and error.errno != errno.EROFS:
                raise
            raise ReadOnlyError(
                f"Cannot write to the store at {self._files.url} ({error.strerror or error}). "
                "Check your access, or pass another --store."
            ) from None
        if self._latest() != self._number:  # So slow that the number had been used and tidied away.
            return False
        self._files.tidy(f"leases/{latest}.json")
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
            self._save(self._once, 0)
        except ConnectionError:  # The lease will lapse.
            return
        except OSError:  # A full disk. Removing needs no space.
            with contextlib.suppress(OSError):
                self._once.remove(f"leases/{self._number}.json")

    def _renew(self) -> None:
        pause = TERM_SECONDS / 6
        while not self._released.wait(pause):
            try:
                self._save(self._once, time.time() + TERM_SECONDS)
                pause = TERM_SECONDS / 6
            except OSError:
                pause = TERM_SECONDS / 60

    def _save(self, files: Files, expires: float, exclusive: bool = False) -> None:
        lease = {"expires": expires, "machine": _machine(), "pid": os.getpid(), "started": _started(os.getpid())}
        files.save(f"leases/{self._number}.json", lease | {"token": self._token}, exclusive)

    def _latest(self) -> int:
        return max(self._files.numbers("leases"), default=0)

    def _holder_of(self, number: int) -> str | None:
        lease = _read(self._files, f"leases/{number}.json")
        if lease is None:
            return None
        alive = lease["expires"] > time.time()
        if alive and lease["machine"] == _machine():  # Here there is no need to wait for a dead holder's term.
            started = _started(lease["pid"])
            alive = started is not None and abs(started - lease["started"]) < 2
        return f"process {lease['pid']} on {lease['machine'][0]}" if alive else None


def _has_token(files: Files, path: str, token: str) -> bool:
    return bool((_read(files, path) or {}).get("token") == token)


def _read(files: Files, path: str) -> Any:
    """A lease, or None if it is missing or damaged. On a disk without hard links, a new one is empty for a moment."""
    deadline = time.monotonic() + CLAIM_SECONDS
    while files.local and files.content(path) == b"" and time.monotonic() < deadline:
        time.sleep(0.02)
    with contextlib.suppress(DamageError):
        return files.load(path)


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
