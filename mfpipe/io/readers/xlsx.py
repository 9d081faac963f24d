"""Excel workbooks. A sheet goes through the text reader, which knows titles, headers, units and totals."""

import contextlib
import csv
import io
import itertools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from mfpipe.errors import InputError
from mfpipe.io.columns import quoted
from mfpipe.io.extras import require
from mfpipe.io.files import File
from mfpipe.io.readers.text import TextStream
from mfpipe.io.table import Batch
from mfpipe.settings import InputOptions

HEAD_ROWS = 100  # These decide which of the sheet's columns the table takes up.
_LINE_BREAK = "\x01"  # Stands for one within a cell, so that lines keep the sheet's row numbers. XML cannot hold it.


class XlsxStream(TextStream):
    """A formula gives the value that was saved with it."""

    def __init__(self, file: File, reading: InputOptions) -> None:
        self._key = reading.key
        super().__init__(file, reading.model_copy(update={"delimiter": "tab"}))
        self.name = f"{file.name}[{self._key}]"

    def batches(self) -> Iterator[Batch]:
        for batch in super().batches():
            texts = {title: np.strings.replace(cells, _LINE_BREAK, "\n") for title, cells in batch.texts.items()}
            ids = None if batch.ids is None else np.strings.replace(batch.ids, _LINE_BREAK, "\n")
            yield replace(batch, ids=ids, texts=texts)

    @contextlib.contextmanager
    def _open(self) -> Iterator[tuple[Callable[[], float], Any]]:
        openpyxl = require("openpyxl", "xlsx", self._file.name)
        with self._file.open() as opened:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of styles that it cannot keep.
                book = openpyxl.load_workbook(opened, read_only=True, data_only=True, keep_links=False)
            with contextlib.closing(book):
                sheet = self._sheet(book)
                height = sheet.max_row or 0
                sheet.reset_dimensions()  # Some writers state too few, and the rest would be cut off.
                text = _SheetText(sheet.iter_rows(values_only=True))
                yield lambda: text.n_rows / max(height, text.n_rows), text

    def _sheet(self, book: Any) -> Any:
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        if self._key is None:
            filled = [title for title, sheet in sheets.items() if sheet.sheet_state == "visible" and _has_cells(sheet)]
            if len(filled) > 1:
                raise InputError(f"{self._file.name} holds several sheets. Pass --key with one of: {quoted(filled)}.")
            self._key = next(iter(filled or sheets))
        if self._key not in sheets:
            raise InputError(f'{self._file.name} has no sheet "{self._key}". Pass --key with one of: {quoted(sheets)}.')
        return sheets[self._key]


class _SheetText:
    """A sheet's rows as a file of tab-separated text."""

    def __init__(self, rows: Iterator[tuple[Any, ...]]) -> None:
        head = list(itertools.islice(rows, HEAD_ROWS))
        used = {at for row in head for at, cell in enumerate(row) if cell is not None}
        self._left, self._width = min(used, default=0), max(used, default=0) + 1 - min(used, default=0)
        self._rows, self._rest, self.n_rows = itertools.chain(head, rows), b"", 0

    def read(self, size: int) -> bytes:
        text = io.StringIO()
        writer = csv.writer(text, delimiter="\t", lineterminator="\n")
        while len(self._rest) + text.tell() < size and (row := next(self._rows, None)) is not None:
            cells = [_on_one_line(cell) if isinstance(cell, str) else cell for cell in row[self._left :]]
            while cells and cells[-1] is None:
                cells.pop()
            writer.writerow(cells and cells + [None] * (self._width - len(cells)))
            self.n_rows += 1
        ready = self._rest + text.getvalue().encode()
        self._rest = ready[size:]
        return ready[:size]


def _on_one_line(cell: str) -> str:
    return _LINE_BREAK.join(cell.strip().splitlines())


def _has_cells(sheet: Any) -> bool:
    return any(cell is not None for row in sheet.iter_rows(values_only=True) for cell in row)
