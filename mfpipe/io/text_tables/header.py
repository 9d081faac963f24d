"""What stands above the rows of a text table: titles, comments, a header, and a row of units."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from mfpipe.arrays import Array
from mfpipe.errors import InputError
from mfpipe.io.columns import INTEGER, MISSING, Column, is_id_name, is_number, is_written_vector, quoted, to_number
from mfpipe.io.text_tables.records import Record
from mfpipe.settings import InputOptions

SAMPLE_CELLS = 20_000  # Of the rows with which a line of numbers is compared.
ENOUGH_ROWS = 10  # With fewer, it means little that none of them is like that line.
_SIMPLE_UNIT = (
    r"(?:[kMGcdmµμunp]?(?:m|g|s|l|L|Pa|Hz|V|A|W|Wh|J|N|K|M|mol|eV|bar|rad|Ω)|[°º] ?[CF]?|deg ?[CF]?|degrees?|[%‰$€£]"
    r"|pp[mbt]|sec|seconds?|min|h|hrs?|hours?|days?|yrs?|years?|in|ft|lbs?|mph|rpm|psi|dB|mmHg|kcal|a\.?u\.?"
    r"|USD|EUR|GBP|counts?|units?)(?:\^?-?\d|[²³])?"
)
_UNIT = re.compile(rf"\[.*\]|\(.*\)|(?:1/)?{_SIMPLE_UNIT}(?:[/*· ]{_SIMPLE_UNIT})*")

type Role = Literal["title", "header", "row"]


@dataclass(frozen=True)
class Top:
    """The top of a table. Positions are among the records of the file's head."""

    header: list[str] | None
    first_row: int
    has_units: bool = False  # The first row holds units, and no data.
    is_guess: bool = False  # The header holds numbers, and the user did not say that there is one.


def find_top(name: str, found: list[Record], columns: list[Column], decimal: str, reading: InputOptions) -> Top:
    """Read down to the first row. `columns` describe rows well below it."""
    header: list[str] | None = None
    after_header = 0
    for at, record in enumerate(found):
        cells, is_comment = _without_comment_mark(record.cells, columns, decimal)
        role = _role(cells, is_comment, columns, decimal)
        if role == "row" and header is None and _is_title_with_numbers(found[at : at + 2], columns, decimal):
            continue
        if reading.header == "no":
            if role != "title" and not is_comment:
                return Top(None, at)
            continue
        if header is not None:
            if at == after_header and not is_comment and _are_units(cells, header, columns):
                return Top(header, at, has_units=True)
            if role == "row":
                return Top(header, after_header)
        elif len(cells) == len(columns) and any(is_number(cell, decimal) for cell in cells):
            if reading.header == "yes" and role == "row":
                return Top(cells, at + 1)
            if _is_numeric_header(name, cells, found[at:], columns, decimal, reading):
                return Top(cells, at + 1, is_guess=reading.header == "auto")
        if role == "row":
            return Top(cells, at + 1) if reading.header == "yes" else Top(None, at)
        if role == "header":  # It replaces an earlier one, which was a title as wide as the table.
            header, after_header = cells, at + 1
            if not _numeric(columns) and all(column.kind != "packed" for column in columns):
                break
    return Top(header, after_header)


def _numeric(columns: Sequence[Column]) -> list[int]:
    return [at for at, column in enumerate(columns) if column.kind in ("integer", "real")]


def _without_comment_mark(cells: list[str], columns: list[Column], decimal: str) -> tuple[list[str], bool]:
    """The cells, and whether they are a comment. In a line that is shaped like a row, # belongs to the row's id."""
    if not cells[0].startswith("#") or cells[0] in MISSING:
        return cells, False
    numeric = _numeric(columns)
    if len(cells) == len(columns):
        n_numbers = sum(to_number(cells[at], decimal) is not None for at in numeric)
        if 0 not in numeric and 2 * n_numbers > len(numeric) and any(is_number(cell, decimal) for cell in cells):
            return cells, False
        if cells[0] == "#":  # The name of a column of row numbers.
            return cells, True
    return (cells[1:] or [""] if cells[0] == "#" else [cells[0].lstrip("# "), *cells[1:]]), True


def _role(cells: list[str], is_comment: bool, columns: list[Column], decimal: str) -> Role:
    """What a line at the top is, if a line with numbers cannot be a header."""
    width, numeric = len(columns), _numeric(columns)
    has_numbers = any(is_number(cell, decimal) for cell in cells)
    n_words = sum(to_number(cell, decimal) is None for cell in cells)
    mostly_filled = 2 * sum(map(bool, cells)) > width
    # R's header has no cell above the row names.
    fits = len(cells) == width or (len(cells) == width - 1 and not has_numbers and not is_comment)
    if over_vectors := [cell for cell, column in zip(cells, columns, strict=False) if column.kind == "packed"]:
        if len(cells) == width and not is_comment and any(map(is_written_vector, over_vectors)):
            return "row"
        if fits and not has_numbers and not is_comment:
            return "title" if set(over_vectors) <= set(MISSING) else "header"
    if fits and not numeric:
        return "header"
    if fits and not has_numbers:
        aligned = [""] * (width - len(cells)) + cells
        if mostly_filled and 2 * _n_words_over_numbers(aligned, columns, decimal) >= len(numeric):
            return "header"
        is_all_missing = mostly_filled and not _n_words_over_numbers(aligned, columns, decimal)
        return "row" if not n_words or (is_all_missing and len(cells) == width and not is_comment) else "title"
    if is_comment or not has_numbers:
        return "title"
    if len(cells) != width:  # A row that lacks or adds cells is mostly numbers. "Run 7 of 2024" is not.
        return "title" if n_words and 2 * (len(cells) - n_words) <= max(len(numeric), len(cells)) else "row"
    n_stray_words = _n_words_over_numbers(cells, columns, decimal)
    return "row" if not n_stray_words or (mostly_filled and 2 * n_stray_words <= len(numeric) + 1) else "title"


def _is_title_with_numbers(pair: list[Record], columns: list[Column], decimal: str) -> bool:
    """Whether the first record, such as "Results of 2024", only looks like a faulty row: a header follows it."""
    first, *following = (record.cells for record in pair)
    is_faulty = len(first) != len(columns) or _n_words_over_numbers(first, columns, decimal) > 0
    return is_faulty and any(_role(cells, False, columns, decimal) == "header" for cells in following)


def _n_words_over_numbers(cells: list[str], columns: list[Column], decimal: str) -> int:
    return sum(to_number(cells[at], decimal) is None for at in _numeric(columns))


def _are_units(cells: list[str], header: list[str], columns: list[Column]) -> bool:
    """Whether the line under a header has words, such as "kg" or "[m/s]", above the numbers."""
    if len(cells) != len(columns):
        return False
    if set(cells) - {""} == {"-"}:  # The unit of a pure number.
        return True
    filled = [cells[at] for at in _numeric(columns) if cells[at] not in (*MISSING, "1")]
    if not filled or any(is_number(cell) or re.fullmatch(r"\([\d.,]+\)", cell) for cell in filled):
        return False
    if 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in filled) > len(filled):
        return True
    # Units of any other kind give themselves away by repeating, under names that do not.
    return len(set(filled)) < len(filled) and len(set(header)) == len(header)


def _is_numeric_header(
    name: str, cells: list[str], found: list[Record], columns: list[Column], decimal: str, reading: InputOptions
) -> bool:
    """Whether `found[0]`, with these cells, is a header although it holds numbers. InputError if it may be either."""
    if _is_known_header(cells, columns, decimal, [*(reading.columns or []), reading.id_column or ""]):
        return True
    places = [at for at in _numeric(columns) if is_number(cells[at], decimal)]
    below = [record.cells for record in found[1 : 2 + SAMPLE_CELLS // len(cells)] if len(record.cells) == len(cells)]
    rows = np.array([[to_number(row[at], decimal) for at in places] for row in below], float)
    line = np.array([to_number(cells[at], decimal) for at in places], float)
    # The names of columns differ from each other, and none is missing but that above the ids.
    if len(set(line)) < max(len(line), 2) or len(rows) < 2 or not np.isfinite(line).all() or not all(cells[1:]):
        return False
    whole_below = np.mean([bool(INTEGER.fullmatch(row[at])) for row in below for at in places])
    is_whole_over_fractions = all(INTEGER.fullmatch(cells[at]) for at in places) and bool(whole_below < 0.25)
    verdict = _judge_numbers(line, rows, is_whole_over_fractions, _n_words_over_numbers(cells, columns, decimal) > 0)
    if verdict == "either" and reading.header == "auto":
        raise InputError(
            f"{name}: line {found[0].line:,} ({quoted(cells, 4)}) is unlike the rows below it, and may be a header of "
            "numbers. Pass --header yes if it names the columns, or --header no if it is a row."
        )
    return verdict == "header"


def _is_known_header(cells: list[str], columns: list[Column], decimal: str, expected: Sequence[str]) -> bool:
    """The forms that need no look at the values below, such as pandas' 0,1,2 or a spectrum's id,400,410."""
    numbers = [cell for cell in cells if is_number(cell, decimal)]
    words = [cell for cell in cells if to_number(cell, decimal) is None]
    names_ids = any(is_id_name(word) and not re.search(r"[\d#]", word) for word in words)
    n_over_numbers = _n_words_over_numbers(cells, columns, decimal)
    is_whole = all(map(INTEGER.fullmatch, numbers))
    has_reals = any(column.kind == "real" for column in columns)
    if any(word in expected for word in words) or names_ids:
        return True
    if len(numbers) > 1 and numbers == [str(at) for at in range(len(numbers))]:
        return len(numbers) > 3 or has_reals or n_over_numbers > 0 or not cells[0]
    if not cells[0] and all(cells[1:]) and (columns[0].counts_rows or columns[0].is_unique):  # A saved index.
        return columns[0].kind == "text" or (columns[0].kind == "integer" and is_whole and has_reals)
    return n_over_numbers > len(numbers) or (n_over_numbers > 0 and is_whole and has_reals and all(cells))


def _judge_numbers(
    line: Array, rows: Array, is_whole_over_fractions: bool, has_word_over_numbers: bool
) -> Literal["header", "row", "either"]:
    """Compare a line of m distinct numbers with the (n, m) rows below it.

    Years, wavelengths and times are in order, often evenly spaced, and unrelated to the values under them. A row may
    show one such sign by chance, so it takes two to make a header, or one that many columns share.
    """
    rows = rows[np.isfinite(rows).any(axis=1)]
    if len(rows) < 2:
        return "row"
    m, has_enough_rows = len(line), len(rows) >= ENOUGH_ROWS
    with np.errstate(all="ignore"):
        low, high = np.fmin.reduce(rows), np.fmax.reduce(rows)
        margin = (high - low) * (1 if has_enough_rows else 10)  # Few rows understate a column's range.
        is_far = bool(np.mean((high > low) & ((line < low - margin) | (line > high + margin))) > 0.5)
        is_ordered, is_even = bool(_in_order(line)), bool(_evenly_spaced(line))
        rarely_ordered = is_ordered and has_enough_rows and _in_order(rows).mean() < 0.1
        alone_even = is_even and has_enough_rows and not _evenly_spaced(rows).any()
    are_years = bool(_are_years(line)) and not _are_years(rows).any()
    if is_even and (is_far or is_whole_over_fractions):
        return "header"
    if is_ordered and (are_years or has_word_over_numbers or (is_far and is_whole_over_fractions)):
        return "header"
    # By chance, m numbers are in order once in m!/2 rows: one outlier in 60 for 5, and one row in 2 million for 10.
    if (rarely_ordered and m >= (5 if is_far else 10)) or (alone_even and m >= 6):
        return "header"
    if not has_enough_rows or line.min() < 0:
        return "row"
    is_suspect = is_far and (is_ordered or is_whole_over_fractions) and (m > 2 or not (line % 1).any())
    return "either" if is_suspect or alone_even or (is_whole_over_fractions and m > 3) else "row"


def _in_order(rows: Array) -> Array:
    steps = np.diff(rows)
    return np.asarray((steps > 0).all(axis=-1) | (steps < 0).all(axis=-1))


def _evenly_spaced(rows: Array) -> Array:
    """Three or more numbers, with equal steps. Among many, steps may differ by 2% from rounding."""
    steps, tolerance = np.diff(rows), 0.02 if rows.shape[-1] > 4 else 1e-9
    return np.asarray(
        (abs(steps - steps[..., :1]) < tolerance * abs(steps[..., :1])).all(axis=-1) & (rows.shape[-1] > 2)
    )


def _are_years(rows: Array) -> Array:
    return np.asarray(((rows >= 1900) & (rows <= 2100) & (rows == rows.round())).all(axis=-1))
