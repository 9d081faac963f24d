"""CSV, TSV and blank-separated text, plain or gzipped."""

import codecs
import contextlib
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import astuple, replace
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from mfpipe.arrays import Array
from mfpipe.errors import InputError
from mfpipe.io import vector_cells
from mfpipe.io.arrow_arrays import as_matrix, as_numpy
from mfpipe.io.columns import MISSING, Choice, Column, choose, not_a_number, to_number
from mfpipe.io.files import File
from mfpipe.io.lines import squeeze, unzipped
from mfpipe.io.table import Batch, Fault, Stream
from mfpipe.io.text_tables.dialect import sniff
from mfpipe.io.text_tables.records import BLANKS, escape_stray_quotes, records
from mfpipe.settings import InputOptions

HEAD_BYTES, HEAD_LINES = 2**17, 30  # At least this much of a file decides its dialect.
PIECE_BYTES = 2**22
LONGEST_RECORD = 2**26
_TOTAL = re.compile(rb'[\s",;|]*(Grand )?(Totals?|TOTAL|Sum|Mean|Average):?[\s",;|]')
_TYPES = {"integer": "int64", "real": "double"}
_NEWLINE, _RETURN, _QUOTE = b'\n\r"'


class TextStream(Stream):
    """Arrow parses each piece of the file. A piece that it refuses is read cell by cell, to say what is wrong."""

    ids_may_be_integers = True

    def __init__(self, file: File, reading: InputOptions) -> None:
        self.name, self._file, self._threads = file.name, file, reading.workers != 1
        with self._open() as (share_read, text):
            head = text.read(HEAD_BYTES)
            self._newline = b"\r" if b"\r" in head and b"\n" not in head[:-1] and head.count(b"\r") > 1 else b"\n"
            while head.count(self._newline) < HEAD_LINES and len(head) < LONGEST_RECORD and (more := text.read(2**20)):
                head += more
            is_whole = not text.read(1)
            share = 1 if is_whole else share_read()
            head = head.replace(self._newline, b"\n")
            head = head if is_whole else head[: head.rfind(b"\n") + 1]
            self._dialect, columns, self.notes = sniff(self.name, head.removeprefix(codecs.BOM_UTF8), is_whole, reading)
        self.dialect = list(astuple(self._dialect))
        self.n_rows = round((head.rstrip().count(b"\n") + 1 - self._dialect.skip_lines) / share) if columns else 0
        if not self.n_rows:
            self.n_columns = 0
            return
        choice = self._choose(columns, reading)
        self._id, self.first_text = choice.id, columns[0].name if columns[0].kind == "text" else None
        self.id_column = None if choice.id is None else columns[choice.id].name
        if choice.id is not None and columns[choice.id].kind == "integer" and max(columns[choice.id].sample) >= 2**63:
            self.id_type = "uint64"
        self.left_out, self._texts = choice.left_out, choice.texts
        self.text_columns = {title: _TYPES.get(columns[at].kind) for title, at in self._texts.items()}

    def _choose(self, columns: list[Column], reading: InputOptions) -> Choice:
        packed = [column for column in columns if column.kind == "packed"]
        widths = {column.name: width for column in packed if (width := vector_cells.written_width(column.sample))}
        elements = vector_cells.Elements({column.name for column in columns}, widths, reading)
        columns = [replace(column, kind="vector") if column.name in widths else column for column in columns]
        choice = choose(self.name, columns, elements.whole_columns, self._dialect.has_header)
        self.numbers, self._picks = choice.features, None
        self._features = [at for at in choice.features if columns[at].kind != "vector"]
        self._vectors = {at: (title, widths[title]) for at in choice.features if (title := columns[at].name) in widths}
        self.columns = [columns[at].name for at in choice.features] if self._dialect.has_header else None
        if self._vectors:
            self.numbers = None
            self.columns, self._picks = elements.pick(
                self.name, [columns[at].name for at in (*self._features, *self._vectors)]
            )
        self.n_columns = len(self.columns or choice.features)
        return choice

    def batches(self) -> Iterator[Batch]:
        if not self.n_rows:
            return
        line, units_to_come = self._dialect.skip_lines + 1, self._dialect.has_units
        with self._open() as (_, text):
            for piece, following in itertools.pairwise(itertools.chain(self._pieces(text), [b""])):
                codes = np.frombuffer(piece, np.uint8)
                ends = np.flatnonzero(codes == _NEWLINE)
                batch = self._parse_quickly(piece, ends, line) or self._parse_slowly(piece, line)
                if units_to_come and len(batch.rows):
                    batch, units_to_come = _without_units(batch), False
                yield batch if following else _without_total(batch, piece)
                line += len(ends)

    @contextlib.contextmanager
    def _open(self) -> Iterator[tuple[Callable[[], float], Any]]:
        """What gives the share of the file that has been read, and the text."""
        with unzipped(self._file) as (raw, text):
            yield lambda: raw.tell() / self._file.info()["size"], text

    def _pieces(self, text: IO[bytes]) -> Iterator[bytes]:
        """Whole records, from the first one of data, with no stray quotes."""
        rest, skip = text.read(3).removeprefix(codecs.BOM_UTF8), self._dialect.skip_lines
        while more := text.read(PIECE_BYTES):
            rest += more if self._newline == b"\n" else more.replace(self._newline, b"\n")
            while skip and (end := rest.find(b"\n") + 1):
                rest, skip = rest[end:], skip - 1
            piece, rest = escape_stray_quotes(rest, self._dialect.delimiter, is_last=False)
            if piece:
                yield piece
            elif len(rest) > LONGEST_RECORD:
                raise InputError(f"{self.name} has a line of over {LONGEST_RECORD:,} bytes. Check that it is a table.")
        if rest.strip():
            yield escape_stray_quotes(rest + b"\n", self._dialect.delimiter, is_last=True)[0]

    def _parse_quickly(self, piece: bytes, ends: Array, line: int) -> Batch | None:
        block_size = max(2**19, 4 * int(np.diff(ends, prepend=0).max()))
        table = self._read_csv(piece, block_size)
        if table is None and self._dialect.delimiter == BLANKS:
            table = self._read_csv(squeeze(piece), block_size)
        if table is None:
            return None
        starts, codes = np.concatenate([[0], ends[:-1] + 1]), np.frombuffer(piece, np.uint8)
        lines = np.arange(len(ends))
        if table.num_rows != len(ends):
            continued = np.concatenate([[False], ~_outside_quotes(codes, ends[:-1])])
            lines = lines[(ends - starts > (codes[starts] == _RETURN)) & ~continued]
            if table.num_rows != len(lines):
                return None
        features = [table[str(at)] for at in self._features]
        rows, keep = as_matrix(features) if features else np.empty((len(lines), 0)), np.ones(len(lines), bool)
        if not features or features[0].null_count:
            for row in np.flatnonzero(np.isnan(rows).all(axis=1)):
                keep[row] = bool(piece[starts[lines[row]] : ends[lines[row]]].strip(b' \t\r",;|'))
        cells = {at: np.strings.strip(as_numpy(table[str(at)]))[keep] for at in self._as_text}
        n_empty = int((~keep).sum())
        batch = Batch(rows[keep] if n_empty else rows, None, line + lines[keep], n_empty=n_empty)
        vectors = {at: table[str(at)].combine_chunks() for at in self._vectors}
        vectors = {at: each.filter(pa.array(keep)) for at, each in vectors.items()} if n_empty else vectors
        return self._with_vectors(self._with_cells(batch, cells), vectors)

    def _with_vectors(self, batch: Batch, vectors: dict[int, Any]) -> Batch:
        """The batch holds the columns of single numbers. Those of vectors in brackets go after them."""
        if not vectors:
            return batch
        parts, faults = zip(
            *(vector_cells.as_rows(title, vectors[at], width) for at, (title, width) in self._vectors.items()),
            strict=True,
        )
        rows = np.hstack([batch.rows, *parts]) if self._features or len(parts) > 1 else np.require(parts[0], None, "W")
        fault = min(filter(None, [batch.fault, *faults]), key=lambda each: each[0], default=None)
        if self._picks is None:
            return replace(batch, rows=rows, fault=fault)
        if fault and fault[1] is not None:
            fault = (fault[0], self._picks.index(fault[1]), fault[2])
        return replace(batch, rows=rows[:, self._picks], fault=fault)

    @property
    def _as_text(self) -> set[int]:
        return {*self._texts.values(), *([] if self._id is None else [self._id])}

    def _with_cells(self, batch: Batch, cells: dict[int, Array]) -> Batch:
        texts = {title: cells[at] for title, at in self._texts.items()}
        for title in (title for title, kind in self.text_columns.items() if kind):
            texts[title] = np.where(np.isin(texts[title], np.array(MISSING, "T")), "", texts[title])
        return replace(batch, ids=None if self._id is None else cells[self._id], texts=texts)

    def _read_csv(self, piece: bytes, block_size: int) -> pa.Table | None:
        if self._as_text.intersection(self._features) or not self._dialect.delimiter.isascii():
            return None
        # Declared, or a column that starts with integers would have to go on with them.
        types = {str(at): pa.float64() for at in self._features}
        types |= {str(at): pa.string() for at in (*self._as_text, *self._vectors)}
        names = [str(at) for at in range(self._dialect.width)]
        read = pyarrow.csv.ReadOptions(column_names=names, use_threads=self._threads, block_size=block_size)
        parse = pyarrow.csv.ParseOptions(delimiter=self._dialect.delimiter, newlines_in_values=b'"' in piece)
        for decimal in self._dialect.decimals:
            convert = pyarrow.csv.ConvertOptions(
                column_types=types, include_columns=list(types), null_values=MISSING, decimal_point=decimal
            )
            with contextlib.suppress(pa.ArrowInvalid):
                table = pyarrow.csv.read_csv(pa.BufferReader(piece), read, parse, convert)
                # Between blanks, an empty cell is only a wider gap.
                gaps = self._dialect.delimiter == BLANKS and any(column.null_count for column in table.columns)
                return None if gaps and len(squeeze(piece)) < len(piece) else table
        return None

    def _parse_slowly(self, piece: bytes, line: int) -> Batch:
        found = list(records(piece.decode(), self._dialect.delimiter))
        filled = [record for record in found if any(record.cells)]
        rows = np.full((len(filled), len(self._features)), np.nan)
        fault: Fault | None = None
        width = self._dialect.width
        for row, (*_, cells) in enumerate(filled):
            if len(cells) < width or any(cells[width:]):
                fault = fault or (row, None, f"has {len(cells):,} cells, where other lines have {width:,}")
                continue
            for column, at in enumerate(self._features):
                for decimal in self._dialect.decimals:
                    if (number := to_number(cells[at], decimal, self._dialect.has_thousands)) is not None:
                        rows[row, column] = number
                        break
                else:
                    fault = fault or (row, column, not_a_number(cells[at]))
        lines = np.array([line + record.line - 1 for record in filled], np.int64)
        texts = {at: np.array(["".join(each.cells[at : at + 1]) for each in filled], "T") for at in self._as_text}
        whole = [cells if len(cells) >= width and not any(cells[width:]) else [""] * width for *_, cells in filled]
        vectors = {at: pa.array([cells[at] for cells in whole], pa.string()) for at in self._vectors}
        return self._with_vectors(
            self._with_cells(Batch(rows, None, lines, fault, len(found) - len(filled)), texts), vectors
        )


def _without_units(batch: Batch) -> Batch:
    batch.rows[0] = np.nan
    return replace(batch, fault=(0, None, "looks like a row of units under the header"))


def _without_total(batch: Batch, piece: bytes) -> Batch:
    """A spreadsheet's last line may sum up the others. As a row, it would be a far outlier."""
    if not len(batch.rows) or not _TOTAL.match(piece.rstrip(b" \t\r\n,;").rpartition(b"\n")[2]):
        return batch
    batch.rows[-1] = np.nan
    return replace(batch, fault=batch.fault or (len(batch.rows) - 1, None, "looks like a line of totals"))


def _outside_quotes(codes: Array, positions: Array) -> Array:
    return np.searchsorted(np.flatnonzero(codes == _QUOTE), positions) % 2 == 0
