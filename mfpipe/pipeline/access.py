"""Where a job may keep its checkpoints: in the store, under its lease, or else in a scratch store."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from mfpipe.errors import InputError
from mfpipe.execution.executor import Executor
from mfpipe.store import Store
from mfpipe.store.lease import Lease

_UNSEEN = "cannot see the store at {}. Put it on shared storage"


@dataclass(frozen=True)
class Access:
    """With a `scratch` store, the lease is not held and nothing new goes into the job's own store."""

    lease: Lease
    scratch: Store | None = None


@contextlib.contextmanager
def to_write(store: Store, executor: Executor, say: Callable[[str], None]) -> Iterator[Access]:
    """Wait for the lease."""
    store.create()
    lease = Lease(store.files)
    lease.acquire(say)
    with _holding(lease, store, executor) as access:
        yield access


@contextlib.contextmanager
def to_read(store: Store, executor: Executor, say: Callable[[str], None], wait: bool) -> Iterator[Access]:
    """Take the lease if that is possible, so that the work can be resumed and reused. Otherwise do without.

    With `wait`, a store that another run is writing to is waited for.
    """
    if not store.exists():
        store.create()
    lease = Lease(store.files)
    try:
        if wait:
            lease.acquire(say)
        held = wait or lease.try_acquire()
    except ConnectionError:
        raise
    except OSError:  # Read-only, or full.
        held = False
    with _holding(lease, store, executor) if held else _beside(lease, store, executor) as access:
        yield access


@contextlib.contextmanager
def _holding(lease: Lease, store: Store, executor: Executor) -> Iterator[Access]:
    try:
        executor.require(lease.seen, _UNSEEN.format(store.url))
        yield Access(lease)
    finally:
        lease.release()


@contextlib.contextmanager
def _beside(lease: Lease, store: Store, executor: Executor) -> Iterator[Access]:
    with _scratch_store() as scratch:
        scratch.create()
        executor.require(store.exists, _UNSEEN.format(store.url))
        try:
            executor.require(scratch.exists, f"cannot see {scratch.url}")
        except InputError as error:
            raise InputError(
                f"{error} The work goes there because {store.url} cannot be written. "
                "Set TMPDIR to a folder on shared storage, or leave out --scheduler."
            ) from None
        yield Access(lease, scratch)


@contextlib.contextmanager
def _scratch_store() -> Iterator[Store]:
    """In a temporary folder, or in memory where no folder can be written."""
    with contextlib.ExitStack() as stack:
        try:
            folder = tempfile.TemporaryDirectory(prefix="mfpipe-", ignore_cleanup_errors=True)
            scratch = Store.at(stack.enter_context(folder))
        except OSError:
            scratch = Store.in_memory()
            stack.callback(scratch.files.remove, "")
        yield scratch
