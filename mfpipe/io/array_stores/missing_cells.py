"""Cells of an HDF5 or Zarr array that hold no data: those marked as missing, and those never written.

A chunk that is not in storage reads as the fill value. That may be right, for Zarr does not store a chunk of nothing
but the fill value. So an absent chunk is believed if the stored ones show its like, and is otherwise a gap.
"""

import base64
import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfpipe.arrays import Array
from mfpipe.errors import InputError
from mfpipe.io.array_stores.chunks import chunk_shape, stored_chunks
from mfpipe.io.array_stores.find_array import attribute
from mfpipe.io.files import File

SAMPLE_BANDS = 4
SAMPLE_VALUES = 2**21  # From each band, which is a row of chunks.
COMMON = 0.01  # The share of stored values from which the fill value counts as ordinary data.


@dataclass(frozen=True)
class Gaps:
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    marks: Array  # Values that stand for a missing one.
    lost: Array | None  # A flag for each chunk, if any was never written.
    end: int  # The writer stopped before this row.
    advice: str

    def blank(self, start: int, rows: Array) -> Array:
        """These rows, of shape (n, columns), with NaN in the gaps."""
        if self.lost is None and not len(self.marks):
            return rows
        missing = np.isin(rows, self.marks) | self._unwritten(start, start + len(rows))
        return np.where(missing, np.nan, rows.astype(np.promote_types(rows.dtype, np.float32)))

    def cause(self, row: int, values: Array) -> tuple[int, str] | None:
        """The first gap among a row's values as they are stored, and why it is one."""
        if (unwritten := self._unwritten(row, row + 1)).any():
            return int(unwritten.argmax()), f"was never written, or its chunk is lost{self.advice}"
        if (marked := np.isin(values, self.marks)).any():
            return int(marked.argmax()), f"holds {values[marked][0]}, the _FillValue that marks a missing value"
        return None

    def _unwritten(self, start: int, stop: int) -> Array:
        if self.lost is None:
            return np.zeros((1, 1), bool)
        return _cells(self.lost, self.shape, self.chunks, start, stop) | (np.arange(start, stop) >= self.end)[:, None]


def find_gaps(file: File, array: Any) -> Gaps:
    shape, chunks, stored = tuple(array.shape), chunk_shape(array), stored_chunks(file, array)
    lost, end = None, shape[0]
    if not stored.all():
        lost, end = _lost_chunks(array, stored)
    advice = (
        ""
        if _is_hdf5(array) or np.isnan(_fill(array))
        else f"; if it is truly {_fill(array)}, save the array with write_empty_chunks=True"
    )
    return Gaps(shape, chunks, _marks(array), lost if lost is not None and lost.any() else None, end, advice)


def require_entries(name: str, file: File, matrix: Any) -> None:
    """Refuse a sparse matrix that lacks a chunk of its values or indices, unless the fill value makes sense there."""
    for part in ("data", "indices"):
        array = matrix[part]
        if (stored := stored_chunks(file, array)).all():
            continue
        [step] = chunk_shape(array)
        if part == "data":
            some = _spread(np.flatnonzero(stored)) * step
            sound = any((array[start : start + step] == _fill(array)).any() for start in some)
        else:  # The same index cannot come twice in a row or column.
            indptr = matrix["indptr"][:].astype(np.int64)
            sound = all(np.diff(indptr.clip(at, at + step)).max() <= 1 for at in np.flatnonzero(~stored) * step)
        if not sound:
            raise never_written(f"{name}: part of its {part}")


def never_written(what: str) -> InputError:
    return InputError(f"{what} was never written, or its chunk is lost. Copy or save it again.")


def _lost_chunks(array: Any, stored: Array) -> tuple[Array, int]:
    """The absent chunks that are not believed, and the row at which the writer stopped."""
    n_rows, height = array.shape[0], chunk_shape(array)[0]
    flat = stored.reshape(len(stored), -1)
    has_band = flat.any(axis=1)
    if not has_band.any():
        return ~stored, 0
    last = int(np.flatnonzero(has_band)[-1])
    end = n_rows if has_band[-1] else _end_of_data(array, min((last + 1) * height, n_rows))
    fill_is_common, has_empty_rows = _sample(array, stored, end)

    lost = np.zeros_like(flat)
    if not fill_is_common:
        # Zarr stores none of the chunks of a constant column.
        lost[has_band] = ~flat[has_band] & (flat.any(axis=0) | _is_hdf5(array))
    if not has_empty_rows:
        # Where each row is a chunk, an empty row is never stored, and so no sample can show one.
        lost[~has_band] = not (height == 1 and fill_is_common)
    if not has_empty_rows or _is_hdf5(array):
        lost[last + 1 :] = True
    return lost.reshape(stored.shape), end if lost[last + 1 :].any() else n_rows


def _end_of_data(array: Any, stop: int) -> int:
    """A writer that stops part of the way through a chunk leaves the fill value in the rest of it."""
    start = max(stop - _sample_rows(array), 0)
    filled = (array[start:stop] != _fill(array)).reshape(stop - start, -1).any(axis=1)
    return start + int(np.flatnonzero(filled).max(initial=-1)) + 1


def _sample(array: Any, stored: Array, end: int) -> tuple[bool, bool]:
    """Whether the fill value is common in stored chunks, and whether some of their rows hold nothing else."""
    chunks, n = chunk_shape(array), _sample_rows(array)
    has_band = stored.reshape(len(stored), -1).any(axis=1)
    starts = {
        *(_spread(np.flatnonzero(has_band)) * chunks[0]),
        # A true run of empty rows seldom starts and ends just where chunks do.
        *((_spread(np.flatnonzero(has_band[:-1] & ~has_band[1:])) + 1) * chunks[0] - n),
        *((_spread(np.flatnonzero(~has_band[:-1] & has_band[1:])) + 1) * chunks[0]),
    }
    n_filled, n_values, has_empty_rows = 0, 0, False
    for start in (int(start) for start in starts if start < end):
        stop = min(start + n, end)
        filled = (array[start:stop] == _fill(array)).reshape(stop - start, -1)
        written = _cells(stored, array.shape, chunks, start, stop)
        n_filled, n_values = n_filled + int(filled[written].sum()), n_values + int(written.sum())
        has_empty_rows |= bool(filled.all(axis=1).any())
    return n_filled > COMMON * n_values, has_empty_rows


def _sample_rows(array: Any) -> int:
    return int(np.clip(SAMPLE_VALUES // np.prod(array.shape[1:]), 1, chunk_shape(array)[0]))


def _spread(places: Array) -> Array:
    return places[:: len(places) // SAMPLE_BANDS + 1]


def _cells(flags: Array, shape: tuple[int, ...], chunks: tuple[int, ...], start: int, stop: int) -> Array:
    """From a flag for each chunk, one for each cell of rows `start:stop`. Shape (stop - start, columns)."""
    axes = [np.arange(start, stop), *map(np.arange, shape[1:])]
    return flags[np.ix_(*(axis // step for axis, step in zip(axes, chunks, strict=True)))].reshape(stop - start, -1)


def _marks(array: Any) -> Array:
    """By the CF conventions, as netCDF and xarray write them."""
    declared = [attribute(array, "_FillValue"), attribute(array, "missing_value")]
    if not _is_hdf5(array) and array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in array.attrs:
        declared.append(array.fill_value or None)
    marks = [mark for value in declared for mark in _numbers(value)]
    with np.errstate(over="ignore"):  # A mark is often given in a wider type than the values that carry it.
        return np.array(marks, array.dtype if array.dtype.kind == "f" else None)


def _numbers(value: Any) -> list[Any]:
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            return [float(value)]
        with contextlib.suppress(ValueError):  # xarray puts a float into Zarr 3 as its eight bytes, in base 64.
            return list(np.frombuffer(base64.b64decode(value, validate=True), "<f8"))
    values = np.ravel(value)
    return values.tolist() if values.dtype.kind in "iuf" else []


def _is_hdf5(array: Any) -> bool:
    return hasattr(array, "id")


def _fill(array: Any) -> Any:
    return (array.fillvalue if _is_hdf5(array) else array.fill_value) or 0
