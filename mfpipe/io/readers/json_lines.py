"""JSON Lines, plain or gzipped: an object on each line, or a bare list of numbers."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from mfpipe.errors import InputError
from mfpipe.io.arrow import HEAD_ROWS, Picker
from mfpipe.io.files import File
from mfpipe.io.lines import filled_lines, head_lines, pieces
from mfpipe.io.table import Batch, Stream
from mfpipe.settings import InputOptions


class JsonLinesStream(Stream):
    """Arrow parses each piece of the file. A piece that it refuses is read line by line, to say what is wrong."""

    def __init__(self, file: File, reading: InputOptions) -> None:
        self.name, self._file, self._threads = file.name, file, reading.workers != 1
        lines, self.n_rows = head_lines(file, HEAD_ROWS)
        if not lines:
            self.n_rows = self.n_columns = 0
            return
        records = self._records(lines)
        head = _columns(records, dict.fromkeys(title for record in records for title in record))
        self._picker = Picker(self.name, head, [], reading)
        self._picker.n_rows = self.n_rows
        self.adopt(self._picker)
        # A column that starts with integers need not go on with them.
        as_text = {self.id_column, *self.text_columns}
        types = {title: head[title].type for title in self._picker.needed}
        self._schema = pa.schema({title: kind if title in as_text else _widened(kind) for title, kind in types.items()})

    def batches(self) -> Iterator[Batch]:
        if not self.n_rows:
            return
        for first, piece in pieces(self._file):
            if lines := filled_lines(first, piece):
                columns = self._parse_quickly(piece, lines) or _columns(self._records(lines), self._picker.needed)
                yield replace(self._picker.pick(columns), lines=np.array([number for number, _ in lines]))

    def _parse_quickly(self, piece: bytes, lines: list[tuple[int, bytes]]) -> dict[str, Any] | None:
        if not all(line.startswith(b"{") for _, line in lines):  # Arrow may crash on a line that is only null.
            return None
        longest = max(len(line) for _, line in lines)
        read = pyarrow.json.ReadOptions(use_threads=self._threads, block_size=max(2**19, 2 * longest))
        parse = pyarrow.json.ParseOptions(explicit_schema=self._schema, unexpected_field_behavior="ignore")
        with contextlib.suppress(pa.ArrowException):
            table = pyarrow.json.read_json(pa.BufferReader(piece), read, parse)
            if table.num_rows == len(lines):
                return dict(zip(table.column_names, table.columns, strict=True))
        return None

    def _records(self, lines: list[tuple[int, bytes]]) -> list[dict[str, Any]]:
        records = []
        for number, line in lines:
            try:
                record = json.loads(line)
            except ValueError as error:
                raise InputError(
                    f"{self.name}: line {number:,} is not JSON ({getattr(error, 'msg', error)}). Each line must hold "
                    "one whole object. If the file is truncated, copy it again."
                ) from None
            if isinstance(record, list) and not any(isinstance(each, dict) for each in record[:1]):
                record = {"vector": record}
            if not isinstance(record, dict):
                raise InputError(f"{self.name}: line {number:,} is not one JSON object. Save one on each line.")
            records.append(record)
        return records


def _columns(records: list[dict[str, Any]], titles: Iterable[str]) -> dict[str, Any]:
    return {title: _column([record.get(title) for record in records]) for title in titles}


def _column(cells: list[Any]) -> pa.Array:
    try:
        return pa.array(cells)
    except pa.ArrowException, OverflowError:  # Values of several types.
        return pa.array([cell if cell is None or isinstance(cell, str) else json.dumps(cell) for cell in cells])


def _widened(kind: Any) -> Any:
    if pa.types.is_list(kind):
        return pa.list_(_widened(kind.value_type))
    return pa.float64() if pa.types.is_integer(kind) else kind
