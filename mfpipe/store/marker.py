"""Tell a store from an empty place and from a user's own folder, even if its root zarr.json is damaged."""

import contextlib
import json
import re

from mfpipe.store.checkpoint import KEY
from mfpipe.store.files import DamageError, Files

FORMAT = 1
MARKER = "zarr.json"
_CONTENT = json.dumps({"zarr_format": 3, "node_type": "group", "attributes": {"mfpipe": {"format": FORMAT}}}).encode()

# What file managers, file systems and Hadoop leave in a folder that its owner thinks empty.
_LITTER = re.compile(
    r"\._.*|\.DS_Store|\.localized|Icon\r|\.Trash.*|\.Spotlight-V100|\.fseventsd|\.TemporaryItems|\.AppleDouble"
    r"|(eh)?thumbs\.db|desktop\.ini|\$RECYCLE\.BIN|System Volume Information"
    r"|\.directory|lost\+found|\.nfs\w+|\.fuse_hidden\w+|@eaDir|\.(git)?keep|.*_\$folder\$",
    re.IGNORECASE,
)


def write_marker(files: Files) -> None:
    files.write(MARKER, _CONTENT)


def marked_format(files: Files) -> int | None:
    """The version of the format that the root zarr.json gives, or None unless that is whole and ours."""
    with contextlib.suppress(ValueError, KeyError, TypeError):
        group = json.loads(files.content(MARKER) or b"")
        version = group["attributes"]["mfpipe"]["format"]
        if (group["zarr_format"], group["node_type"]) == (3, "group") and type(version) is int and version > 0:
            return version
    return None


def is_empty(files: Files) -> bool:
    """Whether there is nothing but litter, and perhaps the start of a marker that a power cut left."""
    names = [name for name in files.names("") if not _LITTER.fullmatch(name)]
    if names == [MARKER] and (start := files.content(MARKER)) is not None:
        return _CONTENT.startswith(start)
    return not names


def has_our_documents(files: Files) -> bool:
    """Whether a document with our checksum lies where a store has one. Folder names alone prove nothing."""
    paths = [f"{folder}/{name}" for folder in ("leases", "results") for name in files.names(folder)]
    paths += [f"checkpoints/{key}/inputs.json" for key in files.names("checkpoints") if KEY.fullmatch(key)]
    for path in paths:
        with contextlib.suppress(DamageError):
            if path.endswith(".json") and files.load(path) is not None:
                return True
    return False
