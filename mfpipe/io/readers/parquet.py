"""Parquet files, with numeric columns or a list column."""

import contextlib
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from mfpipe.io.arrow import HEAD_ROWS, Picker
from mfpipe.io.files import File
from mfpipe.io.table import Batch, Stream
from mfpipe.settings import InputOptions


class ParquetStream(Stream):
    def __init__(self, file: File, reading: InputOptions) -> None:
        self._file = file
        with self._open() as parquet:
            self.name, self.n_rows, self.n_columns = file.name, parquet.metadata.num_rows, 0
            if not self.n_rows:
                return
            head = next(parquet.iter_batches(HEAD_ROWS, use_threads=False))
            saved = (parquet.schema_arrow.pandas_metadata or {}).get("index_columns", [])
            index = [name for name in saved if isinstance(name, str)]
            self._picker = Picker(self.name, dict(zip(head.schema.names, head.columns, strict=True)), index, reading)
        self._picker.n_rows = self.n_rows
        self.adopt(self._picker)

    def batches(self) -> Iterator[Batch]:
        if not self.n_rows:
            return
        with self._open() as parquet:
            # Group by group, since one reader over them all holds on to what it has read.
            for group in range(parquet.num_row_groups):
                for batch in parquet.iter_batches(self.batch_rows, [group], self._picker.needed, use_threads=False):
                    yield self._picker.pick(dict(zip(batch.schema.names, batch.columns, strict=True)))

    @contextlib.contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        with self._file.reading(), pa.OSFile(path) if (path := self._file.local_path) else self._file.open() as file:
            # Without a buffer, Arrow reads each column of a row group whole.
            yield pq.ParquetFile(file, pre_buffer=False, buffer_size=2**16, page_checksum_verification=True)
