"""Looking after a store."""

import contextlib
from typing import Any

from mfpipe.store import Checkpoint, DamageError, Store
from mfpipe.store.lease import Lease
from mfpipe.store.marker import MARKER, marked_format


def status(store: Store) -> dict[str, Any]:
    """The results and checkpoints in a store, and who is writing to it."""
    pointers, users = _pointers(store.require()), _users(store)
    checkpoints = [
        {
            "key": checkpoint.key,
            "stage": checkpoint.stage,
            "finished": checkpoint.finished,
            "blocks_done": sum(len(step.finished()) for step in checkpoint.steps().values()),
            "bytes": store.files.size(checkpoint.path),
            "used_by": users.get(checkpoint.key, []),
        }
        for checkpoint in store.checkpoints()
    ]
    results = [
        each["summary"] | {"source": each["source"]["address"], "finished": each["finished"]} for each in pointers
    ]
    return {"store": store.url, "writer": Lease(store.files).holder(), "results": results, "checkpoints": checkpoints}


def verify(store: Store) -> dict[str, Any]:
    """Read every finished checkpoint against its checksums. What is damaged is marked for the next run to repair."""
    keys = {each.key for each in store.require().checkpoints() if each.ever_finished}
    damaged = [] if marked_format(store.files) else [MARKER]
    for name in store.names():
        try:
            keys |= store.needed_by(name)
        except DamageError as damage:
            damaged.append(damage.path)
    for checkpoint in (Checkpoint(store.files, key) for key in sorted(keys)):
        if found := checkpoint.damage():
            checkpoint.report_damage()
            damaged += found
    return {"store": store.url, "ok": not damaged, "n_checkpoints": len(keys), "damaged": damaged}


def collect_garbage(store: Store, dry_run: bool) -> dict[str, Any]:
    """Free the checkpoints that no result needs. While a run is writing, it may need any of them, so nothing goes."""
    lease, freed = Lease(store.require().files), {}
    with contextlib.ExitStack() as stack:
        if not dry_run and lease.try_acquire():
            stack.callback(lease.release)
            writer = None
        else:
            writer = lease.holder() or (None if dry_run else "another process")
        users = _users(store)
        for checkpoint in [] if writer else [each for each in store.checkpoints() if each.key not in users]:
            freed[checkpoint.key] = store.files.size(checkpoint.path)
            if not dry_run:
                lease.confirm()
                checkpoint.clear()
    return {
        "store": store.url,
        "dry_run": dry_run,
        "writer": writer,
        "freed": list(freed),
        "bytes": sum(freed.values()),
    }


def _pointers(store: Store) -> list[dict[str, Any]]:
    return [store.pointer(name) or {} for name in store.names()]


def _users(store: Store) -> dict[str, list[str]]:
    """For each checkpoint that a result needs, the names of those results."""
    users: dict[str, list[str]] = {}
    for name in store.names():
        for key in store.needed_by(name):
            users.setdefault(key, []).append(name)
    return users
