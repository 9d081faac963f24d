"""How a text table is laid out, judged from its head: the first lines of the file."""

import re
from dataclasses import dataclass

from mfpipe.errors import InputError
from mfpipe.io.columns import Column, describe_cells, distinct_names, is_number, is_plain_number
from mfpipe.io.text_tables.delimiter import SAMPLE_ROWS, find_delimiter, given_delimiter, head_records
from mfpipe.io.text_tables.header import Top, find_top
from mfpipe.io.text_tables.records import Record, usual_width
from mfpipe.settings import InputOptions

_DECIMALS_OR_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")


@dataclass(frozen=True)
class Dialect:
    """All that decides how a file's bytes become cells and numbers."""

    delimiter: str
    decimals: str = "."  # The marks that the file may use: both, if its head holds only integers.
    has_thousands: bool = False  # The head has a number such as 1,163.9, so 1,163 is a whole number.
    skip_lines: int = 0  # Those above the first row, the header included.
    has_header: bool = False
    has_units: bool = False  # The first row holds units.
    width: int = 0


def sniff(name: str, head: bytes, is_whole: bool, reading: InputOptions) -> tuple[Dialect, list[Column], list[str]]:
    """The dialect, the columns, and notes for the user. `is_whole` says that the head is all of the file."""
    delimiter = given_delimiter(reading.delimiter) if reading.delimiter else find_delimiter(name, head, is_whole)
    found = head_records(head, delimiter, is_whole)
    if not found:
        return Dialect(delimiter), [], []
    decimals = _decimal_marks(name, delimiter, found)
    has_thousands = any(
        not is_plain_number(cell) and is_number(cell, decimals[0]) for record in found for cell in record.cells
    )
    sample = _surely_rows(found)
    unnamed = [describe_cells("", cells, decimals[0]) for cells in zip(*sample, strict=True)]
    width = len(unnamed)
    top = find_top(name, found, unnamed, decimals[0], reading)

    rows = [record.cells for record in found[top.first_row + top.has_units :] if len(record.cells) == width]
    columns = _describe_columns(_column_names(top.header, rows, width), rows, decimals[0], is_whole or not top.header)
    skip_lines = found[top.first_row - 1].last_line if top.first_row else 0
    dialect = Dialect(delimiter, decimals, has_thousands, skip_lines, bool(top.header), top.has_units, width)
    return dialect, columns, _notes(top, found)


def _decimal_marks(name: str, delimiter: str, found: list[Record]) -> str:
    """Each number votes for the mark that it can be read with."""
    cells = [(record.line, cell) for record in found for cell in record.cells]
    commas = [(line, cell) for line, cell in cells if "," in cell and is_number(cell, ",")]
    points = [cell for _, cell in cells if "." in cell and is_number(cell, ".")]
    # Numbers with both marks, 1,163.9 and 1.163,9, outweigh all others.
    sure_points, sure_commas = sum("," in cell for cell in points), sum("." in cell for _, cell in commas)
    if sure_points or sure_commas:
        return "." if sure_points >= sure_commas else ","
    if not commas:
        return "." if points or delimiter == "," else ".,"
    if not all(_DECIMALS_OR_THOUSANDS.fullmatch(cell) for _, cell in commas):
        # 1.163 is then no vote for the point, if it may be the thousands of a file with decimal commas.
        n_points = sum(not _DECIMALS_OR_THOUSANDS.fullmatch(cell.replace(".", ",")) for cell in points)
        return "." if n_points >= len(commas) else ","
    # Only a separator of thousands can come twice, as in 1,234,567.
    if len(points) >= len(commas) or any(cell.count(",") > 1 and is_number(cell, ".") for _, cell in cells):
        return "."
    if delimiter == ";":  # Spreadsheets use it where the comma marks decimals.
        return ","
    raise InputError(
        f'{name}: line {commas[0][0]:,} holds "{commas[0][1]}", where the comma may mark decimals or thousands. '
        "Save the file with decimal points and no thousands separators."
    )


def _surely_rows(found: list[Record]) -> list[list[str]]:
    """Some records of the usual width from the later half of the head, where titles and the header are over."""
    first = next((at for at, record in enumerate(found) if not record.cells[0].startswith("#")), 0)
    body = [record.cells for record in found[first:]]
    # Further down, a line that starts with # and holds numbers is a row with such an id.
    body = [cells for cells in body if not cells[0].startswith("#") or any(map(is_plain_number, cells))] or body
    width = usual_width(body[len(body) // 2 :])
    full = [cells for cells in body if len(cells) == width]
    return full[len(full) // 2 :][-SAMPLE_ROWS:]


def _column_names(header: list[str] | None, rows: list[list[str]], width: int) -> list[str]:
    if not header:
        return [str(at) for at in range(width)]
    # A short header lacks its first name if R wrote it, and its last if the rows end in an empty cell.
    blanks = [""] * (width - len(header))
    ends_empty = bool(rows) and not any(row[-1] for row in rows)
    return distinct_names(header[:width] + blanks if ends_empty else blanks + header[:width])


def _describe_columns(names: list[str], rows: list[list[str]], decimal: str, empty_is_void: bool) -> list[Column]:
    """A named column that is empty in the head may fill further down, so it is kept unless `empty_is_void`."""
    columns = []
    for at, name in enumerate(names):
        cells = [row[at] for row in rows]
        is_void = bool(rows) and not any(cells) and (empty_is_void or name.startswith("Unnamed: "))
        columns.append(Column(name, "other") if is_void else describe_cells(name, cells, decimal))
    return columns


def _notes(top: Top, found: list[Record]) -> list[str]:
    """These leave the file's name out, since they enter a key that only its contents may decide."""
    notes = []
    if n_titles := top.first_row - bool(top.header):
        notes.append(f"Titles and comments above the table are not rows: {n_titles:,} left out.")
    if top.is_guess:
        line = found[top.first_row - 1].line
        notes.append(f"The numbers in line {line:,} were taken for column names. If they are a row, pass --header no.")
    return notes
