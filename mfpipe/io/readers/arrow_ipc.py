"""Arrow's IPC formats: the file, which is Feather 2, and the stream, which Hugging Face datasets are saved in."""

import contextlib
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from mfpipe.arrays import tiles
from mfpipe.errors import InputError
from mfpipe.io.array_stores.reorder import corrupt
from mfpipe.io.arrow import HEAD_ROWS, Picker, saved_index
from mfpipe.io.columns import distinct_names
from mfpipe.io.files import File
from mfpipe.io.table import Batch, Stream
from mfpipe.settings import InputOptions

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


class IpcStream(Stream):
    _is_stream: bool

    def __init__(self, file: File, reading: InputOptions) -> None:
        self.name, self._file, self.n_rows, self.n_columns = file.name, file, 0, 0
        with self._open() as opened:
            batches = self._read(opened)
            if (head := next(_at_least(batches, HEAD_ROWS), None)) is None:
                return
            if self._is_stream:  # It has no footer to count the batches by.
                n_rows = int(head.num_rows * file.info()["size"] / opened.tell())
            else:
                n_rows = head.num_rows * pa.ipc.open_file(opened).num_record_batches // len(head.to_batches())
            self._picker = Picker(self.name, _by_name(head[:HEAD_ROWS]), saved_index(head.schema), reading)
        self._picker.n_rows = n_rows
        self.adopt(self._picker)

    def batches(self) -> Iterator[Batch]:
        if not self.n_rows:
            return
        with self._open() as opened:
            for table in _at_least(self._read(opened), self.batch_rows):
                for part in tiles(table.num_rows, 2 * self.batch_rows):
                    yield self._picker.pick(_by_name(table[part]))

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        with self._file.reading(), pa.OSFile(path) if (path := self._file.local_path) else self._file.open() as opened:
            yield opened

    def _read(self, opened: Any) -> Iterator[pa.RecordBatch]:
        magic, size = opened.read(6), self._file.info()["size"]
        if magic.startswith(b"FEA1"):
            raise InputError(f"{self.name} is in Feather's first format. Save it again with pyarrow.feather.")
        # Arrow takes a stream that was cut between two batches for a whole one.
        self._is_stream = magic != b"ARROW1"
        ending = _END_OF_STREAM if self._is_stream else magic
        opened.seek(max(size - len(ending), 0))
        if opened.read(len(ending)) != ending:
            raise corrupt(self.name, f"it ends at byte {size:,} without Arrow's closing mark")
        opened.seek(0)
        if not self._is_stream:
            reader = pa.ipc.open_file(opened)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = pa.ipc.open_stream(opened)
        for batch in batches:
            batch.validate(full=True)  # A damaged offset would otherwise crash the process.
            yield batch


def _at_least(batches: Iterator[pa.RecordBatch], n_rows: int) -> Iterator[pa.Table]:
    """Tables of `n_rows` rows or more, since a writer's batches may be tiny. Only the last may be shorter."""
    held, count, n_bytes = [], 0, 0
    for batch in batches:
        held.append(batch)
        count, n_bytes = count + batch.num_rows, n_bytes + batch.get_total_buffer_size()
        if count >= n_rows or (count and n_bytes > 2**25):  # Pictures or documents may lie beside the numbers.
            yield pa.Table.from_batches(held)
            held, count, n_bytes = [], 0, 0
    if count:
        yield pa.Table.from_batches(held)


def _by_name(table: pa.Table) -> dict[str, Any]:
    return dict(zip(distinct_names(table.column_names), table.columns, strict=True))
