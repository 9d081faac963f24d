"""Matrix Market files, plain or gzipped. SciPy's reader needs the whole matrix in memory, so Arrow parses pieces."""

import codecs
import contextlib
import re
from collections.abc import Iterator

import numpy as np

from mfpipe.arrays import Array, offsets, run_of
from mfpipe.errors import InputError
from mfpipe.io.array_stores.reorder import Entries, corrupt, sparse_bands
from mfpipe.io.arrow_arrays import as_numpy
from mfpipe.io.files import File
from mfpipe.io.lines import LONGEST_LINE, filled_lines, parse_table, pieces, squeeze, unzipped
from mfpipe.io.table import Batch, Stream, flat_shape
from mfpipe.io.views import refuse_too_wide

_BANNER = re.compile(
    r"%%?matrixmarket\s+matrix\s+(coordinate|array)\s+(real|double|integer|unsigned-integer|pattern)"
    r"\s+(general|symmetric|skew-symmetric|hermitian)"
)
_COMMENT = re.compile(rb"^[ \t]*%.*", re.MULTILINE)


class MatrixMarketStream(Stream):
    """Entries may come in any order. Repeated ones are summed, as in SciPy."""

    def __init__(self, file: File, transpose: bool, threads: bool) -> None:
        self.name, self._file, self._transpose, self._threads = file.name, file, transpose, threads
        self.dialect = {"transpose": transpose}
        sizes = self._read_header()
        self._shape = height, width = sizes[0], sizes[1]
        if self._symmetry != "general" and height != width:
            raise corrupt(self.name, f"it is {self._symmetry}, but its shape is {self._shape}")
        self.n_rows, self.n_columns = flat_shape(self.name, self._shape[:: -1 if transpose else 1], np.dtype(float))
        refuse_too_wide(self)
        if self._is_sparse:
            self._n_entries = sizes[2]
            self.values_per_row = sizes[2] * (1 if self._symmetry == "general" else 2) / max(self.n_rows, 1)
        else:
            self._n_entries = int(self._column_lengths().sum())

    def batches(self) -> Iterator[Batch]:
        for rows in sparse_bands(self._entries(), (self.n_rows, self.n_columns), self.batch_rows):
            yield Batch(rows if self._is_sparse else rows.toarray())

    def _read_header(self) -> list[int]:
        with unzipped(self._file) as (_, text):
            lines = enumerate(iter(lambda: text.readline(LONGEST_LINE), b""), 1)
            filled = ((at, line.removeprefix(codecs.BOM_UTF8).strip()) for at, line in lines if line.strip())
            at, first = next(filled, (1, b""))
            if not (banner := _BANNER.match(first.decode().lower())):
                raise InputError(
                    f'{self.name}: line {at} is "{first.decode()[:80]}", which is no Matrix Market header of real '
                    'numbers, such as "%%MatrixMarket matrix coordinate real general". Save it again.'
                )
            self._skip, sizes = next(((at, line.split()) for at, line in filled if line[:1] != b"%"), (at + 1, []))
        self._is_sparse, self._symmetry = banner[1] == "coordinate", banner[3]
        self._has_integers = banner[2] == "integer" and self._is_sparse
        self._is_pattern = self._is_sparse and banner[2] == "pattern"
        if len(sizes) != (3 if self._is_sparse else 2) or not all(size.isdigit() for size in sizes):
            raise corrupt(self.name, f"line {self._skip:,} does not give its size")
        return [int(size) for size in sizes]

    def _column_lengths(self) -> Array:
        """An array is stored column by column, and of a symmetric one only the lower triangle."""
        height, width = self._shape
        if self._symmetry == "general":
            return np.full(width, height)
        return height - np.arange(width) - (self._symmetry == "skew-symmetric")

    def _entries(self) -> Iterator[Entries]:
        n_seen = 0
        for line, piece in pieces(self._file, self._skip):
            fields = self._parse(line, piece)
            first, n_seen = n_seen, n_seen + len(fields[0])
            if n_seen > self._n_entries:
                raise corrupt(self.name, f"it has more than the {self._n_entries:,} entries of line {self._skip:,}")
            values, rows, columns = (
                self._listed(fields, line, piece) if self._is_sparse else self._laid(fields[0], first)
            )
            if self._transpose:
                rows, columns = columns, rows
            yield values, rows, columns
            if self._symmetry != "general":
                off = rows != columns
                yield (-values if self._symmetry == "skew-symmetric" else values)[off], columns[off], rows[off]
        if n_seen < self._n_entries:
            raise corrupt(
                self.name, f"it ends after {n_seen:,} of the {self._n_entries:,} entries of line {self._skip}"
            )

    def _parse(self, line: int, piece: bytes) -> list[Array]:
        index = "int32" if max(self._shape) < 2**31 else "int64"
        types = ([index, index] if self._is_sparse else []) + ([] if self._is_pattern else ["double"])
        # Integers parse faster than floats, and take half the room. But a header may promise them in vain.
        for each in [[*types[:-1], "int32"], types] if self._has_integers else [types]:
            with contextlib.suppress(ValueError):
                return list(map(as_numpy, parse_table(piece, each, self._threads).columns))
        tidy = squeeze(_COMMENT.sub(b"", piece) + b"\n")
        with contextlib.suppress(ValueError):
            return list(map(as_numpy, parse_table(tidy, types, self._threads).columns))
        suspects = filled_lines(line, tidy)
        while len(suspects) > 1:  # Bisect, since Arrow does not say which line it refused.
            half = suspects[: len(suspects) // 2]
            try:
                parse_table(b"\n".join(text for _, text in half), types, False)
                suspects = suspects[len(half) :]
            except ValueError:
                suspects = half
        [(number, text)] = suspects
        raise corrupt(self.name, f'line {number:,} is "{text[:60].decode(errors="replace").strip()}", not an entry')

    def _listed(self, fields: list[Array], line: int, piece: bytes) -> Entries:
        rows, columns = fields[0] - 1, fields[1] - 1
        outside = (rows < 0) | (rows >= self._shape[0]) | (columns < 0) | (columns >= self._shape[1])
        if outside.any():
            number, _ = filled_lines(line, _COMMENT.sub(b"", piece))[outside.argmax()]
            raise corrupt(self.name, f"line {number:,} has an entry outside its shape {self._shape}")
        return np.ones(len(rows), np.float32) if self._is_pattern else fields[2], rows, columns

    def _laid(self, values: Array, first: int) -> Entries:
        """The places of an array's values, from the `first` on."""
        ends, at = offsets(self._column_lengths()), np.arange(first, first + len(values))
        columns = run_of(ends, at)
        return values, self._shape[0] - (ends[columns + 1] - at), columns
