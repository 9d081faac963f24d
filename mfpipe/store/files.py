"""Whole files in a store, on disk, in memory or on object storage. A file appears complete or not at all."""

import contextlib
import errno
import json
import os
import uuid
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import fsspec
import google_crc32c
import numpy as np
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from mfpipe.arrays import Array
from mfpipe.errors import InputError, MfpipeError


class DamageError(MfpipeError):
    """A stored file is missing or does not match its checksum. `args[0]` is its path in the store."""

    @property
    def path(self) -> str:
        return str(self.args[0])

    def __str__(self) -> str:
        return f"{self.path} in the store is damaged or missing. Repeat the `mfpipe run` that made it, to recompute it."


@dataclass(frozen=True)
class Files:
    """The files below one address.

    What a process has read is cached under `view`, so a new `Files` sees the store afresh, on every worker.
    """

    url: str
    view: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __reduce__(self) -> tuple[Any, ...]:
        return Files, (self.url, self.view)  # A worker connects with its own credentials.

    @cached_property
    def _located(self) -> tuple[fsspec.AbstractFileSystem, str]:
        try:
            return fsspec.url_to_fs(self.url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise InputError(f"Cannot open {self.url}: {error}. For s3://, install mfpipe's s3 extra.") from None

    @property
    def fs(self) -> fsspec.AbstractFileSystem:
        return self._located[0]

    @property
    def local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def locate(self, path: str) -> str:
        return f"{self._located[1]}/{path}".rstrip("/")

    def read(self, path: str, start: int, stop: int) -> Array:
        """A range of a file's bytes; fewer if the file is too short."""
        if self.local:
            return np.fromfile(self.locate(path), np.uint8, count=stop - start, offset=start)
        try:
            return np.frombuffer(bytearray(self.fs.cat_file(self.locate(path), start=start, end=stop)), np.uint8)
        except OSError as error:
            if error.errno != errno.EINVAL:  # S3's answer to a range that starts past the end.
                raise
            return np.empty(0, np.uint8)

    def write(self, path: str, *parts: Any, exclusive: bool = False) -> None:
        """Write the joined buffers. With `exclusive`, raise FileExistsError if another writer came first."""
        target = self.locate(path)
        if not self.local:
            self.fs.pipe_file(target, b"".join(parts), mode="create" if exclusive else "overwrite")
            return
        os.makedirs(os.path.dirname(target), exist_ok=True)
        partial = f"{target}.{uuid.uuid4().hex}.partial"
        try:
            with open(partial, "wb") as file:
                file.writelines(parts)
            (os.link if exclusive else os.replace)(partial, target)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(partial)

    def load(self, path: str) -> Any:
        """A document written by `save`, or None if there is none."""
        try:
            sealed = json.loads(self.fs.cat_file(self.locate(path)))
            if sealed["crc32c"] == _seal(sealed["content"]):
                return sealed["content"]
        except FileNotFoundError:
            return None
        except ValueError, KeyError, TypeError:
            pass
        raise DamageError(path)

    def save(self, path: str, content: Any, exclusive: bool = False) -> None:
        """Write a JSON document with a checksum of its own."""
        self.write(path, json.dumps({"crc32c": _seal(content), "content": content}).encode(), exclusive=exclusive)

    def names(self, path: str) -> list[str]:
        """What a folder holds, without files that are still being written."""
        if isinstance(self.fs, MemoryFileSystem):
            skipped = len(self.locate(path)) + 1
            return sorted({file[skipped:].partition("/")[0] for file in self._in_memory(path)} - {""})
        try:
            found = self.fs.ls(self.locate(path), detail=False)
        except FileNotFoundError:
            return []
        return sorted(name.rstrip("/").rpartition("/")[2] for name in found if not name.endswith(".partial"))

    def exists(self, path: str) -> bool:
        return bool(self.fs.isfile(self.locate(path)))

    def dump(self) -> dict[str, bytes]:
        """Every file of a store in memory, by its path."""
        return {path.removeprefix(f"{self.locate('')}/"): self.fs.cat_file(path) for path in self._in_memory("")}

    def size(self, path: str) -> int:
        return sum(entry["size"] for entry in self.fs.find(self.locate(path), detail=True).values())

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            if isinstance(self.fs, MemoryFileSystem):
                for file in self._in_memory(path):
                    self.fs.rm_file(file)
            else:
                self.fs.rm(self.locate(path), recursive=True)

    def _in_memory(self, path: str) -> list[str]:
        """The files at or below a path. fsspec would scan every store in memory once for each file that it removes."""
        prefix = f"{self.locate(path)}/"
        return [file for file in list(self.fs.store) if file.startswith(prefix) or file == prefix[:-1]]


def _seal(content: Any) -> int:
    return int(google_crc32c.value(json.dumps(content).encode()))
