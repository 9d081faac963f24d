"""From a path, folder, glob or URL to the files that it stands for."""

import glob
import re
from typing import Any

from mfpipe.errors import InputError
from mfpipe.io.files import File

FORMATS = {
    "npy": ("npy",),
    "npz": ("npz",),
    "zarr": ("zarr",),
    "hdf5": ("h5", "hdf5", "hdf", "h5ad"),
    "parquet": ("parquet", "pq", "parq"),
    "text": ("csv", "tsv", "tab", "txt", "dat", "data", "xyz"),
}
_MAGIC = {b"\x93NUMPY": "npy", b"\x89HDF": "hdf5", b"PAR1": "parquet"}
_ZARR_MARKS = ("zarr.json", ".zarray", ".zgroup")
_ASIDE = re.compile(r"[._]|~\$|(readme|license|manifest|success)(\.|$)|.*(\.(crc|tmp|partial|bak)|~)$", re.IGNORECASE)


def find_shards(address: str) -> list[File]:
    """In natural order, so that part-2 comes before part-10, and without markers such as _SUCCESS."""
    root = File(address)
    with root.reading():
        fs, path = root.locate()
        if glob.has_magic(root.name) and not address.startswith("http") and not fs.exists(path):
            matches = [found for found in fs.glob(path) if not _ASIDE.match(_base(found))]
            folders = {found for found in matches if fs.isdir(found)}
            # A ** matches a folder and also what it holds.
            inside = (_walk(fs, found) if found in folders else [found] for found in matches)
            paths = list({each.rstrip("/") for found in inside for each in found})
        elif root.info()["type"] != "directory" or _is_zarr(fs, path):
            return [root]
        else:
            paths = _walk(fs, path)
        files = [root.beside(found) for found in sorted(paths, key=_natural)]
    known = [file for file in files if _by_suffix(file)]
    kinds = {_by_suffix(file): file.name for file in reversed(known)}
    if len(kinds) > 1:
        raise InputError(
            f"{root.name} holds files of several formats ({', '.join(sorted(kinds.values()))}). "
            "Choose the shards with a quoted glob, such as 'data/*.parquet'."
        )
    if not files:
        raise InputError(f"{root.name} holds or matches no data file. Check the path.")
    return known or files


def format_of(file: File) -> str:
    """By the suffix, or failing that by the first bytes."""
    with file.reading():
        if file.info()["type"] == "directory":
            return "zarr"
    if found := _by_suffix(file):
        return found
    with file.open() as opened:
        head = opened.read(8)
    if head.startswith(b"PK\x03\x04"):
        raise InputError(f"{file.name} is a spreadsheet or another zip archive. Save it as CSV, or unpack it.")
    return next((kind for magic, kind in _MAGIC.items() if head.startswith(magic)), "text")


def _by_suffix(file: File) -> str | None:
    *_, before, last = ["", "", *file.suffixes]
    if last == "gz":
        return "text" if before in FORMATS["text"] else None
    return next((kind for kind, suffixes in FORMATS.items() if last in suffixes), None)


def _walk(fs: Any, folder: str) -> list[str]:
    if _is_zarr(fs, folder):
        return [folder]
    found = []
    for entry in fs.ls(folder, detail=True):
        path = entry["name"].rstrip("/")
        if path != folder.rstrip("/") and not _ASIDE.match(_base(path)):
            is_folder = entry["type"] == "directory" or (entry.get("islink") and fs.isdir(path))
            if not is_folder:
                found.append(path)
            elif not fs.exists(f"{path}/checkpoints"):  # A store may well lie beside the shards.
                found += _walk(fs, path)
    return found


def _is_zarr(fs: Any, folder: str) -> bool:
    return any(fs.exists(f"{folder.rstrip('/')}/{mark}") for mark in _ZARR_MARKS)


def _base(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]


def _natural(path: str) -> tuple[list[Any], str]:
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"([0-9]+)", path))], path
