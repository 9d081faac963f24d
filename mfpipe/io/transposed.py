"""An input whose columns are the samples, as when genes are its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mfpipe.arrays import Array, Rows, dense, entry_rows
from mfpipe.errors import InputError
from mfpipe.io.array_stores.reorder import Entries, dense_bands, sparse_bands
from mfpipe.io.columns import find_columns
from mfpipe.io.genes import unique_names
from mfpipe.io.table import Batch, Stream, Table
from mfpipe.io.views import Copied, narrowed
from mfpipe.settings import InputOptions

SAMPLE = "sample"  # The id column that a header becomes.
# These speak of the transposed table, so the file itself is opened without them.
AS_STORED = dict.fromkeys(["columns", "id_column", "keep", "categorical", "labels", "supervise"]) | {"transpose": False}


class NotTransposableError(InputError):
    """The format itself says what a sample is."""


def transposed(
    stored: Table | Stream, reading: InputOptions, names: Stream | None = None, beside: Table | None = None
) -> Table | Stream:
    """`stored` was opened with `AS_STORED`. `names` gives its ids too, but with less work. `beside` gives the ids and
    texts of its columns, if they lie in arrays of their own."""
    view = TransposedStream(stored if isinstance(stored, Stream) else Copied(stored), reading, names, beside)
    # A row of ids or labels is no more embedded than a column of them would be.
    apart = {reading.id_column, *reading.label_columns}.intersection(view.columns or ())
    if apart and not reading.columns:
        wanted = [title for title in view.columns or () if title not in apart and title not in (reading.keep or ())]
        reading = reading.model_copy(update={"columns": wanted})
    return narrowed(view, reading)


class TransposedStream(Stream):
    """The stored header gives the ids, and the stored ids give the columns' names."""

    def __init__(self, stored: Stream, reading: InputOptions, names: Stream | None, beside: Table | None) -> None:
        self.name, self._stored, self._beside = stored.name, stored, beside
        self.n_rows, self.n_columns = stored.n_columns, stored.n_rows
        self.notes, self.left_out = stored.notes, stored.left_out
        self.dialect = {"transposed": [stored.dialect, stored.columns, stored.numbers]}
        self.ids_may_be_integers = stored.ids_may_be_integers
        if names or stored.id_column is not None:
            self._name_columns(names or stored)
        if stored.values_per_row is not None:
            self.values_per_row = stored.values_per_row * self.n_columns / max(self.n_rows, 1)
        self._id_at: int | None = None
        self.id_column = SAMPLE if stored.columns else None
        if beside:
            self.id_column, self.id_type, self.text_columns = beside.id_column, beside.id_type, beside.text_columns
        elif reading.id_column not in (None, self.id_column):
            self.id_column = str(reading.id_column)
            [self._id_at] = find_columns(self.name, self.columns, self.n_columns, [self.id_column], "--id-column")

    def batches(self) -> Iterator[Batch]:
        faults: dict[int, tuple[int, str]] = {}
        parts, shape = self._parts(faults), (self.n_rows, self.n_columns)
        bands: Iterator[Rows]
        if self.values_per_row is None:
            bands = dense_bands((dense(rows).T for _, rows in parts), self.n_rows, 4 * self.batch_rows)
        else:
            bands = sparse_bands((_entries(*part) for part in parts), shape, self.batch_rows)
        stop = 0
        for rows in bands:
            start, stop = stop, stop + rows.shape[0]
            batch = Batch(rows, self._ids(start, rows), texts=self._beside.texts(start, stop) if self._beside else {})
            faulty = min((sample for sample in faults if start <= sample < stop), default=None)
            yield batch if faulty is None else replace(batch, fault=(faulty - start, *faults[faulty]))

    def _name_columns(self, names: Stream) -> None:
        found = [(batch.rows.shape[0], batch.ids) for batch in names.batches()]
        self.n_columns = sum(count for count, _ in found)
        if names.id_column is not None:
            self.columns = unique_names([str(name) for _, ids in found if ids is not None for name in ids.tolist()])

    def _parts(self, faults: dict[int, tuple[int, str]]) -> Iterator[tuple[int, Rows]]:
        """The stored rows, with the number of the first. `faults` receives the column and cause for a sample."""
        start = 0
        for batch in self._stored.batches():
            if batch.fault:
                row, sample, cause = batch.fault
                if sample is None:  # It would spoil every sample, so there is nothing to skip it for.
                    place = f"row {start + row:,}" if batch.lines is None else f"line {batch.lines[row]:,}"
                    raise InputError(f"{self.name}: {place} {cause}. Fix it, or remove it.")
                faults.setdefault(sample, (start + row, cause))
            yield start, batch.rows
            start += batch.rows.shape[0]
        if start != self.n_columns:
            raise InputError(f"{self.name} changed while it was read. Run again once it is complete.")

    def _ids(self, start: int, rows: Rows) -> Array | None:
        stop = start + rows.shape[0]
        if self._beside:
            return self._beside.ids(start, stop)
        if self._id_at is not None:
            values = dense(rows[:, [self._id_at]])[:, 0]
            return np.array(["" if np.isnan(value) else f"{value:.15g}" for value in values.tolist()], "T")
        header: Sequence[str] | None = self._stored.columns
        return np.array(header[start:stop], "T") if header else None


def _entries(start: int, rows: Rows) -> Entries:
    assert not isinstance(rows, np.ndarray)
    return rows.data, rows.indices, start + entry_rows(rows)
