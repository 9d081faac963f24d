"""The state of a long loop in one task, saved now and then so that the loop can be resumed."""

import contextlib
import time
from typing import Any

from mfpipe.store import Outputs, Step

WORK_PER_SAVE = 20  # The state is saved once the work since has taken this many times as long as saving it did.


class Saver:
    """Saves a loop's state to a step, with a block for each turn. Without a step, it does nothing."""

    def __init__(self, state: Step | None) -> None:
        self._state, self._due = state, 0.0
        self.reached = max(state.finished(), default=0) if state else 0

    def latest(self) -> dict[str, Any]:
        """What was saved after the turn `reached`, if anything."""
        if not self._state or not self.reached:
            return {}
        receipt = self._state.receipt(self.reached)
        return dict(receipt["facts"]) | {name: self._state.read_once(self.reached, name) for name in receipt["arrays"]}

    @property
    def due(self) -> bool:
        return self._state is not None and time.monotonic() >= self._due

    def save(self, turn: int, outputs: Outputs) -> None:
        if self._state:
            started = time.monotonic()
            self._state.write(turn, outputs)
            for earlier in self._state.finished() - {turn}:
                with contextlib.suppress(PermissionError):  # The latest state is the one that counts.
                    self._state.discard(earlier)
                self._state.free(earlier)
            self._due = started + WORK_PER_SAVE * (time.monotonic() - started)
