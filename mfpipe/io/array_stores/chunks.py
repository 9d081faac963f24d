"""Which chunks of an HDF5 or Zarr array are in storage."""

import math
from typing import Any

import numpy as np

from mfpipe.arrays import Array
from mfpipe.io.files import File

_NO_CHUNK = 2**64 - 1  # As an offset in the index of a Zarr shard.


def chunk_shape(array: Any) -> tuple[int, ...]:
    return tuple(array.chunks or array.shape)


def stored_chunks(file: File, array: Any) -> Array:
    """A flag for each place in the array's grid of chunks."""
    if 0 in array.shape:
        return np.ones((0,) * len(array.shape), bool)
    return _in_hdf5(array) if hasattr(array, "id") else _in_zarr(file, array)


def _grid(shape: tuple[int, ...], chunks: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(-(-size // step) for size, step in zip(shape, chunks, strict=True))


def _in_hdf5(dataset: Any) -> Array:
    grid = _grid(dataset.shape, chunk_shape(dataset))
    if not dataset.chunks:
        return np.full(grid, bool(dataset.is_virtual or dataset.external or dataset.id.get_storage_size()))
    if dataset.id.get_num_chunks() == math.prod(grid):
        return np.ones(grid, bool)
    corners: list[tuple[int, ...]] = []
    dataset.id.chunk_iter(lambda chunk: corners.append(chunk.chunk_offset))
    stored = np.zeros(grid, bool)
    stored[*(np.array(corners, np.int64).reshape(-1, len(grid)) // dataset.chunks).T] = True
    return stored


def _in_zarr(file: File, array: Any) -> Array:
    fs, root = file.locate()
    folder = f"{root.rstrip('/')}/{array.path}".rstrip("/")
    # An object store lists a thousand keys in one request. A web server lists none.
    exists = fs.exists if file.local_path or file.name.startswith("http") else set(fs.find(folder)).__contains__
    stored = np.zeros(_grid(array.shape, array.chunks), bool)
    per_shard = _grid(array.shards or array.chunks, array.chunks)
    for place in np.ndindex(_grid(array.shape, array.shards or array.chunks)):
        if not exists(path := f"{folder}/{array.metadata.encode_chunk_key(place)}"):
            continue
        if array.shards:
            part = stored[*(slice(at * step, (at + 1) * step) for at, step in zip(place, per_shard, strict=True))]
            part[...] = _in_shard(fs, path, array.metadata.sharding_codec, per_shard)[*map(slice, part.shape)]
        else:
            stored[place] = True
    return stored


def _in_shard(fs: Any, path: str, codec: Any, grid: tuple[int, ...]) -> Array:
    """The index holds an offset and a length for each chunk, and four bytes more for each checksum."""
    count, settings = 2 * math.prod(grid), codec.to_dict()["configuration"]
    size = 8 * count + 4 * (len(settings["index_codecs"]) - 1)
    at_end = settings["index_location"] == "end"
    # A web server may ignore the range, and send the whole file.
    index = fs.cat_file(path, start=-size) if at_end else fs.cat_file(path, end=size)
    return np.frombuffer(index[-size:] if at_end else index, np.uint64, count)[::2].reshape(grid) != _NO_CHUNK
