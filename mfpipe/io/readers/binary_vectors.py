"""The files of nearest-neighbour benchmarks: TEXMEX's fvecs and its kin, and big-ann-benchmarks' fbin and its kin."""

import numpy as np

from mfpipe.arrays import Array, Rows
from mfpipe.io.array_stores.reorder import corrupt
from mfpipe.io.files import File
from mfpipe.io.table import Table, flat_shape

_DTYPES = {"f": "<f4", "f16": "<f2", "i": "<i4", "b": "u1", "u8": "u1", "i8": "i1"}  # By the start of the suffix.


class VecsTable(Table):
    """Each row is its length, as an int32, and then its values."""

    def __init__(self, file: File) -> None:
        self.name, self._file = file.name, file
        self._dtype = np.dtype(_DTYPES[file.suffixes[-1].removesuffix("vecs")])
        [self.n_columns], size = _header(file, 1), file.info()["size"]
        self._row_bytes = 4 + self.n_columns * self._dtype.itemsize
        if not self.n_columns:
            raise corrupt(self.name, "byte 0 gives its vectors no length")
        self.n_rows, rest = divmod(size, self._row_bytes)
        if rest:
            cause = f"row {self.n_rows:,}, at byte {size - rest:,}, has {rest:,} of its {self._row_bytes:,} bytes"
            raise corrupt(self.name, cause)

    def read(self, start: int, stop: int) -> Rows:
        rows = read_array(self._file, start * self._row_bytes, (stop - start, self._row_bytes), np.dtype("u1"))
        lengths = rows[:, :4].view("<u4")[:, 0]
        if (odd := np.flatnonzero(lengths != self.n_columns)).size:
            row = start + odd[0]
            place = f"row {row:,}, at byte {row * self._row_bytes:,}"
            raise corrupt(self.name, f"{place}, has length {lengths[odd[0]]:,}, not {self.n_columns:,}")
        return np.ascontiguousarray(rows[:, 4:].view(self._dtype))


class BinTable(Table):
    """The numbers of rows and of columns, as uint32, and then the rows."""

    def __init__(self, file: File) -> None:
        self.name, self._file = file.name, file
        self._dtype = np.dtype(_DTYPES[file.suffixes[-1].removesuffix("bin")])
        shape, size = tuple(_header(file, 2)), file.info()["size"]
        self.n_rows, self.n_columns = flat_shape(self.name, shape, self._dtype)
        if size != (whole := 8 + self.n_rows * self.n_columns * self._dtype.itemsize):
            raise corrupt(self.name, f"its shape {shape} needs {whole:,} bytes, but it has {size:,}")

    def read(self, start: int, stop: int) -> Rows:
        offset = 8 + start * self.n_columns * self._dtype.itemsize
        return read_array(self._file, offset, (stop - start, self.n_columns), self._dtype)


def _header(file: File, count: int) -> list[int]:
    with file.open() as opened:
        if len(head := opened.read(4 * count)) < 4 * count:
            raise corrupt(file.name, f"it ends at byte {len(head)}, within its header")
    return list(np.frombuffer(head, "<u4").tolist())


def read_array(file: File, offset: int, shape: tuple[int, int], dtype: np.dtype) -> Array:
    """Read, not mapped: mapped pages would count as memory in use."""
    values = np.empty(shape, dtype)
    with file.open() as opened:
        opened.seek(offset)
        if opened.readinto(values.reshape(-1).view(np.uint8)) != values.nbytes:  # type: ignore[attr-defined]
            raise EOFError(f"it ends before byte {offset + values.nbytes:,}")
    return values
