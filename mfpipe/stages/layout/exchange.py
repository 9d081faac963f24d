"""Tasks that run side by side, each on a part of the rows, show each other their points through the store.

Dask does not promise that tasks run at the same time. So a task waits only so long for the others, and then gives up.
"""

import contextlib
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass

from mfpipe.arrays import Array
from mfpipe.store import Checkpoint, DamageError, Step

PATIENCE_SECONDS = 20.0  # For the others, beyond ten times what a task's own step took.
SHORTEST_NAP, LONGEST_NAP = 0.001, 0.2  # In seconds, between looks at the store.


class StalledError(Exception):
    """Another task did not show its points: its worker has died, or is busy."""


@dataclass(frozen=True)
class Exchange:
    """A folder with a step for each turn, which has a block for each part."""

    folder: Step
    rows: list[slice]  # Of each part.
    patience: float

    def share(self, turn: int, part: int, own: dict[str, Array], whole: dict[str, Array], seconds: float) -> None:
        """Show a part's `own` arrays, which took so many seconds, and fill in the `whole` ones from all parts."""
        step = self._step(turn)
        step.write(part, own)
        deadline = time.monotonic() + self.patience + 10 * seconds
        for other, rows in enumerate(self.rows):
            for name, array in whole.items():
                array[:, rows] = own[name] if other == part else self._wait_for(step, other, name, deadline)
        self._step(turn - 1).free(part)  # All the others have read it, since they have taken this turn.

    def _step(self, turn: int) -> Step:
        return Step(self.folder.files, f"{self.folder.path}/{turn}")

    def _wait_for(self, step: Step, part: int, name: str, deadline: float) -> Array:
        started = time.monotonic()
        while part not in step.finished():
            if time.monotonic() > deadline or not self.folder.finished():
                raise StalledError
            time.sleep(min(max(SHORTEST_NAP, (time.monotonic() - started) / 10), LONGEST_NAP))
        try:
            return step.read_once(part, name)
        except DamageError:  # It has been freed, so this task is running a second time.
            raise StalledError from None


@contextlib.contextmanager
def exchanging(checkpoint: Checkpoint, rows: list[slice]) -> Iterator[Exchange]:
    """An exchange for one round of tasks. Any that still wait when it ends stop at once."""
    folder = checkpoint.step(f"exchange-{uuid.uuid4().hex}")
    if len(rows) > 1:
        folder.write(0, {})
    try:
        yield Exchange(folder, rows, PATIENCE_SECONDS)
    finally:
        with contextlib.suppress(OSError):  # A task may still be writing. The rest goes when the stage ends.
            folder.discard(0)
            folder.files.tidy(folder.path)
