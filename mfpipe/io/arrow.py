"""From Arrow's typed columns to rows of numbers, for Parquet, DataFrames and text alike."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from mfpipe.arrays import Array, Rows
from mfpipe.errors import InputError
from mfpipe.io import vector_cells
from mfpipe.io.arrow_arrays import as_arrow_ids, as_matrix, as_numpy, is_text, plain
from mfpipe.io.columns import Column, choose, describe_cells, is_id_name, not_a_number, quoted, to_number
from mfpipe.io.ids import is_bytes, type_name
from mfpipe.io.table import Batch, Fault, Layout
from mfpipe.settings import InputOptions

HEAD_ROWS = 256
_VECTOR_NAME = re.compile(r"embed|vector|feature|(^|_)(emb|vec)($|_)", re.IGNORECASE)
_LONGEST_HASH = 64  # In bytes: SHA-512.


class Picker(Layout):
    """The columns to take, chosen from the first rows. Element i of a list column "v" is the column "v[i]"."""

    def __init__(self, name: str, head: Mapping[str, Any], index: Collection[str], reading: InputOptions) -> None:
        self.name = name
        described = [_describe(title, values, title in index) for title, values in head.items()]
        self._widths = {
            column.name: vector_cells.usual_length(head[column.name]) for column in described if column.kind == "vector"
        }
        if reading.columns or not self._widths:  # A true list comes before vectors in any other form.
            self._widths |= {
                column.name: width for column in described if (width := _packed_width(column, head[column.name]))
            }
            described = [
                replace(column, kind="vector") if column.name in self._widths else column for column in described
            ]
        elements = vector_cells.Elements(head, self._widths, reading)
        choice = choose(name, described, elements.whole_columns)
        self._features = [described[at].name for at in choice.features]
        if unfit := [described[at].name for at in choice.features if described[at].kind == "other"]:
            raise InputError(f"{name}: column {quoted(unfit)} does not hold numbers. Leave it out of --columns.")
        self.columns, self._picks = elements.pick(name, self._features)
        stored = {title: vector_cells.values_per_row(head[title]) for title in self._features if title in self._widths}
        if any(count is not None for count in stored.values()):
            self.values_per_row = float(
                sum(stored.get(title) or self._widths.get(title, 1) for title in self._features)
            )
        self.first_text = described[0].name if described[0].kind == "text" else None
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
        parts: list[Any] = []
        faults, first, sparse = [], 0, self.values_per_row is not None
        for title in self._features:
            values = plain(batch[title])
            width = self._widths.get(title)
            part, fault = vector_cells.as_rows(title, values, width, sparse) if width else _numbers(values)
            parts.append(part)
            if fault:
                picked = first if self._picks is None else self._picks.index(first) if fault[1] == 0 else None
                faults.append((fault[0], None if fault[1] is None else picked, fault[2]))
            first += self._widths.get(title, 1)
        if not parts:  # Every column is categorical.
            parts = [np.empty((len(batch[self.needed[0]]), 0))]
        rows = as_matrix(parts) if all(part.ndim == 1 for part in parts) else _side_by_side(parts, sparse)
        ids = None if self.id_column is None else as_arrow_ids(batch[self.id_column])
        fault = min(faults, key=lambda each: each[0], default=None)
        return Batch(rows if self._picks is None else rows[:, self._picks], ids, fault=fault, texts=self.texts(batch))

    def texts(self, batch: Any) -> dict[str, Array]:
        return {title: as_arrow_ids(batch[title]).astype("T") for title in self.text_columns}


def saved_index(schema: Any) -> list[str]:
    """The columns that pandas saved its index in."""
    return [name for name in (schema.pandas_metadata or {}).get("index_columns", []) if isinstance(name, str)]


def _packed_width(column: Column, values: Any) -> int:
    """The length of vectors that Spark saved or that are written in brackets, and 0 for any other column."""
    if column.kind != "packed":
        return 0
    values = plain(values)
    if vector_cells.is_spark_vector(values.type):
        return vector_cells.usual_length(values)
    return vector_cells.written_width(column.sample) if is_text(values.type) else 0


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
    if _is_list(kind) and is_text(kind.value_type):
        cells = [cell or "" for cell in values.flatten()[:HEAD_ROWS].to_pylist()]
        return any(cells) and describe_cells(name, cells).kind == "real"
    if is_bytes(kind):  # The bytes of arrays are all equally long, unlike those of pictures.
        lengths = {len(cell) for cell in values.to_pylist() if cell}
        return bool(_VECTOR_NAME.search(name)) or (len(lengths) == 1 and min(lengths) > _LONGEST_HASH)
    return False


def _describe(name: str, given: Any, is_index: bool) -> Column:
    values = plain(given)
    kind = values.type
    if pa.types.is_integer(kind):
        return Column(name, "integer", values.to_pylist(), is_index)
    if is_text(kind):
        cells = [(cell or "").strip() for cell in values.to_pylist()]
        # Measurements become text when one stray word gets among them. Whole numbers kept as text are codes.
        seen = describe_cells(name, cells).kind if any(cells) else "text"
        return Column(name, "text" if seen == "integer" else seen, () if seen == "real" else cells, is_index)
    if pa.types.is_floating(kind) and is_id_name(name):  # pandas turns integers to floats if one is missing.
        numbers = as_numpy(values)
        whole = numbers[np.isfinite(numbers)]
        return Column(name, "real", () if (whole % 1).any() else whole.tolist(), is_index)
    if _is_list(kind) and _is_numeric(kind.value_type) and vector_cells.usual_length(values):
        return Column(name, "vector")
    if _is_packed(name, values):
        return Column(name, "packed", (), is_index)
    if _is_numeric(kind) or pa.types.is_boolean(kind):
        return Column(name, "real" if _is_numeric(kind) else "flag", (), is_index)
    is_moment = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
    could_be_ids = is_moment or given.type == pa.uuid() or (is_bytes(kind) and is_id_name(name))
    return Column(name, "other", as_arrow_ids(given).tolist() if could_be_ids else (), is_index)


def _numbers(values: Any) -> tuple[Array, Fault | None]:
    cells = as_numpy(values)
    if cells.dtype.kind != "T":
        return cells, None
    numbers = [to_number(cell) for cell in cells.tolist()]
    word = numbers.index(None) if None in numbers else None
    return np.array(numbers, np.float64), None if word is None else (word, 0, not_a_number(cells[word]))


def _side_by_side(parts: list[Any], sparse: bool) -> Rows:
    if sparse:
        blocks = [sp.csr_array(part[:, None] if part.ndim == 1 else part) for part in parts]
        return blocks[0] if len(blocks) == 1 else sp.hstack(blocks, format="csr")
    return parts[0] if len(parts) == 1 else np.column_stack(parts)
