"""Know a file again after it has moved: an input that must be kept, or an output that may be replaced."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from mfpipe.io.writers.zarr_output import FIRST_CHUNKS

SAMPLE_BYTES = 2**16
H5AD_MARK = "written_by_mfpipe"


@dataclass(frozen=True)
class KnownInput:
    """A local file that a result was made from. Without a `fingerprint`, it is known only by its name."""

    address: str
    fingerprint: str | None

    def is_now_at(self, path: Path, found: str | None) -> bool:
        """`found` is the fingerprint of what lies at `path`."""
        if self.fingerprint:
            return found == self.fingerprint
        return found is not None and path.name == os.path.basename(self.address) and not os.path.exists(self.address)


def fingerprint(address: str) -> str | None:
    """A hash of a local file's size, start and end, or None if there is no such file. A Zarr array goes by its first
    chunk, in the layout that mfpipe writes: no other folder is ever replaced."""
    paths = [os.path.join(address, chunk) for chunk in FIRST_CHUNKS] if os.path.isdir(address) else [address]
    if (path := next(filter(os.path.isfile, paths), None)) is None or not os.access(path, os.R_OK):
        return None
    with open(path, "rb") as file:
        head, size = file.read(SAMPLE_BYTES), file.seek(0, os.SEEK_END)
        file.seek(max(size - SAMPLE_BYTES, 0))
        return hashlib.sha256(f"{size}:".encode() + head + file.read()).hexdigest()[:32]


def mark_h5ad(path: Path) -> None:
    """Record what the file holds. AnnData drops the record when it saves, and adding in place makes it untrue."""
    import h5py

    with h5py.File(path, "r+") as file:
        file.attrs[H5AD_MARK] = _contents(file)


def is_our_h5ad(opened: IO[bytes]) -> bool:
    """Whether mfpipe wrote the file, and nothing has been added to it since."""
    import h5py

    try:
        with h5py.File(opened, "r") as file:
            return H5AD_MARK in file.attrs and str(file.attrs[H5AD_MARK]) == _contents(file)
    except OSError, KeyError, RuntimeError:
        return False


def _contents(file: Any) -> str:
    """A hash of the names, shapes and types of everything in an HDF5 file."""
    names = ["/"]
    file.visit_links(names.append)
    listing = []
    for name in sorted(names):
        node = file[name]
        layout = [node.shape, node.dtype.str] if hasattr(node, "shape") else None
        listing.append([name, layout, sorted(set(node.attrs) - {H5AD_MARK})])
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()
