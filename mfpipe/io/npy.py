"""NumPy's .npy files."""

import os

import numpy as np

from mfpipe.arrays import Rows
from mfpipe.errors import InputError
from mfpipe.io.table import Table, flat_shape


class NpyTable(Table):
    """Read by byte ranges, not mapped: mapped pages would count as memory in use."""

    def __init__(self, path: str) -> None:
        self.name, self._path = path, os.path.abspath(path)
        try:
            with open(path, "rb") as file:
                old = np.lib.format.read_magic(file) == (1, 0)
                header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
                self._shape, self._fortran, self._dtype = header(file)
                self._offset = file.tell()
        except ValueError as error:
            raise InputError(f"{path} is not a .npy file ({error}). Save it again with numpy.save.") from None
        self.n_rows, self.n_columns = flat_shape(path, self._shape, self._dtype)
        size, whole = os.path.getsize(path), self._offset + self.n_rows * self.n_columns * self._dtype.itemsize
        if size < whole:
            raise InputError(
                f"{path} is truncated: shape {self._shape} needs {whole:,} bytes, but it has {size:,}. "
                "Copy or save it again."
            )

    def read(self, start: int, stop: int) -> Rows:
        n = stop - start
        runs = (
            [column * self.n_rows + start for column in range(self.n_columns)]
            if self._fortran
            else [start * self.n_columns]
        )
        values = np.empty((len(runs), n * self.n_columns // len(runs)), self._dtype)
        with open(self._path, "rb") as file:
            for first, run in zip(runs, values, strict=True):
                file.seek(self._offset + first * self._dtype.itemsize)
                if file.readinto(run.view(np.uint8)) != run.nbytes:
                    raise InputError(f"{self.name} changed while it was read. Run again once it is complete.")
        return values.reshape(-1).reshape((n, *self._shape[1:]), order="F" if self._fortran else "C").reshape(n, -1)
