"""SciPy's sparse .npz files, and NumPy's archives of dense arrays."""

import contextlib
import math
import zipfile
from collections.abc import Iterator

import numpy as np

from mfpipe.arrays import Array, Rows, tiles
from mfpipe.errors import InputError
from mfpipe.io.array_stores.find_array import only_array
from mfpipe.io.array_stores.reorder import (
    PIECE_VALUES,
    check_offsets,
    corrupt,
    csc_entries,
    csr_rows,
    dense_bands,
    sparse_bands,
)
from mfpipe.io.files import File
from mfpipe.io.readers.npy import read_header
from mfpipe.io.table import Batch, Stream, flat_shape


class _Member:
    """An array in an archive, sliced as if it were flat. Going backwards means unpacking it again."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._file = archive.open(f"{name}.npy")
        self.shape, self.fortran, self.dtype = read_header(name, self._file)
        self.size, self._offset = math.prod(self.shape), self._file.tell()
        size = archive.getinfo(f"{name}.npy").file_size
        if not self.dtype.hasobject and size != self._offset + self.size * self.dtype.itemsize:
            raise ValueError(f"the size of {name}.npy in it does not fit its shape")

    def __getitem__(self, span: slice) -> Array:
        start, stop, _ = span.indices(self.size)
        if self._file.tell() != (at := self._offset + start * self.dtype.itemsize):
            self._file.seek(at)
        return np.frombuffer(self._file.read((stop - start) * self.dtype.itemsize), self.dtype, stop - start)


class NpzStream(Stream):
    def __init__(self, file: File, key: str | None) -> None:
        self.name, self._file = file.name, file
        with self._open() as members:
            if key is None and {"format", "shape", "data"} <= members.keys():
                self._format = np.strings.decode(members["format"][:].astype("S"))[0]
                if self._format not in ("csr", "csc", "coo"):
                    raise InputError(f"{self.name} holds a {self._format} matrix. Save it again after .tocsr().")
                shape, data = tuple(members["shape"][:].tolist()), members["data"]
                self.n_rows, self.n_columns = flat_shape(self.name, shape, data.dtype)
                self.values_per_row = data.size / max(self.n_rows, 1)
                self._check_sparse(members)
                return
            fit = {name: each.shape for name, each in members.items() if each.dtype.kind in "biuf" and each.shape[1:]}
            self._format, self._key = "dense", key if key in members else only_array(self.name, fit, key)
            self.n_rows, self.n_columns = flat_shape(self.name, members[self._key].shape, members[self._key].dtype)

    def batches(self) -> Iterator[Batch]:
        with self._open() as members:
            rows = self._dense(members[self._key]) if self._format == "dense" else self._sparse(members)
            yield from map(Batch, rows)

    @contextlib.contextmanager
    def _open(self) -> Iterator[dict[str, _Member]]:
        with self._file.open() as file, zipfile.ZipFile(file) as archive:
            yield {name[:-4]: _Member(archive, name[:-4]) for name in archive.namelist() if name.endswith(".npy")}

    def _check_sparse(self, members: dict[str, _Member]) -> None:
        n_values = members["data"].size
        if self._format != "coo":
            n_lines = self.n_rows if self._format == "csr" else self.n_columns
            check_offsets(self.name, members["indptr"], n_lines, data=n_values, indices=members["indices"].size)
        elif not n_values == members["row"].size == members["col"].size:
            raise corrupt(self.name, "its data, row and col differ in length")

    def _sparse(self, members: dict[str, _Member]) -> Iterator[Rows]:
        data, shape = members["data"], (self.n_rows, self.n_columns)
        if self._format == "csr":
            ends = members["indptr"][:1]
            for band in tiles(self.n_rows, self.batch_rows):
                ends = np.concatenate([ends[-1:], members["indptr"][band.start + 1 : band.stop + 1]])
                yield csr_rows(data, members["indices"], ends, self.n_columns)
        elif self._format == "csc":
            yield from sparse_bands(csc_entries(data, members["indices"], members["indptr"][:]), shape, self.batch_rows)
        else:
            pieces = ((data[at], members["row"][at], members["col"][at]) for at in tiles(data.size, PIECE_VALUES))
            yield from sparse_bands(pieces, shape, self.batch_rows)

    def _dense(self, array: _Member) -> Iterator[Rows]:
        n, width = self.n_rows, self.n_columns
        if not array.fortran:
            for band in tiles(n, self.batch_rows):
                yield array[band.start * width : band.stop * width].reshape(-1, width)
        elif n:
            strips = (array[at.start * n : at.stop * n].reshape(-1, n).T for at in tiles(width, PIECE_VALUES // n))
            order = np.arange(width).reshape(array.shape[1:], order="F").ravel()
            yield from (rows[:, order] for rows in dense_bands(strips, n, self.batch_rows))
