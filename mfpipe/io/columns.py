"""Which columns of a table are embedded, and which one names the rows."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from mfpipe.errors import InputError
from mfpipe.settings import InputOptions

# A "packed" column holds vectors in a form that cannot be read, such as text or a struct.
type Kind = Literal["integer", "real", "vector", "packed", "flag", "text", "other"]

MISSING = ("", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NULL", "null", "None", "?", "-")
INTEGER = re.compile(r"[-+]?[0-9]+")
_NUMBER = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|nan|inf|infinity)", re.IGNORECASE)
# By decimal mark: digits in groups of three, and then any decimals.
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?P<by>[{other}'\u2019 \xa0\u202f])\d{{3}}((?P=by)\d{{3}})*([{mark}]\d+)?")
    for mark, other in (".,", ",.")
}
# How a printed vector starts: [1, or {"0": or array([ or DenseVector([.
_VECTOR_START = re.compile(r"[\w.]*(\(\[|\(\d+, ?[\[{])|[\[({]|c\(")
_WHOLE = re.compile(r"[0-9]+([.,]0+)?")
# As a spreadsheet shows numbers: 1,234 or (12) or $5 or 7%.
_FORMATTED = re.compile(r"[-+(]?[$€£¥]?\s?(\d{1,3}([,.'\s]\d{3})+|\d+)([.,]\d+)?\s?[%$€£¥]?[-)]?")
_SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|__null_dask_index__|level_0|\.\.\.1")
_ID_NAME = re.compile(r"(?i:(.*[_. -])?id|id[_. -].*|index|idx|uu?id|row[_. ]?(id|names?|num|number)|#)|.*[a-z]I[Dd]")
_SHORTEST_COUNTER = 5


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    sample: Sequence[Any] = ()  # Its first values, if they could be ids.
    is_index: bool = False  # The file itself says so.

    @property
    def counts_rows(self) -> bool:
        if self.kind != "integer" or len(self.sample) < _SHORTEST_COUNTER or self.sample[0] not in (0, 1):
            return False
        return list(self.sample) == list(range(self.sample[0], self.sample[0] + len(self.sample)))

    @property
    def is_unique(self) -> bool:
        return len(set(self.sample)) == len(self.sample)

    @property
    def is_label(self) -> bool:
        """Whether it numbers or names things, and so measures nothing."""
        named = bool(self.sample) and is_id_name(self.name)
        return self.is_index or named or self.counts_rows or bool(_SAVED_INDEX.fullmatch(self.name))


@dataclass(frozen=True)
class Choice:
    features: list[int]
    id: int | None
    left_out: list[str]
    texts: dict[str, int]  # The columns of --keep and --categorical, by the names that the user gave.


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name) or _SAVED_INDEX.fullmatch(name))


def to_number(cell: str, decimal: str = ".", has_thousands: bool = False) -> float | None:
    """NaN for a missing value, and None for a word.

    1,163.9 and 1,163,000 can be read only one way. 1,163 is taken for thousands only if the file `has_thousands`.
    """
    if (cell := cell.strip()) in MISSING:
        return float("nan")
    cell = cell.replace("\N{MINUS SIGN}", "-")
    if (number := _plain_number(cell, decimal)) is not None or not (grouped := _GROUPED[decimal].fullmatch(cell)):
        return number
    separator = grouped["by"]
    # Spaces also stand between the parts of a code, or between several numbers.
    is_clear = decimal in cell or separator not in "., " or (separator != " " and cell.count(separator) > 1)
    return _plain_number(cell.replace(separator, ""), decimal) if is_clear or has_thousands else None


def not_a_number(cell: str) -> str:
    return f'holds "{cell[:40]}", which is not a plain number'


def is_number(cell: str, decimals: str = ".,") -> bool:
    """Whether it is a number, and no missing value, with any of these decimal marks."""
    return cell.strip() not in MISSING and any(to_number(cell, mark) is not None for mark in decimals)


def is_plain_number(cell: str) -> bool:
    """Whether it is a number with either decimal mark and no thousands separators."""
    return bool(_NUMBER.fullmatch(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")))


def is_written_vector(cell: str) -> bool:
    """Whether it is several numbers in one cell, such as "[1, 2]", "array([1., 2.])" or "0.1 0.2 0.3"."""
    start = _VECTOR_START.match(cell)
    parts = re.findall(r"""[^\s,;|:"'\[\](){}]+""" if start else r"[^\s,;|]+", cell[start.end() if start else 0 :])
    parts = [part for part in parts if part not in ("...", "np.float32", "np.float64") and "=" not in part]
    if not all(map(_NUMBER.fullmatch, parts)):
        return False
    if start:  # A pair in other than square brackets is more often an interval or a place.
        return len(parts) > 2 or (len(parts) == 2 and cell[0] + cell[-1] == "[]")
    return len(parts) > 2 and sum("." in part for part in parts) > 1  # Whole numbers may be a date or a code.


def describe_cells(name: str, cells: Sequence[str], decimal: str = ".") -> Column:
    """A column of text is numeric if half of it is, so that a stray word is an error and does not hide the column."""
    filled = [cell for cell in cells if cell not in MISSING]
    numbers = [cell for cell in filled if to_number(cell, decimal) is not None or _looks_numeric(cell)]
    if 2 * len(numbers) < len(filled):
        some = filled[:20]  # A vector may be long, and a few tell enough.
        n_vectors = sum(is_written_vector(cell) or _opens_vector(cell) for cell in some)
        return Column(name, "packed" if 2 * n_vectors > len(some) else "text", cells)
    if not numbers or not all(map(INTEGER.fullmatch, numbers)):
        return Column(name, "real", numbers if all(map(_WHOLE.fullmatch, numbers)) else ())
    if any(cell[0] == "0" and len(cell) > 1 for cell in numbers):
        return Column(name, "text", cells)
    return Column(name, "integer", [int(cell) for cell in numbers])


def choose(name: str, columns: Sequence[Column], reading: InputOptions, named: bool = True) -> Choice:
    """Follow the options, and fill in what they leave open. Columns that are not `named` go by number."""
    names = [column.name for column in columns] if named else None
    features = find_columns(name, names, len(columns), reading.columns) if reading.columns else []
    texts = find_text_columns(name, names, len(columns), reading)
    categorical = {texts[each] for each in reading.categorical or ()}
    if reading.id_column is not None:
        [identifier] = find_columns(name, names, len(columns), [reading.id_column], "--id-column")
        chosen: int | None = identifier
    else:
        chosen = _obvious_id(columns, {*features, *categorical})
    if features:
        features = [at for at in features if at not in categorical]
        _refuse_packed(name, [columns[at] for at in features])
        return Choice(features, chosen, [], texts)
    free = [at for at, column in enumerate(columns) if at != chosen and not column.is_label]
    free = [at for at in free if columns[at].name not in reading.label_columns and at not in texts.values()]
    if not any(columns[at].kind == "vector" for at in free):
        _refuse_packed(name, [columns[at] for at in free])
    for kinds in (("vector",), ("integer", "real"), ("flag",)):
        if features := [at for at in free if columns[at].kind in kinds]:
            break
    if not features and not categorical:
        raise InputError(
            f"{name} has no numeric column to embed, among {quoted(column.name for column in columns)}. "
            "Save the numbers without units, or name them with --columns. "
            "If a text table was split wrongly, pass --delimiter."
        )
    if kinds == ("vector",) and len(features) > 1:
        lists = quoted(columns[at].name for at in features)
        raise InputError(f"{name} has several list columns: {lists}. Choose with --columns.")
    used = {*features, chosen, *texts.values()}
    return Choice(features, chosen, [column.name for at, column in enumerate(columns) if at not in used], texts)


def find_text_columns(name: str, names: Sequence[str] | None, n_columns: int, reading: InputOptions) -> dict[str, int]:
    """Where each column of --keep and --categorical lies."""
    found: dict[str, int] = {}
    for option, wanted in (("--keep", reading.keep), ("--categorical", reading.categorical)):
        if wanted:
            found |= zip(wanted, find_columns(name, names, n_columns, wanted, option), strict=True)
    return found


def find_columns(
    name: str, names: Sequence[str] | None, n_columns: int, wanted: Sequence[str], option: str = "--columns"
) -> list[int]:
    """Where the wanted columns lie. Without `names`, they are numbered from 0."""
    where = {column: at for at, column in enumerate(names or map(str, range(n_columns)))}
    if missing := [column for column in wanted if column not in where]:
        if names is None:
            fix = f"Its columns have no names, so {option} takes numbers from 0 to {n_columns - 1}."
        else:
            alike = difflib.get_close_matches(missing[0], names, n=1)
            fix = f"It has {quoted(names)}." + (f' Did you mean "{alike[0]}"?' if alike else "")
        raise InputError(f"{name} has no column {quoted(missing)}. {fix}")
    if repeated := [column for column, count in Counter(wanted).items() if count > 1]:
        raise InputError(f"{option} names {quoted(repeated)} more than once. Name each column once.")
    return [where[column] for column in wanted]


def distinct_names(names: Iterable[Any]) -> list[str]:
    """Blank and repeated names as pandas fills them in: "Unnamed: 0", and "x", "x.1"."""
    found: dict[str, None] = {}
    for at, given in enumerate(names):
        name = stem = str(given).strip() or f"Unnamed: {at}"
        count = 0
        while name in found:
            name = f"{stem}.{(count := count + 1)}"
        found[name] = None
    return list(found)


def quoted(names: Iterable[str], most: int = 10) -> str:
    listed = [f'"{name}"' for name in names]
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")


def _plain_number(cell: str, decimal: str) -> float | None:
    if decimal != ".":
        cell = "" if "." in cell else cell.replace(decimal, ".")
    return float(cell) if _NUMBER.fullmatch(cell) else None


def _opens_vector(cell: str) -> bool:
    """Whether it is "[0.5": the start of a vector without quotes, which the delimiter has cut up."""
    return cell.startswith(("[", "(", "{")) and bool(_NUMBER.fullmatch(cell[1:].lstrip("[ ").rstrip(",")))


def _refuse_packed(name: str, columns: Sequence[Column]) -> None:
    """Vectors are most likely what the user came to embed, so the columns beside them must not stand in."""
    if packed := [column.name for column in columns if column.kind == "packed"]:
        raise InputError(
            f"{name}: column {quoted(packed)} holds vectors in a form that cannot be read. Save each whole, as a "
            "flat list of numbers or as one cell such as [0.5, 1.5], or put one number in each column. "
            "To embed other columns instead, name those with --columns."
        )


def _looks_numeric(cell: str) -> bool:
    return to_number(cell) is not None or bool(_FORMATTED.fullmatch(cell))


def _obvious_id(columns: Sequence[Column], taken: set[int]) -> int | None:
    free = [(at, column) for at, column in enumerate(columns) if at not in taken]
    labels = [(at, column) for at, column in free if column.is_index or (column.is_label and column.is_unique)]
    if labels:  # A row's number says the least about it.
        return min(labels, key=lambda label: (label[1].counts_rows, not label[1].is_index))[0]
    if not columns or 0 in taken:
        return None
    first = columns[0]
    names_things = first.kind == "text" or (first.kind == "other" and bool(first.sample))
    return 0 if names_things and first.is_unique else None
