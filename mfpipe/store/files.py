"""Whole files in a store, on disk, in memory or on object storage. A file appears complete or not at all."""

import contextlib
import errno
import glob
import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import fsspec
import google_crc32c
import numpy as np
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFile, MemoryFileSystem

from mfpipe.arrays import Array
from mfpipe.errors import InputError, MfpipeError
from mfpipe.store.disk import PARTIAL, write_whole
from mfpipe.store.patience import OutageError, http_status, is_passing, patiently

_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


class DamageError(MfpipeError):
    """A stored file is missing or does not match its checksum. `args` are its `path` and, if known, its `store`."""

    @property
    def path(self) -> str:
        return str(self.args[0])

    @property
    def store(self) -> str | None:
        """The address of the store that holds the file. One job may read from several."""
        return str(self.args[1]) if len(self.args) > 1 else None

    def __str__(self) -> str:
        return f"{self.path} in the store is damaged or missing. Repeat the `mfpipe run` that made it, to recompute it."


@dataclass(frozen=True)
class Files:
    """The files below one address.

    What a process has read is cached under `view`, so a new `Files` sees the store afresh, on every worker.
    A request to object storage is repeated through passing faults, for `patience` seconds if that is given.
    """

    url: str
    view: str = field(default_factory=lambda: uuid.uuid4().hex)
    patience: float | None = field(default=None, compare=False)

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
            raw = self._ask(self.fs.cat_file, self.locate(path), start=start, end=stop)
        except OSError as error:
            if error.errno != errno.EINVAL:  # S3's answer to a range that starts past the end.
                raise
            return np.empty(0, np.uint8)
        return np.frombuffer(bytearray(raw), np.uint8)

    def content(self, path: str) -> bytes | None:
        """All of a file, or None if there is none."""
        try:
            return self._ask(self.fs.cat_file, self.locate(path))
        except _ABSENT:
            return None

    def write(self, path: str, *parts: Any, exclusive: bool = False) -> None:
        """Write the joined buffers. With `exclusive`, raise FileExistsError if another writer came first."""
        target = self.locate(path)
        if self.local:
            write_whole(target, parts, exclusive)
            return
        if isinstance(self.fs, MemoryFileSystem):
            self._write_in_memory(target, b"".join(parts), exclusive)
            return
        try:
            self._ask(self.fs.pipe_file, target, b"".join(parts), mode="create" if exclusive else "overwrite")
        except OSError as error:
            if exclusive and http_status(error) == 412:  # s3fs knows this answer only in Amazon's wording.
                raise FileExistsError(target) from None
            raise

    def load(self, path: str) -> Any:
        """A document written by `save`, or None if there is none."""
        if (raw := self.content(path)) is None:
            return None
        with contextlib.suppress(ValueError, KeyError, TypeError):
            sealed = json.loads(raw)
            if sealed["crc32c"] == _seal(sealed["content"]):
                return sealed["content"]
        raise DamageError(path, self.url)

    def save(self, path: str, content: Any, exclusive: bool = False) -> None:
        """Write a JSON document with a checksum of its own."""
        self.write(path, json.dumps({"crc32c": _seal(content), "content": content}).encode(), exclusive=exclusive)

    def names(self, path: str) -> list[str]:
        """What a folder holds, without files that are still being written."""
        if isinstance(self.fs, MemoryFileSystem):
            skipped = len(self.locate(path)) + 1
            return sorted({file[skipped:].partition("/")[0] for file in self._in_memory(path)} - {""})
        return sorted(name for name in self._list(path) if not name.endswith(PARTIAL))

    def folders(self, path: str) -> list[str]:
        """Those of a folder's `names` that are folders."""
        if isinstance(self.fs, MemoryFileSystem):
            below = (file[len(self.locate(path)) + 1 :] for file in self._in_memory(path))
            return sorted({file.partition("/")[0] for file in below if "/" in file})
        return sorted(self._list(path, only_folders=True))

    def numbers(self, path: str) -> set[int]:
        """The N of each N.json in a folder. Anything else there is a stray."""
        stems = (name.removesuffix(".json") for name in self.names(path) if name.endswith(".json"))
        return {int(stem) for stem in stems if stem.isdecimal() and str(int(stem)) == stem}

    def exists(self, path: str) -> bool:
        """Whether it is a file."""
        if self.local or isinstance(self.fs, MemoryFileSystem):
            return bool(self.fs.isfile(self.locate(path)))
        try:  # fsspec's `isfile` takes a lost connection for a "no".
            return bool(self._ask(self.fs.info, self.locate(path))["type"] == "file")
        except _ABSENT:
            return False

    def dump(self) -> dict[str, bytes]:
        """Every file of a store in memory, by its path."""
        return {path.removeprefix(f"{self.locate('')}/"): self.fs.cat_file(path) for path in self._in_memory("")}

    def size(self, path: str) -> int:
        return sum(entry["size"] for entry in self._ask(self.fs.find, self.locate(path), detail=True).values())

    def remove(self, path: str) -> None:
        """Remove a file or a folder, or raise PermissionError."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if isinstance(self.fs, MemoryFileSystem):
                for file in self._in_memory(path):
                    self.fs.rm_file(file)
            elif self.local:
                self.fs.rm(self.locate(path), recursive=True)
            else:
                self._remove_objects(self.locate(path))

    def tidy(self, path: str) -> None:
        """Remove what only takes up space, if that is allowed."""
        with contextlib.suppress(PermissionError):
            self.remove(path)

    def _remove_objects(self, target: str) -> None:
        """A bulk delete hides the errors of single keys and skips folder markers, so what it leaves goes singly."""
        keys = self._ask(self.fs.find, target)
        if len(keys) > 1 and not glob.has_magic(target):
            with contextlib.suppress(FileNotFoundError, PermissionError):
                self._ask(self.fs.rm, keys)
            keys = self._ask(self.fs.find, target)
        for key in keys:
            try:
                self._ask(self.fs.rm_file, key)
            except FileNotFoundError:
                continue
            except PermissionError as error:
                raise PermissionError(f"Cannot delete {key} ({error}). Allow deletes in {self.url}") from None

    def _list(self, path: str, only_folders: bool = False) -> set[str]:
        folder = self.locate(path)
        try:
            found = self._ask(self.fs.ls, folder, detail=only_folders)
        except _ABSENT:
            return set()
        if only_folders:
            found = [entry["name"] for entry in found if entry["type"] == "directory"]
        # A file is listed as itself, and so is a folder on object storage that has a marker.
        return {name.rstrip("/").rpartition("/")[2] for name in found if name.strip("/") != folder.strip("/")}

    def _ask(self, request: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """One call to the file system. Whatever a storage library raises comes out as an OSError."""
        if self.local:
            return request(*args, **options)
        try:
            return patiently(partial(request, *args, **options), self.patience)
        except MemoryError:
            raise
        except Exception as error:
            detail = str(error).rstrip(".") or type(error).__name__
            if is_passing(error):
                raise OutageError(
                    f"The store at {self.url} does not answer ({detail}). "
                    "Once it does, run the same command again: it will resume."
                ) from error
            if isinstance(error, OSError):
                raise
            raise OSError(detail) from error

    def _write_in_memory(self, target: str, content: bytes, exclusive: bool) -> None:
        """In one step. fsspec first walks all files in memory, which fails if another thread adds one meanwhile."""
        file = MemoryFile(self.fs, target, content)
        if not exclusive:
            self.fs.store[target] = file
        elif self.fs.store.setdefault(target, file) is not file:
            raise FileExistsError(target)

    def _in_memory(self, path: str) -> list[str]:
        """The files at or below a path. fsspec would scan every store in memory once for each file that it removes."""
        prefix = f"{self.locate(path)}/"
        return [file for file in list(self.fs.store) if file.startswith(prefix) or file == prefix[:-1]]


def _seal(content: Any) -> int:
    return int(google_crc32c.value(json.dumps(content).encode()))
