"""Parquet files, with numeric columns or a list column."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from mfpipe.io.arrow import HEAD_ROWS, Picker, saved_index
from mfpipe.io.files import File
from mfpipe.io.table import Batch, Stream
from mfpipe.settings import InputOptions

_PARTITION = re.compile(r"(?<=/)([^/=]+)=([^/]*)(?=(?:/[^/=]+=[^/]*)*/[^/]+$)")


class ParquetStream(Stream):
    def __init__(self, file: File, reading: InputOptions) -> None:
        self._file = file
        with self._open() as parquet:
            self.name, self.n_rows, self.n_columns = file.name, parquet.metadata.num_rows, 0
            if not self.n_rows:
                return
            head = next(parquet.iter_batches(HEAD_ROWS, use_threads=False))
            named = {*(reading.columns or ()), *reading.text_columns, reading.id_column}.difference(head.schema.names)
            self._partitions = {title: value for title, value in _partitions(file).items() if title in named}
            self.dialect = self._partitions or None
            self._picker = Picker(self.name, self._columns(head), saved_index(parquet.schema_arrow), reading)
        self._picker.n_rows = self.n_rows
        self.adopt(self._picker)

    def batches(self) -> Iterator[Batch]:
        if not self.n_rows:
            return
        stored = [title for title in self._picker.needed if title not in self._partitions]
        with self._open() as parquet:
            # Group by group, since one reader over them all holds on to what it has read.
            for group in range(parquet.num_row_groups):
                for batch in parquet.iter_batches(self.batch_rows, [group], stored, use_threads=False):
                    yield self._picker.pick(self._columns(batch))

    def _columns(self, batch: pa.RecordBatch) -> dict[str, Any]:
        constants = {title: pa.repeat(value, batch.num_rows) for title, value in self._partitions.items()}
        return dict(zip(batch.schema.names, batch.columns, strict=True)) | constants

    @contextlib.contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        with self._file.reading(), pa.OSFile(path) if (path := self._file.local_path) else self._file.open() as file:
            # Without a buffer, Arrow reads each column of a row group whole.
            yield pq.ParquetFile(file, pre_buffer=False, buffer_size=2**16, page_checksum_verification=True)


def _partitions(file: File) -> dict[str, int | str]:
    """The columns that folders such as year=2020 stand for, in Delta, Spark and Hive. The file itself lacks them."""
    found: dict[str, int | str] = {}
    for title, value in _PARTITION.findall(file.local_path or file.name):
        text = "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        found[unquote(title)] = int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) else text
    return found
