"""What one process remembers of the blocks that it has read, shared by its threads."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any


class BlockCache:
    """The most recently used values, up to `limit` bytes. Callers must not change them."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def get[T](self, key: Hashable, load: Callable[[], T], size: Callable[[T], int]) -> T:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
                return self._entries[key][0]
        value = load()
        self.put(key, value, size(value))
        return value

    def put(self, key: Hashable, value: Any, size: int) -> None:
        with self._lock:
            self._bytes += size - self._entries.pop(key, (None, 0))[1]
            self._entries[key] = value, size
        self.resize(self.limit)

    def resize(self, limit: int) -> None:
        with self._lock:
            self.limit = limit
            while self._bytes > limit:
                self._bytes -= self._entries.popitem(last=False)[1][1]

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._bytes = 0


class Resident:
    """One large value that all the tasks of a step use, such as a whole graph. It is built once in each process."""

    def __init__(self) -> None:
        self.limit = 0  # In bytes, for callers that can do without holding their value.
        self._held: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def get[T](self, key: Hashable, build: Callable[[], T]) -> T:
        with self._lock:
            if key not in self._held:
                self._held.clear()
                self._held[key] = build()
            return self._held[key]

    def clear(self) -> None:
        self._held = {}


blocks = BlockCache(limit=256 * 2**20)
resident = Resident()
index = Resident()  # A search index, which a stage may hold beside its resident value.
