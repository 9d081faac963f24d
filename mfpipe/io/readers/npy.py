"""NumPy's .npy files."""

from typing import IO, Any

import numpy as np

from mfpipe.arrays import Rows
from mfpipe.errors import InputError
from mfpipe.io.files import File
from mfpipe.io.table import Table, flat_shape


def read_header(name: str, file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, whether the order is Fortran's, and the dtype. The file is left at the first value."""
    try:
        old = np.lib.format.read_magic(file) == (1, 0)
        return (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(file)
    except ValueError as error:
        raise InputError(f"{name} is not a .npy file ({error}). Save it again with numpy.save.") from None


class NpyTable(Table):
    """Read by byte ranges, not mapped: mapped pages would count as memory in use."""

    def __init__(self, file: File) -> None:
        self.name, self._file = file.name, file
        with file.open() as opened:
            self._shape, self._fortran, self._dtype = read_header(self.name, opened)
            self._offset, size = opened.tell(), file.info()["size"]
        self.n_rows, self.n_columns = flat_shape(self.name, self._shape, self._dtype)
        whole = self._offset + self.n_rows * self.n_columns * self._dtype.itemsize
        if size < whole:
            raise InputError(
                f"{self.name} is truncated: shape {self._shape} needs {whole:,} bytes, but it has {size:,}. "
                "Copy or save it again."
            )
        if size - whole >= min(self.n_columns * self._dtype.itemsize, self._offset):
            raise InputError(
                f"{self.name} has {size - whole:,} bytes beyond its shape {self._shape}, as when rows or arrays are "
                "appended to a .npy file. Save all the rows as one array, or each array as a file in one folder."
            )

    def read(self, start: int, stop: int) -> Rows:
        n = stop - start
        runs = (
            [column * self.n_rows + start for column in range(self.n_columns)]
            if self._fortran
            else [start * self.n_columns]
        )
        values = np.empty((len(runs), n * self.n_columns // len(runs)), self._dtype)
        file: Any
        with self._file.open() as file:
            for first, run in zip(runs, values, strict=True):
                file.seek(self._offset + first * self._dtype.itemsize)
                if file.readinto(run.view(np.uint8)) != run.nbytes:
                    raise InputError(f"{self.name} changed while it was read. Run again once it is complete.")
        return values.reshape(-1).reshape((n, *self._shape[1:]), order="F" if self._fortran else "C").reshape(n, -1)
