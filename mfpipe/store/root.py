"""A store as a whole: its format marker, its checkpoints and the names of its results."""

import contextlib
import dataclasses
import json
import os
import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from mfpipe.addresses import Address
from mfpipe.errors import InputError
from mfpipe.store.checkpoint import KEY, Checkpoint
from mfpipe.store.files import Files
from mfpipe.store.marker import FORMAT, has_our_documents, is_empty, marked_format, write_marker
from mfpipe.store.patience import FIRST_CONTACT_SECONDS, OutageError

_RESULT_FILE = re.compile(r"\w[\w.-]*\.json")


@dataclass(frozen=True)
class Store:
    files: Files

    @classmethod
    def at(cls, address: str | os.PathLike[str]) -> Self:
        """The store at a path or URL, which need not exist yet."""
        given = Address(address)
        address = given.url.removeprefix("file://")
        if "://" in address and (given.has_credentials or "?" in address):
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
        files = dataclasses.replace(self.files, patience=FIRST_CONTACT_SECONDS)
        with self._reaching():
            if (version := marked_format(files)) is not None:
                if version > FORMAT:
                    raise InputError(f"{self.url} is in store format {version}, from a newer mfpipe. Upgrade mfpipe.")
                return True
            if is_empty(files) and not self._is_file():
                return False
            # Another run may have made the store since the first look.
            if marked_format(files) is not None or has_our_documents(files):
                return True
        raise InputError(f"{self.url} exists but is not an mfpipe store. Pass a new or empty folder as --store.")

    def _is_file(self) -> bool:
        """On object storage, some tools mark a folder by an empty object of its name."""
        return self.files.exists("") and (self.files.local or self.files.size("") > 0)

    def require(self) -> Self:
        if not self.exists():
            raise InputError(f"There is no store at {self.url}. Name one with --store, or make one with `mfpipe run`.")
        return self

    def create(self) -> None:
        """Make a store in an empty place, or mend the marker of one that is there."""
        if not self.exists() or marked_format(self.files) is None:
            with self._reaching():
                write_marker(self.files)

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        """Storage libraries have errors of their own for a wrong address, bucket or credentials."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            fault = error.__cause__ if isinstance(error, OutageError) else error
            raise InputError(
                f"Cannot use the store at {self.url}: {fault}. Check the address and your access."
            ) from None

    def checkpoints(self) -> list[Checkpoint]:
        return [Checkpoint(self.files, key) for key in self.files.names("checkpoints") if KEY.fullmatch(key)]

    def names(self) -> list[str]:
        """Of the results, whole or damaged."""
        found = [file for file in self.files.names("results") if _RESULT_FILE.fullmatch(file)]
        return [file.removesuffix(".json") for file in found if not _is_foreign(self.files.content(f"results/{file}"))]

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


def _is_foreign(raw: bytes | None) -> bool:
    """Whether it is sound JSON with no trace of our checksum, which damage does not make of a result's file."""
    if raw is None:
        return True
    try:
        document = json.loads(raw)
    except ValueError:
        return False
    return not isinstance(document, dict) or not {"crc32c", "content"} & document.keys()
