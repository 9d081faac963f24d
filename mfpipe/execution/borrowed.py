"""Settings of the whole process, which are changed only for as long as some work needs them."""

import contextlib
import threading
from collections.abc import Callable


class Borrowed:
    """A context that threads share. The first to enter makes a change, and the last to leave undoes it."""

    def __init__(self, change: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
        self._change = change
        self._lock = threading.Lock()
        self._users = 0
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(self._change())
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()
