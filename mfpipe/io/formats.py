"""Which format a file is in, and the refusal of formats that would pass for another."""

import zlib
from typing import IO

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
HEAD_BYTES = 2**16
_HDF5, _NPY, _GZIP = b"\x89HDF\r\n\x1a\n", b"\x93NUMPY", b"\x1f\x8b"
_WAYS_OUT = {
    "a Matrix Market file": "scipy.sparse.save_npz('rows.npz', scipy.io.mmread(path).tocsr()), with .T if the "
    "samples are its columns, as in a 10x matrix",
    "a 10x Genomics folder, in Matrix Market format": "scanpy.read_10x_mtx(path).write_h5ad('cells.h5ad')",
    "a 10x Genomics HDF5 file": "scanpy.read_10x_h5(path).write_h5ad('cells.h5ad')",
    "a loom file": "anndata.io.read_loom(path).write_h5ad('cells.h5ad')",
    "a MATLAB file": "numpy.save('rows.npy', h5py.File(path)[key][:].T)",
    "a Delta table": "pyarrow.parquet.write_table(deltalake.DeltaTable(path).to_pyarrow_table(), 'rows.parquet')",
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
        raise unsupported(file.name, "a Matrix Market file")
    named = by_suffix(file)
    if named is None:
        refuse_by_suffix(file)
    if head.startswith((_HDF5, _NPY)):
        kind, known_as = ("hdf5", "HDF5 or loom") if head.startswith(_HDF5) else ("npy", ".npy")
        if gzipped:
            raise InputError(f"{file.name} is a gzipped {known_as} file. Unpack it with gunzip.")
        return kind
    if named:
        return named
    if head.startswith(b"PK\x03\x04"):
        raise InputError(f"{file.name} is a spreadsheet or another zip archive. Save it as CSV, or unpack it.")
    if head.startswith(b"PAR1") and not gzipped:
        return "parquet"
    with file.open() as opened:
        return "hdf5" if _has_user_block(opened, file.info()["size"] or 0) else "text"


def by_suffix(file: File) -> str | None:
    *_, before, last = ["", "", *file.suffixes]
    if last == "gz":
        return "text" if before in FORMATS["text"] else None
    return next((kind for kind, suffixes in FORMATS.items() if last in suffixes), None)


def refuse_by_suffix(file: File) -> None:
    suffixes = [suffix for suffix in file.suffixes if suffix not in ("gz", "bz2", "xz", "zst")]
    for suffix, what in {"mtx": "a Matrix Market file", "loom": "a loom file"}.items():
        if suffixes[-1:] == [suffix]:
            raise unsupported(file.name, what)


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
