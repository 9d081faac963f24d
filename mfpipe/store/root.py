"""A store as a whole: its format marker, its checkpoints and the names of its results."""

import contextlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import urlsplit

from mfpipe.errors import InputError
from mfpipe.store.checkpoint import Checkpoint
from mfpipe.store.files import Files

FORMAT = 1
KEY = re.compile(r"[\w-]+-[0-9a-f]{24}")


@dataclass(frozen=True)
class Store:
    files: Files

    @classmethod
    def at(cls, address: str | os.PathLike[str]) -> Self:
        """The store at a path or URL, which need not exist yet."""
        address = os.fspath(address).removeprefix("file://")
        if urlsplit(address).password or ("://" in address and "?" in address):
            raise InputError("The store's address holds credentials. Put them in the environment instead.")
        return cls(Files(address.rstrip("/") if "://" in address else os.path.abspath(os.path.expanduser(address))))

    @classmethod
    def in_memory(cls) -> Self:
        return cls.at(f"memory://mfpipe-{uuid.uuid4().hex}")

    @property
    def url(self) -> str:
        return self.files.url

    @property
    def in_process(self) -> bool:
        return self.url.startswith("memory://")

    def exists(self) -> bool:
        """True for a store and False for an empty place. Anything else is refused."""
        fs, root = self.files.fs, self.files.locate("")
        with self._reaching():
            names = None if fs.isfile(root) else self.files.names("")
        if names is not None:
            if not names:
                return False
            try:
                version = json.loads(fs.cat_file(f"{root}/zarr.json"))["attributes"]["mfpipe"]["format"]
            except FileNotFoundError, ValueError, KeyError, TypeError:
                pass
            else:
                if version > FORMAT:
                    raise InputError(f"{self.url} is in store format {version}, from a newer mfpipe. Upgrade mfpipe.")
                return True
        raise InputError(f"{self.url} exists but is not an mfpipe store. Pass a new or empty folder as --store.")

    def require(self) -> Self:
        if not self.exists():
            raise InputError(f"There is no store at {self.url}. Name one with --store, or make one with `mfpipe run`.")
        return self

    def create(self) -> None:
        if not self.exists():
            marker = {"zarr_format": 3, "node_type": "group", "attributes": {"mfpipe": {"format": FORMAT}}}
            with self._reaching():
                self.files.write("zarr.json", json.dumps(marker).encode())

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        """Storage libraries have errors of their own for a wrong address, bucket or credentials."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"Cannot use the store at {self.url}: {error}. Check the address and your access."
            ) from None

    def checkpoints(self) -> list[Checkpoint]:
        return [Checkpoint(self.files, key) for key in self.files.names("checkpoints") if KEY.fullmatch(key)]

    def names(self) -> list[str]:
        return [name.removesuffix(".json") for name in self.files.names("results")]

    def pointer(self, name: str) -> dict[str, Any] | None:
        """What is recorded of a result: its settings, source, summary, and the keys of its checkpoints."""
        pointer = self.files.load(f"results/{name}.json")
        return None if pointer is None else dict(pointer)

    def needed_by(self, name: str) -> set[str]:
        """The keys of the checkpoints that a result needs."""
        pointer = self.pointer(name) or {"checkpoints": {}, "shards": []}
        return {
            *pointer["checkpoints"].values(),
            *(shard[key] for shard in pointer["shards"] for key in ("ingest", "rows")),
        }

    def publish(self, name: str, pointer: dict[str, Any]) -> None:
        """Switch a name to a result that is whole."""
        self.files.save(f"results/{name}.json", pointer)
