"""Arrays as Zarr v3 chunks, with checksums that a receipt can hold.

The chunks are written here, and not through the zarr library, because a task reads one segment of another task's
array by its byte range, and must be able to check that segment alone.
"""

import itertools
import json
import math
from dataclasses import dataclass
from typing import Any, TypedDict

import google_crc32c
import numpy as np

from mfpipe.arrays import Array, Rows
from mfpipe.store.files import DamageError, Files


@dataclass(frozen=True)
class Segments:
    """A task's output that is read in parts: segment i is `rows[bounds[i]:bounds[i + 1]]`."""

    rows: Rows
    bounds: Array


@dataclass(frozen=True)
class Chunk:
    """A task's output that is one chunk of an array of `n_rows`, which all the tasks of the step write together."""

    rows: Array
    n_rows: int
    chunk_rows: int


class Stored(TypedDict):
    """What a receipt says of one chunk. `bounds` are in bytes, with one checksum for each segment between them."""

    path: str
    dtype: str
    shape: list[int]
    bounds: list[int]
    crc32c: list[int]


def write_array(files: Files, folder: str, array: Array, bounds: Array | None = None) -> Stored:
    """Write a Zarr array of one chunk. `bounds` cuts its rows into segments."""
    _write_metadata(files, folder, array, len(array), len(array))
    return _write_chunk(files, folder, 0, array, bounds, len(array))


def write_chunk(files: Files, folder: str, index: int, chunk: Chunk) -> Stored:
    _write_metadata(files, folder, chunk.rows, chunk.n_rows, chunk.chunk_rows)
    padding = np.zeros((chunk.chunk_rows - len(chunk.rows), *chunk.rows.shape[1:]), chunk.rows.dtype)
    return _write_chunk(files, folder, index, np.concatenate([chunk.rows, padding]), None, len(chunk.rows))


def read_array(files: Files, stored: Stored, segment: int | None = None) -> Array:
    """The rows of a chunk, or of one of its segments, once they have matched their checksums."""
    first, last = (0, len(stored["crc32c"])) if segment is None else (segment, segment + 1)
    bounds, shape = stored["bounds"][first : last + 1], stored["shape"]
    if bounds[0] == bounds[-1]:
        return np.empty(shape if segment is None else (0, *shape[1:]), stored["dtype"])
    try:
        raw = files.read(stored["path"], bounds[0], bounds[-1])
    except FileNotFoundError:
        raise DamageError(stored["path"], files.url) from None
    if _checksums(raw, [bound - bounds[0] for bound in bounds]) != stored["crc32c"][first:last]:
        raise DamageError(stored["path"], files.url)
    if stored["dtype"] == "T":
        return np.asarray(_text_codec().decode(raw), "T")[: shape[0]]
    return raw.view(stored["dtype"]).reshape(-1, *shape[1:])[: shape[0]]


def check_array(files: Files, stored: Stored) -> None:
    """Raise DamageError unless the chunk is whole, both for mfpipe and for the zarr library."""
    size = stored["bounds"][-1]
    if not size:
        return
    folder = stored["path"].rpartition("/c/")[0]
    try:
        raw = files.read(stored["path"], 0, size + 5)
        metadata = json.loads(files.content(f"{folder}/zarr.json") or b"")
        whole = metadata.pop("attributes") == {"crc32c": google_crc32c.value(json.dumps(metadata).encode())}
    except FileNotFoundError, ValueError, KeyError:
        raise DamageError(stored["path"], files.url) from None
    if not whole or _checksums(raw, stored["bounds"]) != stored["crc32c"] or bytes(raw[size:]) != _trailer(raw[:size]):
        raise DamageError(stored["path"], files.url)


def _write_metadata(files: Files, folder: str, like: Array, n_rows: int, chunk_rows: int) -> None:
    text = like.dtype.kind == "T"
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [n_rows, *like.shape[1:]],
        "data_type": "string" if text else like.dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [max(chunk_rows, 1), *like.shape[1:]]}},
        "chunk_key_encoding": {"name": "default"},
        "fill_value": {"f": "NaN", "b": False, "T": ""}.get(like.dtype.kind, 0),
        "codecs": [
            {"name": "vlen-utf8", "configuration": {}}
            if text
            else {"name": "bytes", "configuration": {"endian": "little"}},
            {"name": "crc32c"},
        ],
    }
    attributes = {"crc32c": google_crc32c.value(json.dumps(metadata).encode())}
    files.write(f"{folder}/zarr.json", json.dumps(metadata | {"attributes": attributes}).encode())


def _write_chunk(files: Files, folder: str, index: int, array: Array, bounds: Array | None, n_rows: int) -> Stored:
    text = array.dtype.kind == "T"
    if text:
        raw = np.frombuffer(_text_codec().encode(array.astype(object)), np.uint8)
    else:
        raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    cuts = [0, len(raw)] if bounds is None else (bounds * (array.itemsize * math.prod(array.shape[1:]))).tolist()
    path = f"{folder}/c/{index}" + "/0" * (array.ndim - 1)
    if len(raw):
        files.write(path, raw.data, _trailer(raw))
    dtype = "T" if text else array.dtype.name
    return Stored(path=path, dtype=dtype, shape=[n_rows, *array.shape[1:]], bounds=cuts, crc32c=_checksums(raw, cuts))


def _checksums(raw: Array, bounds: list[int]) -> list[int]:
    return [google_crc32c.value(raw[start:stop]) for start, stop in itertools.pairwise(bounds)]


def _trailer(raw: Array) -> bytes:
    """What Zarr's crc32c codec appends to a chunk."""
    return int(google_crc32c.value(raw)).to_bytes(4, "little")


def _text_codec() -> Any:
    from numcodecs import VLenUTF8

    return VLenUTF8()
