"""Make a file on disk appear whole."""

import contextlib
import os
import uuid
from collections.abc import Iterable
from typing import Any

PARTIAL = ".partial"  # The suffix of a file that is still being written.


def write_whole(target: str, parts: Iterable[Any], exclusive: bool) -> None:
    """Write the joined buffers. With `exclusive`, raise FileExistsError if another writer came first."""
    os.makedirs(os.path.dirname(target), exist_ok=True)
    partial = f"{target}.{uuid.uuid4().hex}{PARTIAL}"
    try:
        with open(partial, "wb") as file:
            file.writelines(parts)
        (_name_if_free if exclusive else os.replace)(partial, target)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(partial)


def _name_if_free(partial: str, target: str) -> None:
    """Without hard links, as on exFAT and many SMB and FUSE mounts, the name is first claimed by an empty file."""
    try:
        os.link(partial, target)
    except FileExistsError:
        raise
    except OSError, NotImplementedError:  # Each such file system has an errno of its own.
        with open(target, "xb"):
            pass
        os.replace(partial, target)
