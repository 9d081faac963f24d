"""How a text file is laid out, judged from its first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mfpipe.errors import InputError
from mfpipe.io.columns import INTEGER, MISSING, Column, describe_cells, distinct_names, is_id_name, to_number

BLANKS = " "
_COMMA_NUMBER = re.compile(r"[-+]?[0-9]*,[0-9]+([eE][-+]?[0-9]+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")


class Record(NamedTuple):
    line: int  # The first, from 1.
    last_line: int
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    decimals: str  # The marks that the file may use: both, if its first lines hold only integers.
    skip_lines: int
    has_header: bool
    width: int


def records(text: str, delimiter: str) -> Iterator[Record]:
    """The lines that are not blank, as stripped cells."""
    lines: Iterator[str] = io.StringIO(text, newline="\n")
    if delimiter == BLANKS:
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
    for cells in reader:
        if len(cells) > 1 or (cells and cells[0].strip()):
            yield Record(line, reader.line_num, [cell.strip() for cell in cells])
        line = reader.line_num + 1


def sniff(name: str, head: str, is_whole: bool, names: Sequence[str]) -> tuple[Dialect, list[Column]]:
    """The dialect and the columns. `names` are those that the user expects in a header."""
    delimiter = _delimiter(head)
    found = [record for record in records(head, delimiter) if any(record.cells)]
    if not found:
        return Dialect(delimiter, ".", 0, False, 0), []
    body = [record.cells for record in found if not record.cells[0].startswith("#")] or [r.cells for r in found]
    width = _usual_width(body[len(body) // 2 :])
    full = [cells for cells in body if len(cells) == width]
    decimals = _decimals(name, delimiter, found)
    late = [describe_cells("", cells, decimals[0]) for cells in zip(*full[len(full) // 2 :][-20:], strict=True)]
    header, first = _find_header(found, late, decimals[0], names)
    rows = [record.cells for record in found[first:] if len(record.cells) == width]
    titles = [str(at) for at in range(width)]
    if header:
        # R leaves out the name of the row names, and a spreadsheet that of a trailing empty column.
        short = [""] * (width - len(header))
        titles = distinct_names(short + header if not rows or any(row[-1] for row in rows) else header + short)
    columns = []
    for at, title in enumerate(titles):
        cells = [row[at] for row in rows]
        void = rows and not any(cells) and (is_whole or not header or title.startswith("Unnamed: "))
        columns.append(Column(title, "other") if void else describe_cells(title, cells, decimals[0]))
    return Dialect(delimiter, decimals, found[first - 1].last_line if first else 0, bool(header), width), columns


def _usual_width(rows: list[list[str]]) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width))


def _is_number(cell: str, decimals: str = ".,") -> bool:
    return cell not in MISSING and any(to_number(cell, mark) is not None for mark in decimals)


def _delimiter(head: str) -> str:
    """The one that leaves the most characters in cells that are numbers."""

    def score(delimiter: str) -> tuple[bool, int]:
        try:
            rows = [record.cells for record in records(head, delimiter)][-20:]
        except csv.Error:  # A line was too long for one cell.
            return False, -1
        in_numbers = sum(len(cell) for row in rows for cell in row if _is_number(cell))
        return bool(rows) and _usual_width(rows) > 1, in_numbers

    scores = {delimiter: score(delimiter) for delimiter in ("\t", ";", ",", "|", BLANKS)}
    return max(scores, key=scores.__getitem__)


def _decimals(name: str, delimiter: str, found: list[Record]) -> str:
    cells = [(record.line, cell) for record in found for cell in record.cells]
    commas = [(line, cell) for line, cell in cells if "," in cell and _COMMA_NUMBER.fullmatch(cell)]
    n_points = sum("." in cell and to_number(cell) is not None for _, cell in cells) if commas else 0
    if not commas:
        return ".," if delimiter != "," and not any("." in cell and _is_number(cell) for _, cell in cells) else "."
    if n_points >= len(commas):
        return "."
    if delimiter != ";" and all(_THOUSANDS.fullmatch(cell) for _, cell in commas):
        raise InputError(
            f'{name}: line {commas[0][0]:,} holds "{commas[0][1]}", where the comma may mark decimals or thousands. '
            "Save the file with decimal points and no thousands separators."
        )
    return ","


def _find_header(
    found: list[Record], columns: list[Column], decimal: str, names: Sequence[str]
) -> tuple[list[str] | None, int]:
    """The header's cells, and the first record of data. What comes before both is a title."""
    numeric = [at for at, column in enumerate(columns) if column.kind != "text"]
    header, first = None, 0
    for at, record in enumerate(found):
        cells, is_comment = record.cells, record.cells[0].startswith("#")
        if is_comment and (len(cells) > len(columns) or cells[0] != "#"):
            cells = [cells[0].lstrip("# "), *cells[1:]][cells[0] == "#" :]
        numbers = [cell for cell in cells if _is_number(cell, decimal)]
        words = [cell for cell in cells if to_number(cell, decimal) is None]
        filled = sum(map(bool, cells))
        fits = len(cells) == len(columns) or (len(cells) == len(columns) - 1 and not numbers and not is_comment)
        padded = [""] * (len(columns) - len(cells)) + cells
        over_numbers = sum(to_number(padded[column], decimal) is None for column in numeric) if fits else 0
        if fits and numbers and header is None and _names_are_numbers(cells, numbers, over_numbers, columns, names):
            return cells, at + 1
        if fits and 2 * over_numbers >= max(len(numeric), 1) and 2 * filled > len(columns) and not numbers:
            header, first = cells, at + 1
        elif fits and not numeric:
            return cells, at + 1
        elif not is_comment and numbers and len(words) <= len(columns) - len(numeric) + (2 * filled > len(columns)):
            is_title = header is None and words and len(cells) != len(columns)
            if not is_title:
                return header, first if header else at
        elif header is None and fits and not words:  # Nothing but missing values.
            return None, at
    return header, first


def _names_are_numbers(
    cells: list[str], numbers: list[str], over_numbers: int, columns: list[Column], names: Sequence[str]
) -> bool:
    """Whether a line with numbers in it is a header, such as pandas' 0,1,2 or a spectrum's id,400,410."""
    words = [cell for cell in cells if cell not in numbers and cell not in MISSING]
    if any(word in names or (is_id_name(word) and not re.search(r"\d", word)) for word in words):
        return True
    whole = all(map(INTEGER.fullmatch, numbers))
    has_reals = any(column.kind == "real" for column in columns)
    if len(numbers) > 1 and numbers == [str(at) for at in range(len(numbers))]:
        return len(numbers) > 3 or has_reals or over_numbers > 0 or not cells[0]
    if not cells[0] and all(cells[1:]) and (columns[0].counts_rows or columns[0].is_unique):
        return columns[0].kind == "text" or (columns[0].kind == "integer" and whole and has_reals)
    return over_numbers > len(numbers) or (over_numbers > 0 and whole and has_reals and all(cells))
