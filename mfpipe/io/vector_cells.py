"""Vectors that each lie in one cell of a table: as a list, as Spark's struct, or as text in brackets."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mfpipe.arrays import Array, Rows, from_counts, offsets
from mfpipe.errors import InputError
from mfpipe.io.arrow_arrays import as_numpy, is_text, plain
from mfpipe.io.columns import MISSING, not_a_number, quoted, to_number
from mfpipe.io.table import Fault
from mfpipe.settings import InputOptions

_ELEMENT = re.compile(r"(.*)\[(\d+)\]")
_BRACKETED = re.compile(r"\[[^][{}:]*\]|\{[^][{}:]*\}")


class Elements:
    """Element i of a vector column "v" is the column "v[i]". `widths` has the length of each column's vectors."""

    def __init__(self, titles: Collection[str], widths: Mapping[str, int], reading: InputOptions) -> None:
        self.widths, self._reading = widths, reading
        elements = {each: _ELEMENT.fullmatch(each) for each in reading.columns or [] if each not in titles}
        self._parents = {each: match[1] for each, match in elements.items() if match and match[1] in widths}
        wanted = reading.columns and list(dict.fromkeys(self._parents.get(each, each) for each in reading.columns))
        self.whole_columns = reading.model_copy(update={"columns": wanted})  # The options, with "v" for "v[i]".

    def pick(self, name: str, features: Sequence[str]) -> tuple[list[str], list[int] | None]:
        """The names of the columns to embed, and their places among the elements of `features`, unless that is all."""
        reading, available = self._reading, self._of(features)
        columns = self._of([title for title in reading.columns or features if title not in (reading.categorical or ())])
        if columns == available:
            return columns, None
        where = {element: at for at, element in enumerate(available)}
        if missing := [element for element in columns if element not in where]:
            raise InputError(f"{name} has no column {quoted(missing)}: its lists are shorter. Check the input.")
        if len(self._parents) > 1 and columns == available[: len(columns)]:
            raise InputError(
                f"{name} has lists of {len(available):,} values, but {len(columns):,} are expected. "
                "Check that it holds the same kind of vector."
            )
        return columns, [where[element] for element in columns]

    def _of(self, titles: Sequence[str]) -> list[str]:
        return [
            element
            for title in titles
            for element in ([f"{title}[{at}]" for at in range(self.widths[title])] if title in self.widths else [title])
        ]


def is_spark_vector(kind: Any) -> bool:
    """`type` is 0 for a sparse vector, which has a `size` and `indices`, and 1 for a dense one."""
    return bool(pa.types.is_struct(kind)) and sorted(kind.names) == ["indices", "size", "type", "values"]


def written_width(cells: Sequence[str]) -> int:
    """The usual length of vectors such as "[1, 2]", "[1. 2.]" or "{1,2}", or 0 if most cells are something else."""
    filled = [cell for cell in cells if cell not in MISSING][:20]  # A vector may be long, and a few tell enough.
    # NumPy prints "..." in place of the middle of a long array.
    whole = [cell for cell in filled if _BRACKETED.fullmatch(cell) and "..." not in cell and "(" not in cell]
    return (
        _commonest([len(cell[1:-1].replace(",", " ").split()) for cell in whole]) if 2 * len(whole) > len(filled) else 0
    )


def usual_length(values: Any) -> int:
    """Of lists or Spark's vectors."""
    values = plain(values)
    return _commonest((_spark_sizes(values) if is_spark_vector(values.type) else _lengths(values)).tolist())


def values_per_row(values: Any) -> float | None:
    """Of Spark's vectors, if any is sparse."""
    values = plain(values)
    if not is_spark_vector(values.type) or not (as_numpy(_field(values, "type")) == 0).any():
        return None
    return float(_lengths(_field(values, "values")).mean())


def as_rows(title: str, values: Any, width: int, sparse: bool = False) -> tuple[Rows, Fault | None]:
    """Shape (n, width), with NaN for a vector that cannot be read. Only Spark's may be `sparse`."""
    if is_text(values.type):
        return _from_text(title, values, width)
    if is_spark_vector(values.type):
        if not sparse and values_per_row(values) is None:
            return as_rows(title, _field(values, "values"), width)
        rows, fault = _from_spark(title, values, width)
        return rows if sparse else rows.toarray(), fault
    if not hasattr(values, "value_lengths"):  # A DataFrame's rows that are all missing have no type.
        return np.full((len(values), width), np.nan), (0, None, f'has no list of numbers in column "{title}"')
    return _from_lists(title, _lengths(values), values.flatten(), width)


def _from_lists(title: str, lengths: Array, cells: Any, width: int) -> tuple[Array, Fault | None]:
    flat, fault = _numbers(title, cells, lengths)
    even = lengths == width
    if even.all():
        return flat.reshape(-1, width), fault
    rows, first = np.full((len(lengths), width), np.nan), int(even.argmin())
    rows[even] = flat[np.repeat(even, lengths)].reshape(-1, width)
    return rows, fault if fault and fault[0] < first else _wrong_length(title, first, lengths[first], width)


def _numbers(title: str, cells: Any, lengths: Array) -> tuple[Array, Fault | None]:
    if not is_text(cells.type):
        return as_numpy(cells), None
    try:
        return as_numpy(cells.cast(pa.float64())), None
    except pa.ArrowInvalid:
        texts = as_numpy(cells).tolist()
    numbers = [to_number(cell) for cell in texts]
    if None not in numbers:
        return np.array(numbers), None
    word = numbers.index(None)
    row = int(np.searchsorted(np.cumsum(lengths), word, "right"))
    return np.array(numbers, np.float64), (row, None, f'{not_a_number(texts[word])}, in column "{title}"')


def _from_text(title: str, values: Any, width: int) -> tuple[Array, Fault | None]:
    import pyarrow.compute as pc

    values = pc.ascii_trim_whitespace(values)
    # Without its closing bracket, a vector may have been cut short in its last number.
    is_closed = pc.or_(pc.ends_with(values, "]"), pc.ends_with(values, "}"))
    inside = pc.ascii_trim(pc.if_else(is_closed, values, None), "[]{}, \t\r\n")
    lists = pc.ascii_split_whitespace(pc.replace_substring(inside, ",", " "))
    rows, fault = _from_lists(title, _lengths(lists), lists.flatten(), width)
    if fault and not is_closed[fault[0]].as_py():
        fault = (fault[0], None, f'has no vector in brackets in column "{title}"')
    return rows, fault


def _from_spark(title: str, values: Any, width: int) -> tuple[Any, Fault | None]:
    is_sparse, sizes = as_numpy(_field(values, "type")) == 0, _spark_sizes(values)
    numbers, indices = _field(values, "values"), _field(values, "indices")
    counts, n_indices = _lengths(numbers), _lengths(indices)
    is_sound = (sizes == width) & (n_indices == np.where(is_sparse, counts, 0))
    data, rows = as_numpy(numbers.flatten()), np.repeat(np.arange(len(values)), counts)
    columns = np.arange(len(data)) - offsets(counts)[rows]
    if n_indices.any():
        columns[(is_sparse & is_sound)[rows]] = as_numpy(indices.flatten())[np.repeat(is_sound, n_indices)]
    is_sound[rows[(columns < 0) | (columns >= width)]] = False
    if is_sound.all():
        return from_counts(data, columns, counts, width), None
    # One NaN stands for each vector that cannot be read.
    kept, faulty = is_sound[rows], np.flatnonzero(~is_sound)
    places = np.searchsorted(rows[kept], faulty)
    data, columns = np.insert(data[kept].astype(np.float64), places, np.nan), np.insert(columns[kept], places, 0)
    first = int(faulty[0])
    fault = (first, None, f'has indices in column "{title}" that do not fit its values or its size')
    return from_counts(data, columns, np.where(is_sound, counts, 1), width), (
        fault if sizes[first] == width else _wrong_length(title, first, sizes[first], width)
    )


def _wrong_length(title: str, row: int, length: int, width: int) -> Fault:
    return row, None, f'has {length:,} values in column "{title}", where other rows have {width:,}'


def _field(values: Any, name: str) -> Any:
    """Null wherever the struct is."""
    return values.flatten()[values.type.get_field_index(name)]


def _spark_sizes(values: Any) -> Array:
    sizes = np.nan_to_num(as_numpy(_field(values, "size"))).astype(np.int64)
    return np.where(as_numpy(_field(values, "type")) == 0, sizes, _lengths(_field(values, "values")))


def _lengths(lists: Any) -> Array:
    if pa.types.is_null(lists.type):
        return np.zeros(len(lists), np.int64)
    return np.nan_to_num(as_numpy(lists.value_lengths())).astype(np.int64)


def _commonest(lengths: list[int]) -> int:
    counts = Counter(length for length in lengths if length)
    return max(counts, key=counts.__getitem__, default=0)
