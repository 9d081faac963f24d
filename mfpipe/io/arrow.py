"""From Arrow's typed columns to rows of numbers, for Parquet, DataFrames and text alike."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mfpipe.arrays import Array, tiles
from mfpipe.errors import InputError
from mfpipe.io.columns import Column, choose, describe_cells, is_id_name, quoted, to_number
from mfpipe.io.ids import is_bytes, to_text, type_name
from mfpipe.io.table import Batch, Layout
from mfpipe.settings import InputOptions

HEAD_ROWS = 256
_ELEMENT = re.compile(r"(.*)\[(\d+)\]")
_VECTOR_NAME = re.compile(r"embed|vector|feature|(^|_)(emb|vec)($|_)", re.IGNORECASE)
_LONGEST_HASH = 64  # In bytes: SHA-512.

type Fault = tuple[int, int | None, str]


class Picker(Layout):
    """The columns to take, chosen from the first rows. Element i of a list column "v" is the column "v[i]"."""

    def __init__(self, name: str, head: Mapping[str, Any], index: Collection[str], reading: InputOptions) -> None:
        self.name = name
        described = [_describe(title, values, title in index) for title, values in head.items()]
        lists = [column.name for column in described if column.kind == "vector"]
        self._widths = {title: _usual_length(head[title]) for title in lists}
        elements = {each: _ELEMENT.fullmatch(each) for each in reading.columns or [] if each not in head}
        parents = {each: match[1] for each, match in elements.items() if match and match[1] in lists}
        wanted = reading.columns and list(dict.fromkeys(parents.get(each, each) for each in reading.columns))
        choice = choose(name, described, reading.model_copy(update={"columns": wanted}))
        self._features = [described[at].name for at in choice.features]
        if unfit := [described[at].name for at in choice.features if described[at].kind == "other"]:
            raise InputError(f"{name}: column {quoted(unfit)} does not hold numbers. Leave it out of --columns.")
        available = [element for title in self._features for element in self._elements(title)]
        titles = [title for title in reading.columns or self._features if title not in (reading.categorical or ())]
        self.columns = [element for title in titles for element in self._elements(title)]
        where = {element: at for at, element in enumerate(available)}
        if missing := [element for element in self.columns if element not in where]:
            raise InputError(f"{name} has no column {quoted(missing)}: its lists are shorter. Check the input.")
        if len(self.columns) < len(available) and len(parents) > 1 and self.columns == available[: len(self.columns)]:
            raise InputError(
                f"{name} has lists of {len(available):,} values, but {len(self.columns):,} are expected. "
                "Check that it holds the same kind of vector."
            )
        self._picks = None if self.columns == available else [where[element] for element in self.columns]
        self.n_columns, self.left_out = len(self.columns), choice.left_out
        self.id_column = None if choice.id is None else described[choice.id].name
        self.id_type = None if self.id_column is None else type_name(head[self.id_column].type)
        self.text_columns = {title: type_name(head[title].type) for title in choice.texts}

    @property
    def needed(self) -> list[str]:
        ids = [] if self.id_column is None else [self.id_column]
        return list(dict.fromkeys([*self._features, *ids, *self.text_columns]))

    def pick(self, batch: Any) -> Batch:
        """`batch[name]` is an Arrow array for each needed column."""
        parts, faults, first = [], [], 0
        for title in self._features:
            values = _plain(batch[title])
            part, fault = _unlist(title, values, self._widths[title]) if title in self._widths else _numbers(values)
            parts.append(part)
            if fault:
                picked = first if self._picks is None else self._picks.index(first) if fault[1] == 0 else None
                faults.append((fault[0], None if fault[1] is None else picked, fault[2]))
            first += self._widths.get(title, 1)
        if not parts:  # Every column is categorical.
            parts = [np.empty((len(batch[self.needed[0]]), 0))]
        rows = as_matrix(parts) if all(part.ndim == 1 for part in parts) else _side_by_side(parts)
        ids = None if self.id_column is None else as_arrow_ids(batch[self.id_column])
        fault = min(faults, key=lambda each: each[0], default=None)
        return Batch(rows if self._picks is None else rows[:, self._picks], ids, fault=fault, texts=self.texts(batch))

    def texts(self, batch: Any) -> dict[str, Array]:
        return {title: as_arrow_ids(batch[title]).astype("T") for title in self.text_columns}

    def _elements(self, title: str) -> list[str]:
        return [f"{title}[{at}]" for at in range(self._widths[title])] if title in self._widths else [title]


def as_numpy(values: Any) -> Array:
    """Numbers with NaN for null, or text with "" for null. Arrow's own `to_numpy` would import pandas."""
    values = _plain(values)
    kind = values.type
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return np.array([cell or "" for cell in values.to_pylist()], "T")
    if not (pa.types.is_floating(kind) or pa.types.is_integer(kind)):
        values = values.cast(kind := pa.float64())
    letter = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
    valid, data = values.buffers()
    span = slice(values.offset, values.offset + len(values))
    numbers = np.frombuffer(data or b"", f"{letter}{kind.byte_width}", span.stop if len(values) else 0)[span]
    if not values.null_count:
        return numbers
    return np.where(np.unpackbits(np.frombuffer(valid, np.uint8), bitorder="little")[span], numbers, np.nan)


def as_matrix(columns: Sequence[Any]) -> Array:
    """Columns side by side, in C order."""
    parts = [column if isinstance(column, np.ndarray) else as_numpy(column) for column in columns]
    across = np.stack(parts)
    rows = np.empty(across.shape[::-1], across.dtype)
    for tile in tiles(len(rows), max(16, 2**15 // len(parts))):  # A tile fits the processor's cache.
        rows[tile] = across[:, tile].T
    return rows


def as_arrow_ids(values: Any) -> Array:
    """int64 if the type fits in it and none is missing, and otherwise text."""
    values = values if values.type == pa.uuid() else _plain(values)
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_integer(values.type) and values.type != pa.uint64() and not values.null_count:
        return as_numpy(values).astype(np.int64)
    return to_text(values)


def not_a_number(cell: str) -> str:
    return f'holds "{cell[:40]}", which is not a plain number'


def _plain(values: Any) -> Any:
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    return values.cast(pa.large_string()) if pa.types.is_string_view(values.type) else values


def _is_numeric(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _has_list_of_numbers(kind: Any, in_list: bool = False) -> bool:
    """Whether numbers lie at any depth under a list or a map, other than in a list of records with text."""
    if isinstance(kind, pa.BaseExtensionType):
        return _has_list_of_numbers(kind.storage_type, in_list)
    if pa.types.is_map(kind):
        return _has_list_of_numbers(kind.item_type, True)
    if pa.types.is_struct(kind):
        found = [_has_list_of_numbers(field.type, in_list) for field in kind]
        return all(found) if in_list else any(found)
    if pa.types.is_nested(kind) and hasattr(kind, "value_type"):
        return _has_list_of_numbers(kind.value_type, True)
    return in_list and (_is_numeric(kind) or pa.types.is_boolean(kind))


def _is_packed(name: str, values: Any) -> bool:
    """Whether a column that is no flat list of numbers holds vectors all the same."""
    kind = values.type
    if _has_list_of_numbers(kind):
        return True
    if pa.types.is_struct(kind):  # A field for each element. Two are more often a place.
        return kind.num_fields > 2 and all(pa.types.is_floating(field.type) for field in kind)
    if _is_list(kind) and (pa.types.is_string(kind.value_type) or pa.types.is_large_string(kind.value_type)):
        cells = [cell or "" for cell in values.flatten()[:HEAD_ROWS].to_pylist()]
        return any(cells) and describe_cells(name, cells).kind == "real"
    if is_bytes(kind):  # The bytes of arrays are all equally long, unlike those of pictures.
        lengths = {len(cell) for cell in values.to_pylist() if cell}
        return bool(_VECTOR_NAME.search(name)) or (len(lengths) == 1 and min(lengths) > _LONGEST_HASH)
    return False


def _describe(name: str, given: Any, is_index: bool) -> Column:
    values = _plain(given)
    kind = values.type
    if pa.types.is_integer(kind):
        return Column(name, "integer", values.to_pylist(), is_index)
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        cells = [(cell or "").strip() for cell in values.to_pylist()]
        # Measurements become text when one stray word gets among them. Whole numbers kept as text are codes.
        seen = describe_cells(name, cells).kind if any(cells) else "text"
        return Column(name, "text" if seen == "integer" else seen, () if seen == "real" else cells, is_index)
    if pa.types.is_floating(kind) and is_id_name(name):  # pandas turns integers to floats if one is missing.
        numbers = as_numpy(values)
        whole = numbers[np.isfinite(numbers)]
        return Column(name, "real", () if (whole % 1).any() else whole.tolist(), is_index)
    if _is_list(kind) and _is_numeric(kind.value_type) and _usual_length(values):
        return Column(name, "vector")
    if _is_packed(name, values):
        return Column(name, "packed", (), is_index)
    if _is_numeric(kind) or pa.types.is_boolean(kind):
        return Column(name, "real" if _is_numeric(kind) else "flag", (), is_index)
    is_moment = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
    could_be_ids = is_moment or given.type == pa.uuid() or (is_bytes(kind) and is_id_name(name))
    return Column(name, "other", as_arrow_ids(given).tolist() if could_be_ids else (), is_index)


def _lengths(values: Any) -> Array:
    return np.nan_to_num(as_numpy(_plain(values).value_lengths())).astype(np.int64)


def _usual_length(values: Any) -> int:
    counts = Counter(length for length in _lengths(values).tolist() if length)
    return max(counts, key=counts.__getitem__, default=0)


def _numbers(values: Any) -> tuple[Array, Fault | None]:
    cells = as_numpy(values)
    if cells.dtype.kind != "T":
        return cells, None
    numbers = [to_number(cell) for cell in cells.tolist()]
    word = numbers.index(None) if None in numbers else None
    return np.array(numbers, np.float64), None if word is None else (word, 0, not_a_number(cells[word]))


def _unlist(title: str, values: Any, width: int) -> tuple[Array, Fault | None]:
    if not hasattr(values, "value_lengths"):  # A DataFrame's rows that are all missing have no type.
        return np.full((len(values), width), np.nan), (0, None, f'has no list of numbers in column "{title}"')
    lengths, flat = _lengths(values), as_numpy(values.flatten())
    even = lengths == width
    if even.all():
        return flat.reshape(-1, width), None
    rows, first = np.full((len(values), width), np.nan), int(even.argmin())
    rows[even] = flat[np.repeat(even, lengths)].reshape(-1, width)
    return rows, (first, None, f'has {lengths[first]:,} values in column "{title}", where other rows have {width:,}')


def _side_by_side(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.column_stack(parts)
