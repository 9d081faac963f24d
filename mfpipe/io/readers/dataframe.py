"""DataFrames, and whatever else can be seen as an Arrow table."""

from typing import Any

import pyarrow as pa

from mfpipe.arrays import Array, Rows
from mfpipe.errors import InputError
from mfpipe.io.arrow import HEAD_ROWS, Picker
from mfpipe.io.arrow_arrays import as_arrow_ids, series_as_arrow
from mfpipe.io.columns import distinct_names
from mfpipe.io.table import Batch, Table
from mfpipe.settings import InputOptions


class FrameTable(Table):
    """A pandas index that is not the default counts as one more column."""

    def __init__(self, name: str, frame: Any, reading: InputOptions) -> None:
        self._columns, index = _pandas_columns(frame) if hasattr(frame, "iloc") else _arrow_columns(frame)
        n_rows = len(next(iter(self._columns.values()), ()))
        if not n_rows:
            raise InputError(f"{name} has no rows. Check how it was made.")
        head = {title: self._slice(title, 0, HEAD_ROWS) for title in self._columns}
        self._picker = Picker(name, head, index, reading)
        self._picker.n_rows = n_rows
        self.adopt(self._picker)
        # One type for all the ids, though only some blocks may have a gap.
        ids: Any = None if self.id_column is None else self._columns[self.id_column]
        self._text_ids = bool(getattr(ids, "null_count", 0) or (hasattr(ids, "isna") and ids.isna().any()))

    def read(self, start: int, stop: int) -> Rows:
        return self._pick(start, stop).rows

    def ids(self, start: int, stop: int) -> Array | None:
        if self.id_column is None:
            return None
        ids = as_arrow_ids(self._slice(self.id_column, start, stop))
        is_object = getattr(self._columns[self.id_column], "dtype", None) == "O"
        return ids.astype("T") if self._text_ids or is_object else ids

    def texts(self, start: int, stop: int) -> dict[str, Array]:
        return self._picker.texts({title: self._slice(title, start, stop) for title in self.text_columns})

    def fault(self, row: int) -> tuple[int | None, str] | None:
        fault = self._pick(row, row + 1).fault
        return fault and fault[1:]

    def _pick(self, start: int, stop: int) -> Batch:
        return self._picker.pick({title: self._slice(title, start, stop) for title in self._picker.needed})

    def _slice(self, title: str, start: int, stop: int) -> Any:
        column = self._columns[title]
        if isinstance(column, pa.ChunkedArray):
            return column[start:stop]
        return series_as_arrow(column.iloc[start:stop])


def _pandas_columns(frame: Any) -> tuple[dict[str, Any], list[str]]:
    index, series = frame.index, [column for _, column in frame.items()]
    is_default = type(index).__name__ == "RangeIndex" and (index.start, index.step, index.name) == (0, 1, None)
    if is_default:
        return dict(zip(distinct_names(frame.columns), series, strict=True)), []
    names = distinct_names([*frame.columns, "index" if index.name is None else index.name])
    return dict(zip(names, [*series, index.to_flat_index().to_series()], strict=True)), names[-1:]


def _arrow_columns(frame: Any) -> tuple[dict[str, Any], list[str]]:
    table = frame if isinstance(frame, pa.Table) else pa.RecordBatchReader.from_stream(frame).read_all()
    return dict(zip(distinct_names(table.column_names), table.columns, strict=True)), []
