"""Zarr output, for both `zarr.open(path)[:]`, which needs an array, and xarray, which needs a group.

Zarr's format 2 keeps the two kinds of metadata in files of different names, so one folder can be both.
"""

import json
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

import fsspec
import numpy as np

from mfpipe.arrays import Array
from mfpipe.io.writers.output_table import OutputTable

OUR_MARK = {"written_by": "mfpipe"}
# Whichever way the folder is opened, it is not there without one of these.
ROOT_METADATA = (".zmetadata", ".zgroup", ".zarray")
FIRST_CHUNKS = ("0.0", "c/0/0")  # The second is that of outputs in format 3, from earlier releases.
CHUNK_VALUES = 2**17
_OUR_FILES = re.compile(r"\.z(array|attrs|group|metadata)|\d+\.0|embedding|axis|id|cluster")


def write_zarr(path: Path, table: OutputTable) -> None:
    """The array holds the coordinates. The group holds them again as `embedding`, with `axis` and any `id` and
    `cluster`."""
    import zarr

    group = zarr.open_group(path, mode="w", zarr_format=2, attributes=dict(OUR_MARK))
    height = max(1, min(table.n_rows, CHUNK_VALUES // table.shape[1]))

    def add(name: str, dimensions: dict[str, int], dtype: Any, parts: Iterable[Array], **attributes: str) -> None:
        array = group.create_array(
            name,
            shape=tuple(dimensions.values()),
            chunks=tuple(height if axis == "row" else size for axis, size in dimensions.items()),
            dtype=dtype,
            fill_value=None,  # xarray would take any other for a missing value.
            attributes={"_ARRAY_DIMENSIONS": list(dimensions), **attributes},
            config={"write_empty_chunks": True},
        )
        start = 0
        for part in parts:
            array[start : start + len(part)] = part.astype("T") if dtype is str else part
            start += len(part)

    sizes = dict(zip(("row", "axis"), table.shape, strict=True))
    add("axis", {"axis": sizes["axis"]}, str, [np.array(table.columns, "T")])
    if table.ids:
        are_integers = all(part.dtype.kind == "i" for part in table.parts(table.ids))
        add("id", {"row": table.n_rows}, "i8" if are_integers else str, table.parts(table.ids))
    if table.clusters:
        add(
            "cluster",
            {"row": table.n_rows},
            "i4" if isinstance(table.clusters, range) else str,
            table.parts(table.named_clusters),
            **OUR_MARK,
        )
    add("embedding", sizes, "f8", table.parts(table.values), **({"coordinates": "id"} if table.ids else {}))
    zarr.consolidate_metadata(path, zarr_format=2)
    for file in (path / "embedding").iterdir():
        if file.name != ".zattrs":
            file.copy(path / file.name)


def is_our_zarr(fs: fsspec.AbstractFileSystem, path: str) -> bool:
    """Whether mfpipe wrote the folder, and nothing has been added to it."""
    try:
        names = {PurePosixPath(name).name for name in fs.ls(path, detail=False)}
        if "zarr.json" in names:
            return (
                names <= {"zarr.json", "c"} and json.loads(fs.cat_file(f"{path}/zarr.json"))["attributes"] == OUR_MARK
            )
        if "cluster" in names and not json.loads(fs.cat_file(f"{path}/cluster/.zattrs")).items() >= OUR_MARK.items():
            return False
        return all(map(_OUR_FILES.fullmatch, names)) and json.loads(fs.cat_file(f"{path}/.zattrs")) == OUR_MARK
    except OSError, ValueError, KeyError, TypeError:
        return False
