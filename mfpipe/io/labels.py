"""One label for each row of an input."""

import io
import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfpipe.addresses import Address
from mfpipe.arrays import Array, tiles
from mfpipe.errors import InputError
from mfpipe.io.columns import to_number
from mfpipe.io.files import File
from mfpipe.io.readers.npy import read_header
from mfpipe.io.sources import Source
from mfpipe.io.table import Stream
from mfpipe.settings import InputOptions

BATCH_ROWS = 2**16
MOST_NUMBERED_CLASSES = 1000


@dataclass(frozen=True)
class Labels:
    """Classes, numbered from the commonest with -1 for none; or, with no `names`, measurements."""

    values: Array
    names: list[str]

    def texts(self, rows: Array) -> list[str]:
        return [[*self.names, ""][value] if self.names else f"{value:.6g}" for value in self.values[rows]]


def load_labels(
    source: Any,
    spec: Any,
    reading: InputOptions,
    n_rows: int,
    files: list[File] | None = None,
    option: str = "--labels",
) -> Labels:
    """`spec` is a column or key of the source, a file, or in Python the labels themselves."""
    if isinstance(spec, str | os.PathLike):
        if source is None and not labels_file(os.fspath(spec)):
            raise InputError(f"There is no file {spec}, and the input was not a file. Pass the labels themselves.")
        labels = _encoded(read_labels(source, os.fspath(spec), reading, files, option))
        if len(labels.values) < n_rows and (file := labels_file(os.fspath(spec))) and not _is_npy(file):
            labels = _line_by_line(file, n_rows) or labels
    else:
        labels = spec if isinstance(spec, Labels) else _encoded(iter([_from_memory(spec)]))
    if (count := len(labels.values)) != n_rows:
        raise InputError(f"{option} gives {count:,} labels, but the input has {n_rows:,} rows. Give one for each row.")
    return labels


def labels_file(spec: str) -> File | None:
    """The file that `spec` names, or None if it can only be a column or key."""
    file = File(spec)
    is_listed = file.suffixes[-1:] in (["npy"], ["csv"], ["tsv"], ["txt"])
    return file if "://" in spec or (is_listed and os.path.exists(file.url)) else None


def labels_in(file: File) -> Labels:
    """All the labels of a one-column file, however many."""
    return _encoded(_from_file(file))


def _encoded(batches: Iterator[Array]) -> Labels:
    # Each batch keeps its own distinct labels, as numbers where they all are, so that measurements take no more room.
    coded = [np.unique(batch, return_inverse=True) for batch in batches if len(batch)]
    coded = [(_numbers_or_text(distinct), codes.astype(np.int32)) for distinct, codes in coded]
    if not coded:
        return Labels(np.empty(0, np.int32), [])
    if all(distinct.dtype.kind == "f" for distinct, _ in coded):
        numbers = np.concatenate([distinct for distinct, _ in coded])
        if np.nanmax(numbers % 1, initial=0) > 0 or len(np.unique(numbers)) > MOST_NUMBERED_CLASSES:
            return Labels(np.concatenate([distinct[codes].astype(np.float32) for distinct, codes in coded]), [])
    return _classes([(_as_text(distinct), codes) for distinct, codes in coded])


def _numbers_or_text(distinct: Array) -> Array:
    try:
        return (np.where(distinct == "", "nan", distinct) if distinct.dtype.kind == "T" else distinct).astype(
            np.float64
        )
    except ValueError:
        return distinct


def _as_text(distinct: Array) -> Array:
    if distinct.dtype.kind == "T":
        return distinct
    return np.array(["" if np.isnan(value) else f"{value:.15g}" for value in distinct], "T")


def _classes(coded: list[tuple[Array, Array]]) -> Labels:
    names = np.unique(np.concatenate([distinct for distinct, _ in coded]))
    number_of = {name: number for number, name in enumerate(names.tolist())}
    values = np.concatenate(
        [np.array([number_of[name] for name in each.tolist()], np.int32)[codes] for each, codes in coded]
    )
    order = np.argsort(-np.bincount(values, minlength=len(names)) * (names != ""), kind="stable")
    ranks = np.where(names == "", -1, np.argsort(order)).astype(np.int32)
    return Labels(ranks[values], [name for name in names[order].tolist() if name])


def read_labels(
    source: Any, spec: str, reading: InputOptions, files: list[File] | None = None, option: str = "--labels"
) -> Iterator[Array]:
    """Batches of int64 or text, from the input's column or key `spec`, or from the one-column file of that name.

    Numbers that are not stored as integers come as text, and a missing label as "". The caller checks the count.
    """
    if file := labels_file(spec):
        yield from _from_file(file)
        return
    try:
        shards = Source(source, reading.model_copy(update={"id_column": spec}), files).shards
    except InputError as error:
        reason = str(error).replace("--id-column", option)
        raise InputError(
            f"{option} {str(Address(spec))!r} is no file, and cannot be read from the input. {reason}"
        ) from None
    for shard in shards:
        table: Any = getattr(shard, "table", shard)
        if isinstance(table, Stream):
            yield from (_plain(batch.ids) for batch in table.batches() if batch.ids is not None)
        else:
            yield from (_plain(table.ids(part.start, part.stop)) for part in tiles(table.n_rows, BATCH_ROWS))


def _plain(values: Array) -> Array:
    """int64 if the dtype fits in it, and otherwise text."""
    if values.dtype.kind in "iu" and np.can_cast(values.dtype, np.int64):
        return values.astype(np.int64)
    if values.dtype.kind in "OSV":
        return np.array([_text_of(value) for value in values.tolist()], "T")
    return (
        np.where(np.isnat(values), "", values.astype(str)).astype("T")
        if values.dtype.kind in "mM"
        else values.astype("T")
    )


def _text_of(value: Any) -> str:
    """None, NaN and pandas' NA and NaT stand for no label."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return "" if not isinstance(value, str) and str(value) in ("None", "nan", "<NA>", "NaT") else str(value)


def _from_memory(given: Any) -> Array:
    if np.ma.isMaskedArray(given):
        given = given.tolist()
    # NumPy would turn the NaN in a list of strings into a class named "nan".
    values = np.asarray(given, dtype=object if isinstance(given, list | tuple) else None)
    if sum(length != 1 for length in values.shape) > 1 or not values.ndim:
        raise InputError(f"The labels have shape {values.shape}. Pass one number or string for each row.")
    return _plain(values.ravel())


def _from_file(file: File) -> Iterator[Array]:
    return _from_npy(file) if _is_npy(file) else _from_text(file)


def _is_npy(file: File) -> bool:
    with file.open() as opened:
        return file.suffixes[-1:] == ["npy"] or opened.read(6) == b"\x93NUMPY"


def _line_by_line(file: File, n_rows: int) -> Labels | None:
    """A blank line is no label, if there is then one line for each row, below any header."""
    with file.open() as opened, io.TextIOWrapper(opened, encoding="utf-8-sig") as text:
        cells = np.array([line.strip().strip('"') for line in text], "T")
    return (
        _encoded(iter([cells[-n_rows:]]))
        if len(cells) - n_rows in (0, 1) and np.count_nonzero(cells == "") > 1
        else None
    )


def _from_npy(file: File) -> Iterator[Array]:
    with file.open() as opened:
        shape, _, dtype = read_header(file.name, opened)
        if not shape or shape[1:] not in ((), (1,)) or dtype.kind not in "biufSU":
            raise InputError(f"{file.name} holds {dtype} of shape {shape}. Save one number or string for each row.")
        for part in tiles(shape[0], BATCH_ROWS):
            count = part.stop - part.start
            yield _plain(np.frombuffer(opened.read(count * dtype.itemsize), dtype, count))


def _from_text(file: File) -> Iterator[Array]:
    with file.open() as opened, io.TextIOWrapper(opened, encoding="utf-8-sig") as text:
        lines = (line.strip().strip('"') for line in text if line.strip())
        for number, batch in enumerate(itertools.batched(lines, BATCH_ROWS, strict=False)):
            cells = list(batch)
            if number == 0 and _has_header(cells):
                del cells[0]
            yield np.array(cells, "T")


def _has_header(cells: list[str]) -> bool:
    """A word above numbers, or a word that never comes again above labels that do."""
    if len(cells) < 2 or to_number(cells[0]) is not None:
        return False
    others = set(cells[1:])
    repeat = 2 * len(others) < len(cells)
    return cells[0] not in others and (repeat or all(to_number(cell) is not None for cell in others))
