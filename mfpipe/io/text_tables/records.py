"""From text to records: the rows of a text table, each of which may span lines inside a quoted cell."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mfpipe.io.columns import is_number

BLANKS = " "  # As a delimiter, it stands for any run of spaces and tabs.
LONGEST_QUOTED = 2**24  # A quote that is still open after this many bytes is a stray one. This bounds the look-ahead.
_QUOTED = re.compile(rb'"(?:[^"]++|"")*+"')


class Record(NamedTuple):
    line: int  # The first, from 1.
    last_line: int
    cells: list[str]


def records(text: str, delimiter: str) -> Iterator[Record]:
    """The records that are not blank, as stripped cells. The text must have been through `escape_stray_quotes`."""
    lines: Iterator[str] = io.StringIO(text, newline="\n")
    if delimiter == BLANKS:
        lines = (line.replace("\t", " ").strip(" \r\n") + "\n" for line in lines)
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
    for cells in reader:
        if len(cells) > 1 or (cells and cells[0].strip()):
            yield Record(line, reader.line_num, [cell.strip() for cell in cells])
        line = reader.line_num + 1


def usual_width(rows: Iterable[list[str]]) -> int:
    """The commonest number of cells, the larger in a tie, and 0 if there are no rows."""
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def escape_stray_quotes(text: bytes, delimiter: str, is_last: bool) -> tuple[bytes, bytes]:
    """Rewrite text so that a CSV parser takes each stray quote for a character of its cell. Lines keep their numbers.

    A quote opens a quoted cell only if it starts the cell, its partner ends one, and the lines between the two are
    not rows in their own right. Any other is stray, as in `12" single` or `"Heroes`.

    Returns the whole records, and the rest, which must be passed again with the text that follows it.
    """
    end = len(text) if is_last else text.rfind(b"\n") + 1
    if b'"' not in text:
        return text[:end], text[end:]
    separators = [b" ", b"\t"] if delimiter == BLANKS else [delimiter.encode()]
    boundaries = [b"\n", *separators]
    after_boundary = b"|".join([rb"\A", *(b"(?<=%b)" % re.escape(each) for each in boundaries)])
    boundary = re.compile(b"|".join([rb"\r?\n", rb"\Z", *map(re.escape, separators)]))
    closing = re.compile(b" *(?:%b)" % boundary.pattern)
    # Text without quotes, and cells that are properly quoted within a line: in most files, all of it.
    sound = re.compile(rb'(?:[^"]++|(?:%b)"(?:[^"\n]++|"")*+"(?=%b))*+' % (after_boundary, closing.pattern))

    done, at = bytearray(), 0
    while (match := sound.match(text, at, end)) and (quote := match.end()) < end:
        line_start = max(at, text.rfind(b"\n", at, quote) + 1)
        found = ((text.rfind(each, line_start, quote), len(each)) for each in separators)
        cell_start = max([line_start, *(place + length for place, length in found if place >= 0)])
        done += text[at:cell_start]
        if not text[cell_start:quote].strip(b" "):
            quoted = _QUOTED.match(text, quote, min(end, quote + LONGEST_QUOTED))
            if not quoted and not is_last and end - quote < LONGEST_QUOTED:
                cut = _last_record_end(done)
                return bytes(done[:cut]), bytes(done[cut:]) + text[cell_start:]
            if quoted and closing.match(text, quoted.end()) and not _spans_rows(text, *quoted.span(), delimiter):
                done += quoted[0]
                at = quoted.end()
                continue
        cell_end = boundary.search(text, quote, end)
        at = cell_end.start() if cell_end else end
        done += b'"%b"' % text[cell_start:at].replace(b'"', b'""')
    return bytes(done) + text[at:end], text[end:]


def _spans_rows(text: bytes, start: int, stop: int, delimiter: str) -> bool:
    """Whether the lines that `text[start:stop]` touches are rows: most have numbers where the first one has."""
    if text.find(b"\n", start, stop) < 0:
        return False
    line_end = text.find(b"\n", stop)
    touched = text[text.rfind(b"\n", 0, start) + 1 : line_end if line_end >= 0 else None]
    first, *others = [line for line in touched.split(b"\n", 20)[:20] if line.strip()]  # Twenty lines tell enough.

    def shape(line: bytes) -> tuple[int, set[int]]:
        cells = line.decode().split(None if delimiter == BLANKS else delimiter)
        return len(cells), {at for at, cell in enumerate(cells) if is_number(cell)}

    width, numeric = shape(first)
    n_alike = sum(
        other_width == width and 2 * len(numeric & other_numeric) > len(numeric | other_numeric)
        for other_width, other_numeric in map(shape, others)
    )
    return 2 * n_alike >= len(others)


def _last_record_end(text: bytearray) -> int:
    """Just after the last line break that is outside quotes, in text whose quotes all pair up."""
    end, n_quotes_after = len(text), 0
    while (newline := text.rfind(b"\n", 0, end)) >= 0:
        n_quotes_after += text.count(b'"', newline, end)
        if n_quotes_after % 2 == 0:
            break
        end = newline
    return newline + 1
