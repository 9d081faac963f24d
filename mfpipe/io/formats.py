"""Which format a file is in, and the refusal of formats that would pass for another."""

import re
import zlib
from typing import IO

from mfpipe.errors import InputError
from mfpipe.io.files import File

FORMATS = {
    "npy": ("npy",),
    "npz": ("npz",),
    "zarr": ("zarr",),
    "hdf5": ("h5", "hdf5", "hdf", "h5ad", "loom"),
    "parquet": ("parquet", "pq", "parq"),
    "text": ("csv", "tsv", "tab", "txt", "dat", "data", "xyz"),
    "mtx": ("mtx",),
    "words": ("vec",),
    "vecs": ("fvecs", "bvecs", "ivecs"),
    "bin": ("fbin", "f16bin", "u8bin", "i8bin"),
    "safetensors": ("safetensors",),
    "arrow": ("arrow", "arrows", "feather", "ipc"),
    "jsonl": ("jsonl", "ndjson"),
    "xlsx": ("xlsx", "xlsm"),
}
_MAY_BE_GZIPPED = ("text", "mtx", "words", "jsonl")
HEAD_BYTES = 2**16
_HDF5, _NPY, _GZIP = b"\x89HDF\r\n\x1a\n", b"\x93NUMPY", b"\x1f\x8b"
_JSON_OBJECT = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"[^"\n]*"\s*:')
_WAYS_OUT = {
    "a MATLAB file": "numpy.save('rows.npy', h5py.File(path)[key][:].T)",
    "a Hudi table": "a query that saves its current rows as plain Parquet",
    "an Iceberg table": "a query that saves its current rows as plain Parquet",
}


def unsupported(name: str, what: str) -> InputError:
    return InputError(f"{name} is {what}, which mfpipe does not read. Convert it with {_WAYS_OUT[what]}.")


def format_of(file: File) -> str:
    """By the first bytes where they leave no doubt, and otherwise by the suffix."""
    with file.reading():
        if file.info()["type"] == "directory":
            return "zarr"
    head, gzipped = head_of(file)
    if head.removeprefix(b"\xef\xbb\xbf").lstrip().lower().startswith((b"%%matrixmarket", b"%matrixmarket")):
        return "mtx"
    named = by_suffix(file)
    if head.startswith((_HDF5, _NPY)):
        kind, known_as = ("hdf5", "HDF5 or loom") if head.startswith(_HDF5) else ("npy", ".npy")
        if gzipped:
            raise InputError(f"{file.name} is a gzipped {known_as} file. Unpack it with gunzip.")
        return kind
    if named:
        return named
    if file.suffixes[-1:] in (["bz2"], ["xz"], ["zst"]):
        raise InputError(f"{file.name} is compressed with other than gzip. Unpack it.")
    if _JSON_OBJECT.match(head):
        return "jsonl"
    if head.startswith((b"ARROW1", b"\xff\xff\xff\xff")) and not gzipped:
        return "arrow"
    if head.startswith(b"PK\x03\x04"):
        raise InputError(f"{file.name} is a spreadsheet or another zip archive. Save it as .xlsx or CSV, or unpack it.")
    if head.startswith(b"PAR1") and not gzipped:
        return "parquet"
    with file.open() as opened:
        return "hdf5" if _has_user_block(opened, file.info()["size"] or 0) else "text"


def by_suffix(file: File) -> str | None:
    *_, before, last = ["", "", *file.suffixes]
    if last == "gz":
        return next((kind for kind in _MAY_BE_GZIPPED if before in FORMATS[kind]), None)
    return next((kind for kind, suffixes in FORMATS.items() if last in suffixes), None)


def head_of(file: File) -> tuple[bytes, bool]:
    """The first bytes, unpacked, and whether they were gzipped."""
    with file.open() as opened:
        head = opened.read(HEAD_BYTES)
        if head.startswith(_GZIP):
            return zlib.decompressobj(wbits=31).decompress(head, HEAD_BYTES), True
    return head, False


def _has_user_block(opened: IO[bytes], size: int) -> bool:
    """HDF5 may begin after 512 bytes of anything, or after twice as many, and so on."""
    for power in range(9, size.bit_length()):
        opened.seek(2**power)
        if opened.read(len(_HDF5)) == _HDF5:
            return True
    return False
