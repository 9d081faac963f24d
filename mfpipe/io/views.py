"""Inputs made of others: some of their columns, shards end to end, and a table read as a stream."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, Rows, dense, offsets, stack, tiles
from mfpipe.errors import InputError
from mfpipe.io.columns import find_columns
from mfpipe.io.table import Batch, Layout, Stream, Table
from mfpipe.settings import InputOptions

# Even for sparse rows, each thread keeps a few dense vectors, of 8 bytes a column.
MOST_COLUMNS = 2**26
MOST_NOTES = 10  # Thousands of shards may each have the same thing to say.


def spans(starts: Array, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Each part that rows `start:stop` touch, and the range within it. Part i begins at row `starts[i]`."""
    for part in range(int(np.searchsorted(starts, start, "right")) - 1, int(np.searchsorted(starts, stop))):
        first, last = int(starts[part]), int(starts[part + 1])
        if first < last:
            yield part, max(start, first) - first, min(stop, last) - first


def refuse_too_wide(layout: Layout) -> None:
    """A square matrix may hold distances, and then its columns cost no more than its rows."""
    if layout.n_columns > (2**31 - 1 if layout.n_rows == layout.n_columns else MOST_COLUMNS):
        raise InputError(
            f"{layout.name} has {layout.n_columns:,} columns, and the limit is {MOST_COLUMNS:,}. "
            "Drop the empty ones, with x[:, np.unique(x.indices)] for a CSR matrix, or hash into fewer."
        )


def narrowed(whole: Table | Stream, reading: InputOptions) -> Table | Stream:
    """The wanted columns of an array, in that order. Those to be read as text come from it too, unless the reader has
    found them beside it."""
    refuse_too_wide(whole)
    titles = [title for title in reading.text_columns if title not in whole.text_columns]
    if not titles and reading.columns in (None, whole.columns):
        return whole
    places = find_columns(whole.name, whole.columns, whole.n_columns, titles, "--keep or --categorical")
    texts = dict(zip(titles, places, strict=True))
    if reading.columns:
        wanted = [title for title in reading.columns if title not in (reading.categorical or ())]
        picks = find_columns(whole.name, whole.columns, whole.n_columns, wanted)
    else:
        picks = sorted(set(range(whole.n_columns)).difference(places))
    view = _NarrowTable(whole, picks, texts) if isinstance(whole, Table) else _NarrowStream(whole, picks, texts)
    view.adopt(whole)
    view.n_columns, view.numbers = len(picks), picks
    view.columns = whole.columns and [whole.columns[pick] for pick in picks]
    view.values_per_row = whole.values_per_row and whole.values_per_row * len(picks) / whole.n_columns
    view.text_columns = {**whole.text_columns, **dict.fromkeys(titles, "double")}
    if whole.highly_variable is not None:
        view.highly_variable = np.flatnonzero(np.isin(picks, whole.highly_variable)).tolist()
    return view


def _as_texts(rows: Rows, columns: dict[str, int]) -> dict[str, Array]:
    values = {title: dense(rows[:, [at]])[:, 0] for title, at in columns.items()}
    return {title: np.where(np.isnan(each), "", each.astype("T")) for title, each in values.items()}


class _NarrowTable(Table):
    def __init__(self, whole: Table, picks: list[int], texts: dict[str, int]) -> None:
        self._whole, self._picks, self._texts = whole, picks, texts

    def read(self, start: int, stop: int) -> Rows:
        return self._read(start, stop, self._picks)

    def texts(self, start: int, stop: int) -> dict[str, Array]:
        if not self._texts:
            return self._whole.texts(start, stop)
        rows = self._read(start, stop, list(self._texts.values()))
        return self._whole.texts(start, stop) | _as_texts(rows, {title: at for at, title in enumerate(self._texts)})

    def ids(self, start: int, stop: int) -> Array | None:
        return self._whole.ids(start, stop)

    def fault(self, row: int) -> tuple[int | None, str] | None:
        column, cause = self._whole.fault(row) or (None, "")
        return (self._picks.index(column), cause) if column in self._picks else None

    def _read(self, start: int, stop: int, columns: list[int]) -> Rows:
        # A block of few columns has many rows, which may be too much at full width.
        parts = tiles(stop - start, 8 * self._whole.batch_rows)
        return stack([self._whole.read(start + part.start, start + part.stop)[:, columns] for part in parts])


class _NarrowStream(Stream):
    def __init__(self, whole: Stream, picks: list[int], texts: dict[str, int]) -> None:
        self._whole, self._picks, self._texts = whole, picks, texts
        self.dialect, self.ids_may_be_integers = whole.dialect, whole.ids_may_be_integers

    def batches(self) -> Iterator[Batch]:
        for batch in self._whole.batches():
            row, column, cause = batch.fault or (0, None, "")
            fault = batch.fault
            if column is not None:
                fault = (row, self._picks.index(column), cause) if column in self._picks else None
            texts = {**batch.texts, **_as_texts(batch.rows, self._texts)}
            yield replace(batch, rows=batch.rows[:, self._picks], fault=fault, texts=texts)


class Copied(Stream):
    """A table on its way into the store."""

    def __init__(self, table: Table) -> None:
        self.adopt(table)
        self.table = table

    def batches(self) -> Iterator[Batch]:
        for part in tiles(self.n_rows, 4 * self.batch_rows):
            span = part.start, part.stop
            yield Batch(self.table.read(*span), self.table.ids(*span), texts=self.table.texts(*span))


class Concatenation(Table):
    """Shards with the same columns. A place is named by its shard."""

    def __init__(self, name: str, shards: Sequence[Table]) -> None:
        self._shards = [shard for shard in shards if shard.n_rows]
        first: Layout = (self._shards or shards)[0]
        self.adopt(first)
        self._starts = offsets([shard.n_rows for shard in self._shards])
        self.name, self.n_rows = name, int(self._starts[-1])
        self.notes = list(dict.fromkeys(note for shard in shards for note in shard.notes))[:MOST_NOTES]
        if self.id_type in (None, "int64") and any(shard.id_type == "uint64" for shard in shards):
            self.id_type = "uint64"
        self.n_empty = sum(shard.n_empty for shard in shards)
        if any(shard.values_per_row is not None for shard in self._shards):
            widths = [self.n_columns if each.values_per_row is None else each.values_per_row for each in self._shards]
            self.values_per_row = float(np.diff(self._starts) @ widths) / self.n_rows
        samples = [shard.ids(0, 1) for shard in self._shards] if self.id_column is not None else []
        self._id_type = "T" if any(ids is not None and ids.dtype.kind == "T" for ids in samples) else "int64"

    def read(self, start: int, stop: int) -> Rows:
        rows = stack([self._shards[shard].read(*span) for shard, *span in spans(self._starts, start, stop)])
        return rows if self.values_per_row is None else sp.csr_array(rows)

    def ids(self, start: int, stop: int) -> Array | None:
        if self.id_column is None:
            return None
        parts = [self._shards[shard].ids(*span) for shard, *span in spans(self._starts, start, stop)]
        return np.concatenate([np.asarray(part).astype(self._id_type) for part in parts])

    def texts(self, start: int, stop: int) -> dict[str, Array]:
        parts = [self._shards[shard].texts(*span) for shard, *span in spans(self._starts, start, stop)]
        return {title: np.concatenate([part[title] for part in parts]) for title in self.text_columns}

    def locate(self, row: int, column: int | None = None) -> str:
        shard, within, _ = next(spans(self._starts, row, row + 1))
        return self._shards[shard].locate(within, column)

    def fault(self, row: int) -> tuple[int | None, str] | None:
        shard, within, _ = next(spans(self._starts, row, row + 1))
        return self._shards[shard].fault(within)
