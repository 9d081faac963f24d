"""Which character separates the cells of a text table."""

import csv
import re

from mfpipe.errors import InputError
from mfpipe.io.columns import is_number, is_plain_number, is_written_vector
from mfpipe.io.text_tables.records import BLANKS, Record, escape_stray_quotes, records, usual_width

CANDIDATES = ("\t", ";", ",", "|", BLANKS)  # The earlier wins a tie: it is less likely to be part of a cell.
SAMPLE_ROWS = 20  # Taken from the end of the head, where titles and comments are over.
_NAMES = {"tab": "\t", "\\t": "\t", "space": BLANKS}

type Cells = list[list[str]]


def given_delimiter(option: str) -> str:
    """The character that --delimiter stands for."""
    delimiter = _NAMES.get(option.lower(), option)
    if len(delimiter) != 1 or delimiter in '"\r\n\0':
        raise InputError(
            f"--delimiter cannot be {option!r}. Give 'tab', 'space', or one character that is no quote or line break."
        )
    return delimiter


def head_records(head: bytes, delimiter: str, is_whole: bool) -> list[Record]:
    """The records of a file's first lines that hold anything."""
    text, rest = escape_stray_quotes(head, delimiter, is_whole)
    if len(rest) > len(text):  # A quote that is open for most of the head is more likely stray than cut short.
        text, _ = escape_stray_quotes(head, delimiter, is_last=True)
    return [record for record in records(text.decode(), delimiter) if any(record.cells)]


def find_delimiter(name: str, head: bytes, is_whole: bool) -> str:
    """The candidate that leaves the most characters in numbers, with tabs and blanks told apart afterwards."""
    tables = {delimiter: _split(head, delimiter, is_whole) for delimiter in CANDIDATES}

    def score(delimiter: str) -> tuple[bool, int]:
        rows = tables[delimiter][-SAMPLE_ROWS:]
        return usual_width(rows) > 1, sum(_number_length(cell, delimiter) for row in rows for cell in row)

    best = max(CANDIDATES, key=score)
    return _tab_or_blanks(name, tables["\t"], best) if best in ("\t", BLANKS) else best


def _split(head: bytes, delimiter: str, is_whole: bool) -> Cells:
    try:
        return [record.cells for record in head_records(head, delimiter, is_whole)]
    except csv.Error:  # A whole line was too long for one cell, so this is not the delimiter.
        return []


def _number_length(cell: str, delimiter: str) -> int:
    """A vector within one cell counts too, or the character between its numbers would be taken for the delimiter."""
    # Between blanks, 11,200,300 is more likely the end of "Apollo 11" and two more cells.
    if is_number(cell) and (delimiter != BLANKS or is_plain_number(cell) or ("." in cell and "," in cell)):
        return len(cell)
    if delimiter != BLANKS and "\t" not in cell and is_written_vector(cell):
        return len(re.sub(r"[\s,;|]", "", cell))
    return 0


def _tab_or_blanks(name: str, table: Cells, best: str) -> str:
    """Blanks include tabs, so they never score less. Yet between regular tabs, a space is part of its cell."""
    rows = table[-SAMPLE_ROWS:]
    width = usual_width(rows)
    regular = [row for row in rows if len(row) == width]
    if width < 2 or len(regular) < 0.75 * len(rows):  # A few lines may be titles, or faulty.
        return best
    columns = list(zip(*regular, strict=True))
    n_numeric = sum(2 * sum(map(is_number, column)) >= len(column) for column in columns)
    runs = [column for column in columns if 2 * sum(map(_is_run_of_numbers, column)) >= len(column)]
    if not runs:
        return "\t" if n_numeric else best
    if not n_numeric or (width == 2 and runs[0] is columns[1]):  # A name, a tab, and numbers between spaces.
        return BLANKS
    first = next(row for row in table if len(row) == width)
    has_header = not any(is_number(cell) or _is_run_of_numbers(cell) for cell in first)
    if has_header:
        return "\t"
    raise InputError(
        f'{name} has both tabs and spaces between numbers, so "{runs[0][-1][:40]}" may be one cell or several. '
        "Pass --delimiter tab if it is one, or --delimiter space if not."
    )


def _is_run_of_numbers(cell: str) -> bool:
    parts = cell.split()
    return len(parts) > 1 and all(map(is_plain_number, parts)) and not is_number(cell)
