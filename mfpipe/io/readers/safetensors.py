"""safetensors files: the length of a JSON header, the header, and the tensors' bytes.

The library maps a local file, and needs torch for bfloat16. Reading by byte ranges has neither limit.
"""

import json

import numpy as np

from mfpipe.arrays import Rows
from mfpipe.errors import InputError
from mfpipe.io.array_stores.find_array import only_array
from mfpipe.io.array_stores.reorder import corrupt
from mfpipe.io.files import File
from mfpipe.io.readers.binary_vectors import read_array
from mfpipe.io.table import Table, flat_shape

LONGEST_HEADER = 10**8  # The format's own limit.
_DTYPES = {"BOOL": "?", "BF16": "<u2"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}"
    for kind, sizes in {"f": (2, 4, 8), "i": (1, 2, 4, 8), "u": (1, 2, 4, 8)}.items()
    for size in sizes
}


class SafetensorsTable(Table):
    def __init__(self, file: File, key: str | None) -> None:
        self._file = file
        with file.open() as opened:
            length, size = int.from_bytes(opened.read(8), "little"), file.info()["size"]
            if not 0 < length <= min(size - 8, LONGEST_HEADER):
                raise corrupt(file.name, f"byte 0 gives its header {length:,} bytes, and the file has {size:,}")
            tensors = json.loads(opened.read(length))
            tensors.pop("__metadata__", None)
            whole = 8 + length + max((each["data_offsets"][1] for each in tensors.values()), default=0)
            if size != whole:
                raise corrupt(file.name, f"its header needs {whole:,} bytes, but it has {size:,}")
            shapes = {name: tuple(each["shape"]) for name, each in tensors.items() if len(each["shape"]) > 1}
            key = key if key in tensors else only_array(file.name, shapes, key)
            self.name, tensor = f"{file.name}[{key}]", tensors[key]
            if tensor["dtype"] not in _DTYPES:
                raise InputError(f"{self.name} holds {tensor['dtype']} values. Save it as F32, F16 or BF16.")
            self._dtype, self._is_bfloat = np.dtype(_DTYPES[tensor["dtype"]]), tensor["dtype"] == "BF16"
            self.n_rows, self.n_columns = flat_shape(self.name, tensor["shape"], self._dtype)
            first, last = tensor["data_offsets"]
            if first < 0 or last - first != self.n_rows * self.n_columns * self._dtype.itemsize:
                raise corrupt(self.name, f"its {last - first:,} bytes do not fit its shape {shapes[key]}")
            self._offset = 8 + length + first

    def read(self, start: int, stop: int) -> Rows:
        offset = self._offset + start * self.n_columns * self._dtype.itemsize
        rows = read_array(self._file, offset, (stop - start, self.n_columns), self._dtype)
        # A bfloat16 is the upper half of a float32.
        return np.left_shift(rows, 16, dtype=np.uint32).view(np.float32) if self._is_bfloat else rows
