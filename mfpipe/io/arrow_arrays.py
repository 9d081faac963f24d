"""Arrow's arrays as NumPy's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mfpipe.arrays import Array, tiles
from mfpipe.io.ids import to_text


def as_numpy(values: Any) -> Array:
    """Numbers with NaN for null, or text with "" for null. Arrow's own `to_numpy` would import pandas."""
    values = plain(values)
    kind = values.type
    if is_text(kind):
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
    values = values if values.type == pa.uuid() else plain(values)
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_integer(values.type) and values.type != pa.uint64() and not values.null_count:
        return as_numpy(values).astype(np.int64)
    return to_text(values)


def plain(values: Any) -> Any:
    """In one chunk, and without an extension type."""
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    return values.cast(pa.large_string()) if pa.types.is_string_view(values.type) else values


def is_text(kind: Any) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def series_as_arrow(series: Any) -> Any:
    try:
        return pa.array(series, from_pandas=True)
    except pa.ArrowException, OverflowError:  # Objects of several types.
        return pa.array([str(cell) for cell in series], pa.string())
