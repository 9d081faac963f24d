"""Rows from arrays that are stored in another order, in one pass through a temporary file."""

import itertools
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, Sparse, from_counts, tiles
from mfpipe.errors import InputError

PIECE_VALUES = 2**21
# If one row of chunks holds more values than this, each block would unpack the same chunks again.
TALL_VALUES = 2**25

type Entries = tuple[Array, Array, Array]  # Values, rows, columns.


def check_offsets(name: str, indptr: Any, n_lines: int, **sizes: int) -> None:
    """The indptr of a sparse matrix of `n_lines` rows (columns, for CSC) must span all its values and indices."""
    if (count := indptr.shape[0]) != n_lines + 1:
        raise corrupt(name, f"its indptr has {count:,} offsets, where its shape needs {n_lines + 1:,}")
    first, last = int(indptr[:1][0]), int(indptr[n_lines:][0])
    for part, size in sizes.items():
        if (first, last) != (0, size):
            raise corrupt(name, f"its indptr spans entries {first:,} to {last:,}, but its {part} has {size:,}")


def corrupt(name: str, cause: str) -> InputError:
    return InputError(f"{name} is corrupt or truncated: {cause}. Copy or save it again.")


def csr_rows(data: Any, indices: Any, ends: Array, width: int) -> Sparse:
    """The rows between `ends`, a part of a CSR matrix's indptr. Stored zeros are kept."""
    ends = ends.astype(np.int64)
    span, counts = slice(int(ends[0]), int(ends[-1])), np.diff(ends)
    values, columns = _supported(data[span]), indices[span]
    if (counts < 0).any() or not len(values) == len(columns) == counts.sum():
        raise ValueError("its indptr does not match its values")
    _check_range(columns, width)
    return from_counts(values, columns, counts, width)


def csc_entries(data: Any, indices: Any, indptr: Array) -> Iterator[Entries]:
    indptr = indptr.astype(np.int64)
    if (np.diff(indptr) < 0).any():
        raise ValueError("its indptr does not match its values")
    for span in tiles(int(indptr[-1]), PIECE_VALUES):
        counts = np.diff(indptr.clip(span.start, span.stop))
        yield data[span], indices[span], np.repeat(np.arange(len(counts), dtype=np.int32), counts)


def sparse_bands(pieces: Iterable[Entries], shape: tuple[int, int], band_rows: int) -> Iterator[Sparse]:
    """CSR matrices of `band_rows` rows each, from entries in any order. Repeated entries are not summed."""
    bands = list(tiles(shape[0], band_rows))

    def parts() -> Iterator[tuple[int, list[Array]]]:
        for values, rows, columns in pieces:
            _check_range(rows, shape[0])
            _check_range(columns, shape[1])
            for number, at in _by_band(rows, band_rows):
                yield number, [_supported(values[at]), rows[at] - number * band_rows, columns[at]]

    for band, found in zip(bands, _regroup(parts(), len(bands)), strict=True):
        size = band.stop - band.start, shape[1]
        if not found:
            yield sp.csr_array(size, dtype=np.float32)
            continue
        values, rows, columns = (np.concatenate(each) for each in zip(*found, strict=True))
        if _ascends(rows):
            counts = np.diff(np.searchsorted(rows, np.arange(size[0] + 1, dtype=np.int32)))
            yield from_counts(values, columns, counts, size[1])
        else:
            order = np.argsort(rows.astype(np.min_scalar_type(band_rows)), kind="stable")
            yield from_counts(values[order], columns[order], np.bincount(rows, minlength=size[0]), size[1])


def dense_bands(strips: Iterable[Array], n_rows: int, band_rows: int) -> Iterator[Array]:
    """Bands of `band_rows` rows each, from strips of columns that run left to right."""
    bands = list(tiles(n_rows, band_rows))
    parts = ((number, [strip[band]]) for strip in strips for number, band in enumerate(bands))
    return (np.concatenate([each[0] for each in found], axis=1) for found in _regroup(parts, len(bands)))


def _by_band(rows: Array, band_rows: int) -> Iterator[tuple[int, Array | slice]]:
    """Each band that has entries, and where those lie. Most Matrix Market files are sorted, and need no copy."""
    if not len(rows):
        return
    numbers = rows // band_rows
    if _ascends(numbers):
        cuts = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1), len(rows)]
        yield from ((int(numbers[start]), slice(start, stop)) for start, stop in itertools.pairwise(cuts))
    else:
        numbers = numbers.astype(np.min_scalar_type(numbers.max()))  # NumPy sorts small integers by radix.
        places = np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1])
        yield from ((number, at) for number, at in enumerate(places) if len(at))


def _ascends(values: Array) -> bool:
    return bool((values[1:] >= values[:-1]).all())


def _regroup(parts: Iterable[tuple[int, list[Array]]], n_groups: int) -> Iterator[list[list[Array]]]:
    """The parts of group 0, then those of group 1, and so on."""
    places = defaultdict(list)
    with tempfile.TemporaryFile() as file:
        for group, arrays in parts:
            places[group].append((file.tell(), [(array.shape, array.dtype) for array in arrays]))
            file.writelines(np.ascontiguousarray(array).data for array in arrays)
        for group in range(n_groups):
            found = []
            for offset, forms in places.pop(group, []):
                file.seek(offset)
                found.append([np.empty(*form) for form in forms])
                for array in found[-1]:
                    file.readinto(array.reshape(-1).view(np.uint8).data)
            yield found


def _supported(values: Array) -> Array:
    """SciPy has no sparse float16, and no byte order but the machine's."""
    native = values.dtype.newbyteorder("=")
    return values.astype(np.float32 if native == np.float16 else native, copy=False)


def _check_range(indices: Array, size: int) -> None:
    if len(indices) and not 0 <= indices.min() <= indices.max() < size:
        raise ValueError(f"it has an index outside 0 to {size - 1:,}")
