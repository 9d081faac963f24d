"""Write results where the user asked. An output appears whole or not at all, and never replaces an input."""

import contextlib
import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from mfpipe.arrays import Array, Sparse
from mfpipe.errors import InputError


@dataclass(frozen=True)
class Coordinates:
    """An (n, d) float64 array, which `block(b)` gives `block_rows` at a time."""

    shape: tuple[int, int]
    block_rows: int
    block: Callable[[int], Array]

    def __iter__(self) -> Iterator[Array]:
        return map(self.block, range(-(-self.shape[0] // self.block_rows)))


def check_output(output: str, suffixes: Iterable[str], protected: Iterable[str | None]) -> None:
    """Refuse, before any work is done, an output that could not or must not be written."""
    path = Path(output).expanduser().resolve()
    if Path(output).suffix.lower() not in suffixes:
        raise InputError(f"Cannot tell the format of {output}. End its name with one of: {', '.join(suffixes)}.")
    for other in (Path(each).resolve() for each in protected if each):
        same = path.exists() and other.exists() and path.samefile(other)
        if same or path.is_relative_to(other) or other.is_relative_to(path):
            raise InputError(f"Writing {output} would change {other}, which this run uses. Choose another output.")
    if path.is_dir() and not _is_our_zarr(path):
        raise InputError(f"{output} is a folder that mfpipe did not write. Remove it, or choose another output.")
    parent = next(folder for folder in path.parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"Cannot write {output}: {parent} is not a folder that you can write to.")


@contextlib.contextmanager
def staged(output: str) -> Iterator[Path]:
    """A path beside the output, which takes the output's place if the block ends well."""
    target = Path(output).expanduser().resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f".{target.name}.", dir=target.parent))
    try:
        yield folder / target.name
        if target.is_dir() or (target.exists() and (folder / target.name).is_dir()):
            target.rename(folder / "earlier")
        (folder / target.name).replace(target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def write_coordinates(output: str, coordinates: Coordinates) -> None:
    with staged(output) as path:
        WRITERS[Path(output).suffix.lower()](path, coordinates)


def write_graph(output: str, blocks: Callable[[], Iterable[Sparse]], n_rows: int, n_entries: int) -> None:
    """A square CSR matrix, as `scipy.sparse.load_npz` reads it, a block at a time."""
    index = np.dtype(np.int32 if max(n_rows, n_entries) < 2**31 else np.int64)

    def row_ends() -> Iterator[Array]:
        end = np.zeros(1, index)
        yield end
        for block in blocks():
            yield (end := end[-1] + block.indptr[1:].astype(index))

    members: dict[str, tuple[tuple[int, ...], Any, Iterable[Array]]] = {
        "format": ((), "S3", [np.array(b"csr")]),
        "shape": ((2,), np.int64, [np.array([n_rows, n_rows])]),
        "data": ((n_entries,), np.float64, (block.data for block in blocks())),
        "indices": ((n_entries,), index, (block.indices for block in blocks())),
        "indptr": ((n_rows + 1,), index, row_ends()),
    }
    with staged(output) as path, zipfile.ZipFile(path, "w") as archive:
        for name, member in members.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                _stream_npy(file, *member)


def _stream_npy(file: IO[bytes], shape: tuple[int, ...], dtype: Any, blocks: Iterable[Array]) -> None:
    np.lib.format.write_array_header_1_0(file, {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape})
    for block in blocks:
        file.write(block.astype(dtype, copy=False).tobytes())


def _write_npy(path: Path, coordinates: Coordinates) -> None:
    with path.open("wb") as file:
        _stream_npy(file, coordinates.shape, np.float64, coordinates)


def _write_zarr(path: Path, coordinates: Coordinates) -> None:
    import zarr

    rows = coordinates.block_rows
    chunks = (rows, coordinates.shape[1])
    array = zarr.create_array(
        path, shape=coordinates.shape, chunks=chunks, dtype="f8", attributes={"written_by": "mfpipe"}
    )
    for number, block in enumerate(coordinates):
        array[number * rows : number * rows + len(block)] = block


def _is_our_zarr(path: Path) -> bool:
    with contextlib.suppress(OSError, ValueError, KeyError):
        ours = json.loads((path / "zarr.json").read_bytes())["attributes"]["written_by"] == "mfpipe"
        return ours and set(os.listdir(path)) <= {"zarr.json", "c"}
    return False


WRITERS: dict[str, Callable[[Path, Coordinates], None]] = {".npy": _write_npy, ".zarr": _write_zarr}
