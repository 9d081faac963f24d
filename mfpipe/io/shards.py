"""From a path, folder, glob or URL to the files that it stands for."""

import contextlib
import glob
import itertools
import json
import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from mfpipe.errors import InputError
from mfpipe.io import delta
from mfpipe.io.columns import quoted
from mfpipe.io.files import File
from mfpipe.io.formats import by_suffix, head_of, unsupported

_ZARR_MARKS = ("zarr.json", ".zarray", ".zgroup")
_CHECKPOINT = re.compile(r"[\w-]+-[0-9a-f]{24}")
_TENX_LIST = re.compile(r"(.*)(barcodes|features|genes)\.tsv(\.gz)?")
_TENX_RUN = re.compile(r"(raw|filtered)_(feature_bc_matrix|gene_bc_matrices)")
# Beside a matrix or vectors, text only describes them. Beside the common formats, so does any other.
_NEVER_TEXT = {"mtx", "words", "vecs", "bin", "safetensors"}
_COMMON = {"npy", "npz", "zarr", "hdf5", "parquet", "text"}
_NEVER_DATA = re.compile(r"\._|~\$|\.(DS_Store|git\w*|keep)$|_(SUCCESS|(common_)?metadata)$|.*(\.crc|_\$folder\$)$")
# A Hugging Face dataset's cache files hold its rows again.
_SET_ASIDE = re.compile(r"[._]|.*(\.(tmp|partial|bak)|~)$|cache-\w+\.arrow$", re.IGNORECASE)
_PROSE = re.compile(r"(readme|license)(\.(md|rst|txt))?", re.IGNORECASE)
_PAPERWORK = re.compile(r"(readme|license|manifest)(\.|$)", re.IGNORECASE)


@dataclass(frozen=True)
class Listing:
    shards: list[File]  # In natural order, so that part-2 comes before part-10.
    passed_over: list[str] = field(default_factory=list)  # What is no shard but might hold data, by relative path.

    @property
    def notes(self) -> list[str]:
        if not self.passed_over:
            return []
        return [f"Not taken for shards: {quoted(self.passed_over)}. Rename any that should be."]


def find_shards(address: str) -> list[File]:
    return list_shards(address).shards


def list_shards(address: str) -> Listing:
    root = File(address)
    with root.reading():
        fs, path = root.locate()
        search = _Search(root, fs)
        if glob.has_magic(root.name) and not address.startswith("http") and not fs.exists(path):
            search.match(path)
        elif not _is_folder(fs, path, root.info()) or _is_zarr(fs, path):
            return Listing([root])
        else:
            search.walk(path.rstrip("/"))
        search.refuse_tables()
        return search.listing()


class _Search:
    """The files and Zarr arrays under a folder or glob, sorted into those that may be shards and those set aside."""

    def __init__(self, root: File, fs: Any) -> None:
        self._root, self._fs = root, fs
        self._found: set[str] = set()
        self._zarrs: set[str] = set()
        self._aside: set[str] = set()
        self._folders: set[str] = set()
        self._walked: set[str] = set()
        self._deltas: set[str] = set()
        self._sort_as: dict[str, str] = {}

    def walk(self, folder: str) -> None:
        real = os.path.realpath(folder) if self._root.local_path else folder
        if real in self._walked:  # A link, such as latest -> run-3, would bring its rows in twice.
            self._aside.add(folder)
            return
        self._walked.add(real)
        self._folders.add(folder)
        entries = self._fs.ls(folder, detail=True)
        if any(_base(entry["name"]) == delta.LOG for entry in entries):
            self._deltas.add(folder)
            for age, name in enumerate(delta.current_files(self._root.beside(folder))):
                self._found.add(path := f"{folder}/{name}")
                self._sort_as[path] = f"{folder}/{age}"
            return
        for entry in sorted(entries, key=_links_last):
            if entry["name"].rstrip("/") != folder:  # S3 lists a folder's own marker as one of its files.
                self._visit(entry["name"], entry)

    def match(self, pattern: str) -> None:
        top = "/".join(itertools.takewhile(lambda part: not glob.has_magic(part), pattern.split("/")))
        matches = {path.rstrip("/"): entry for path, entry in self._fs.glob(pattern, detail=True).items()}
        matches.pop(top, None)
        between = {path: list(_parents(path, top)) for path in matches}
        stores = {folder for folder in set().union(*between.values()) if _is_store(self._fs, folder)}
        for path, entry in sorted(matches.items(), key=lambda match: _links_last(match[1])):
            # A ** matches a folder and also what it holds.
            if not any(folder in matches or folder in stores for folder in between[path]):
                self._folders |= {top, *between[path]}
                self._visit(path, entry)

    def refuse_tables(self) -> None:
        for folder in sorted({_above_partitions(folder) for folder in self._folders}):
            # These tables keep the files of deleted and replaced rows, and only a log tells them from the rest.
            if self._fs.exists(f"{folder}/.hoodie"):
                raise unsupported(self._name(folder), "a Hudi table")
            if folder not in self._deltas and self._fs.exists(f"{folder}/{delta.LOG}"):
                raise InputError(
                    f"{self._name(folder)} is a Delta table, and only its log tells which files are current. "
                    "Pass that folder, not a part of it."
                )
        for path in sorted(self._found):
            folder, name = posixpath.split(path)
            if name.endswith(".metadata.json") and posixpath.basename(folder) == "metadata":
                raise unsupported(self._name(posixpath.dirname(folder)), "an Iceberg table")

    def listing(self) -> Listing:
        self._join_tenx_files()
        ordered = sorted(self._found | self._aside, key=lambda path: _natural(self._sort_as.get(path) or path))
        files = {path: self._root.beside(path) for path in ordered}
        kinds = {path: "zarr" if path in self._zarrs else by_suffix(files[path]) for path in self._found}
        papers = {path for path, kind in kinds.items() if kind in ("text", None) and _PAPERWORK.match(_base(path))}
        others = [path for path in files if path in kinds and path not in papers]
        known = {kind for path in others if (kind := kinds[path])}
        known -= {"text"} if known & _NEVER_TEXT else set()
        known = known & _COMMON or known
        shards = [path for path in others if kinds[path] in known] or others
        if not shards:
            hint = f" It has only {quoted(file.name for file in files.values())}." if files else ""
            raise InputError(f"{self._root.name} holds or matches no data file.{hint} Check the path.")
        examples = {kinds[path]: files[path].name for path in reversed(shards)}
        if len(examples) > 1:
            raise InputError(
                f"{self._root.name} holds files of several formats ({', '.join(sorted(examples.values()))}). "
                "Choose the shards with a quoted glob, such as 'data/*.parquet'."
            )
        taken = {*shards, *(path for path in papers if _begin_alike(files[path], files[shards[0]]))}
        prose = {path for path in papers if _PROSE.fullmatch(_base(path))}
        top = min(self._folders, key=len)
        return Listing(
            [file for path, file in files.items() if path in taken],
            [path.removeprefix(f"{top}/") for path in files if path not in taken and path not in prose],
        )

    def _join_tenx_files(self) -> None:
        """A matrix stands for the lists of barcodes and features that are read with it."""
        for path in list(self._found):
            if (match := _TENX_LIST.fullmatch(path)) and self._found & {
                f"{match[1]}matrix.mtx{end}" for end in ("", ".gz")
            }:
                self._found.remove(path)
        if len({match[1] for match in map(_TENX_RUN.search, self._found) if match}) > 1:
            raise InputError(
                f"{self._root.name} holds both Cell Ranger's raw and filtered matrices, which have the same cells. "
                "Pass one of them, such as filtered_feature_bc_matrix."
            )

    def _visit(self, name: str, entry: dict[str, Any]) -> None:
        path, is_folder = name.rstrip("/"), _is_folder(self._fs, name, entry)
        if _NEVER_DATA.match(_base(path)) or (is_folder and _is_store(self._fs, path)):
            return
        if not is_folder and entry.get("size") == 0 and not by_suffix(self._root.beside(path)):
            return  # A marker, of success or of an empty folder.
        if _SET_ASIDE.match(_base(path)):
            self._aside.add(path)
        elif not is_folder:
            self._found.add(path)
        elif _is_zarr(self._fs, path):
            self._found.add(path)
            self._zarrs.add(path)
        else:
            self.walk(path)

    def _name(self, path: str) -> str:
        return self._root.beside(path).name


def _is_folder(fs: Any, path: str, entry: dict[str, Any]) -> bool:
    """An object store may show a folder as the empty object that marks it."""
    if entry["type"] == "directory" or (entry.get("size") == 0 and entry["name"].endswith("/")):
        return True
    return bool(entry.get("islink") and fs.isdir(path))


def _links_last(entry: dict[str, Any]) -> tuple[bool, str]:
    return bool(entry.get("islink")), entry["name"]


def _is_zarr(fs: Any, folder: str) -> bool:
    return any(fs.exists(f"{folder.rstrip('/')}/{mark}") for mark in _ZARR_MARKS)


def _is_store(fs: Any, folder: str) -> bool:
    """By the marker in its zarr.json, or, should that be damaged, by the keys that name its checkpoints."""
    with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        return "format" in json.loads(fs.cat_file(f"{folder}/zarr.json"))["attributes"]["mfpipe"]
    checkpoints = f"{folder}/checkpoints"
    names = fs.ls(checkpoints, detail=False) if fs.isdir(checkpoints) else []
    return any(_CHECKPOINT.fullmatch(_base(name)) for name in names)


def _begin_alike(one: File, other: File) -> bool:
    """Whether two text files have the same header, or first lines that differ only in their numbers."""
    if by_suffix(one) != by_suffix(other):
        return False
    lines = (head_of(file)[0].partition(b"\n")[0] for file in (one, other))
    ours, theirs = (re.sub(rb"[-+]?[0-9.]+([eE][-+]?[0-9]+)?", b"0", line).split() for line in lines)
    return ours == theirs


def _parents(path: str, top: str) -> Iterator[str]:
    """The folders that hold `path` and lie under `top`."""
    while len(path := path.rpartition("/")[0]) > len(top):
        yield path


def _above_partitions(folder: str) -> str:
    """The table that a folder such as table/year=2020 is part of."""
    return re.sub(r"(/[^/=]+=[^/]*)+$", "", folder)


def _base(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]


def _natural(path: str) -> tuple[list[Any], str]:
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"([0-9]+)", path))], path
