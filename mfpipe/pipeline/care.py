"""Looking after a store."""

from typing import Any

from mfpipe.store import Store
from mfpipe.store.lease import Lease


def status(store: Store) -> dict[str, Any]:
    """The results and checkpoints in a store, and who is writing to it."""
    pointers = [store.pointer(name) or {} for name in store.require().names()]
    checkpoints = [
        {
            "key": checkpoint.key,
            "stage": checkpoint.stage,
            "finished": checkpoint.finished,
            "blocks_done": sum(len(step.finished()) for step in checkpoint.steps().values()),
            "bytes": store.files.size(checkpoint.path),
            "used_by": [each["summary"]["name"] for each in pointers if checkpoint.key in each["checkpoints"].values()],
        }
        for checkpoint in store.checkpoints()
    ]
    return {
        "store": store.url,
        "writer": Lease(store.files).holder(),
        "results": [
            each["summary"] | {"source": each["source"]["address"], "finished": each["finished"]} for each in pointers
        ],
        "checkpoints": checkpoints,
    }
