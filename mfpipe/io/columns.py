"""Which columns of a table are embedded, and which one names the rows."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from mfpipe.errors import InputError
from mfpipe.settings import Reading

type Kind = Literal["integer", "real", "vector", "flag", "text", "other"]

MISSING = ("", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NULL", "null", "None", "?", "-")
INTEGER = re.compile(r"[-+]?[0-9]+")
_NUMBER = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|nan|inf|infinity)", re.IGNORECASE)
_WHOLE = re.compile(r"[0-9]+([.,]0+)?")
# As a spreadsheet shows numbers: 1,234.5 or (12) or $5 or 7%.
_FORMATTED = re.compile(r"[-+(]?[$€£¥]?\s?(\d{1,3}([,.'\s]\d{3})+|\d+)([.,]\d+)?\s?[%$€£¥]?[-)]?")
_SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|__null_dask_index__|level_0|\.\.\.1")
_ID_NAME = re.compile(r"(?i:(.*[_. -])?id|id[_. -].*|index|idx|uu?id|row[_. ]?(id|names?|num|number)|#)|.*[a-z]I[Dd]")
_SHORTEST_COUNTER = 5


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    sample: Sequence[Any] = ()  # Its first values, if they are whole numbers or text.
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


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name) or _SAVED_INDEX.fullmatch(name))


def to_number(cell: str, decimal: str = ".") -> float | None:
    """NaN for a missing value, and None for a word."""
    if (cell := cell.strip()) in MISSING:
        return float("nan")
    if decimal != ".":
        cell = "" if "." in cell else cell.replace(decimal, ".")
    return float(cell) if _NUMBER.fullmatch(cell := cell.replace("\N{MINUS SIGN}", "-")) else None


def describe_cells(name: str, cells: Sequence[str], decimal: str = ".") -> Column:
    """A column of text is numeric if half of it is, so that a stray word is an error and does not hide the column."""
    filled = [cell for cell in cells if cell not in MISSING]
    numbers = [cell for cell in filled if to_number(cell, decimal) is not None or _looks_numeric(cell)]
    if 2 * len(numbers) < len(filled):
        return Column(name, "text", cells)
    if not numbers or not all(map(INTEGER.fullmatch, numbers)):
        return Column(name, "real", numbers if all(map(_WHOLE.fullmatch, numbers)) else ())
    if any(cell[0] == "0" and len(cell) > 1 for cell in numbers):
        return Column(name, "text", cells)
    return Column(name, "integer", [int(cell) for cell in numbers])


def choose(name: str, columns: Sequence[Column], reading: Reading, named: bool = True) -> Choice:
    """Follow the options, and fill in what they leave open. Columns that are not `named` go by number."""
    names = [column.name for column in columns] if named else None
    features = find_columns(name, names, len(columns), reading.columns) if reading.columns else []
    if reading.id_column is not None:
        [identifier] = find_columns(name, names, len(columns), [reading.id_column], "--id-column")
        chosen: int | None = identifier
    else:
        chosen = _obvious_id(columns, set(features))
    if features:
        return Choice(features, chosen, [])
    free = [at for at, column in enumerate(columns) if at != chosen and not column.is_label]
    free = [at for at in free if columns[at].name != reading.labels]
    for kinds in (("vector",), ("integer", "real"), ("flag",)):
        if features := [at for at in free if columns[at].kind in kinds]:
            break
    else:
        raise InputError(
            f"{name} has no numeric column to embed, among {quoted(column.name for column in columns)}. "
            "Save the numbers without units or thousands separators, or name them with --columns."
        )
    if kinds == ("vector",) and len(features) > 1:
        lists = quoted(columns[at].name for at in features)
        raise InputError(f"{name} has several list columns: {lists}. Choose with --columns.")
    used = {*features, chosen}
    return Choice(features, chosen, [column.name for at, column in enumerate(columns) if at not in used])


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
    return ", ".join(listed[:most]) + f" and {len(listed) - most:,} more" * (len(listed) > most)


def _looks_numeric(cell: str) -> bool:
    return to_number(cell) is not None or bool(_FORMATTED.fullmatch(cell))


def _obvious_id(columns: Sequence[Column], taken: set[int]) -> int | None:
    free = [(at, column) for at, column in enumerate(columns) if at not in taken]
    labels = [(at, column) for at, column in free if column.is_index or (column.is_label and column.is_unique)]
    if labels:  # A row's number says the least about it.
        return min(labels, key=lambda label: (label[1].counts_rows, not label[1].is_index))[0]
    return next((at for at, column in free[:1] if at == 0 and column.kind == "text" and column.is_unique), None)
