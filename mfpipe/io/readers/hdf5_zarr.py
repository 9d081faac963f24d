"""The rows of an HDF5 or Zarr array, with or without AnnData's conventions."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from mfpipe.arrays import Array, Rows, tiles
from mfpipe.errors import InputError
from mfpipe.io.array_stores import anndata_layouts
from mfpipe.io.array_stores.chunks import stored_chunks
from mfpipe.io.array_stores.find_array import (
    Field,
    dtype_of,
    find,
    is_array,
    matrices,
    names_in,
    only_array,
    shape_of,
    sparse_format,
)
from mfpipe.io.array_stores.missing_cells import Gaps, find_gaps, never_written, require_entries
from mfpipe.io.array_stores.reorder import (
    PIECE_VALUES,
    TALL_VALUES,
    check_offsets,
    corrupt,
    csc_entries,
    csr_rows,
    dense_bands,
    sparse_bands,
)
from mfpipe.io.columns import distinct_names, quoted
from mfpipe.io.files import File
from mfpipe.io.table import Batch, Stream, Table, flat_shape
from mfpipe.io.views import refuse_too_wide
from mfpipe.settings import InputOptions


def open_group(file: File, kind: str, reading: InputOptions) -> Table | Stream:
    table = GroupTable(file, kind, reading)
    return table if table.order == "rows" else _Reordered(table)


class GroupTable(Table):
    """A dense or sparse array in a tree. In AnnData, rows are named by `obs`, and the columns of X by `var`."""

    def __init__(self, file: File, kind: str, reading: InputOptions) -> None:
        self._file, self._kind = file, kind
        self.gaps: Gaps | None = None
        with self.open() as root:
            self.is_annotated = annotated = anndata_layouts.is_annotated(root)
            self.key = _find_key(file.name, root, reading.key, annotated)
            self.name = f"{file.name}[{self.key}]" if self.key else file.name
            self._measure(self.node(root))
            refuse_too_wide(self)
            self._n_samples = self.n_columns if reading.transpose else self.n_rows
            self._inspect(self.node(root))
            annotated = annotated and anndata_layouts.has_obs_rows(self.key)
            self.id_column, self._id_key = self._find_ids(root, reading.id_column, annotated)
            ids = find(root, self._id_key) if self._id_key else None
            if is_array(ids) and dtype_of(ids).name == "uint64":
                self.id_type = "uint64"
            var = anndata_layouts.var_of(self.key) if annotated else None
            if index := var and self._index(root, var, self.n_columns):
                self.columns = distinct_names(anndata_layouts.read_column(root, index, slice(None)).tolist())
            self.holds_genes = bool(var)
            marks = f"{var}/highly_variable"
            if var and anndata_layouts.length_of(find(root, marks)) == (self.n_columns,):
                marked = anndata_layouts.read_column(root, marks, slice(None)).astype("T")
                self.highly_variable = np.flatnonzero((marked == "True") | (marked == "1")).tolist()
            beside = [title for title in reading.text_columns if not self._has_column(title)]
            self._text_keys = {title: str(self._find_ids(root, title, annotated)[1]) for title in beside}
            self.text_columns = {
                title: anndata_layouts.column_type(find(root, key)) for title, key in self._text_keys.items()
            }

    @contextlib.contextmanager
    def open(self) -> Iterator[Any]:
        if self._kind == "zarr":
            import zarr

            with self._file.reading():
                yield zarr.open(self._file.local_path or self._file.url, mode="r")
        else:
            from mfpipe.io.array_stores.hdf5_faults import opened_hdf5

            with opened_hdf5(self._file) as root:
                yield root

    def node(self, root: Any) -> Any:
        return find(root, self.key)

    def read(self, start: int, stop: int) -> Rows:
        with self.open() as root:
            node = self.node(root)
            if self.values_per_row is None:
                rows = node[start:stop].reshape(stop - start, self.n_columns)
                return self.gaps.blank(start, rows) if self.gaps else rows
            return csr_rows(node["data"], node["indices"], node["indptr"][start : stop + 1], self.n_columns)

    def ids(self, start: int, stop: int) -> Array | None:
        if self._id_key is None:
            return None
        with self.open() as root:
            return anndata_layouts.read_column(root, self._id_key, slice(start, stop))

    def texts(self, start: int, stop: int) -> dict[str, Array]:
        if not self._text_keys:
            return {}
        with self.open() as root:
            columns = self._text_keys.items()
            return {
                title: anndata_layouts.read_column(root, key, slice(start, stop)).astype("T") for title, key in columns
            }

    def fault(self, row: int) -> tuple[int | None, str] | None:
        if self.gaps is None:
            return None
        with self.open() as root:
            return self.gaps.cause(row, self.node(root)[row : row + 1].ravel())

    def _has_column(self, title: str) -> bool:
        return title in self.columns if self.columns else title.isdigit()

    def _measure(self, node: Any) -> None:
        shape = shape_of(node) or ()
        if is_array(node):
            self.n_rows, self.n_columns = flat_shape(self.name, shape, dtype_of(node))
            tall = node.chunks and min(node.chunks[0], self.n_rows) * self.n_columns > TALL_VALUES
            self.order = "chunks" if tall else "rows"
        else:
            self.n_rows, self.n_columns = flat_shape(self.name, shape, dtype_of(node["data"]))
            self.values_per_row = node["data"].shape[0] / max(self.n_rows, 1)
            self.order = "rows" if sparse_format(node) == "csr" else "columns"

    def _inspect(self, node: Any) -> None:
        """Refuse what cannot be read in full, and find the cells that hold no data."""
        if self._kind == "hdf5":
            from mfpipe.io.array_stores.hdf5_faults import require_readable

            for array in [node] if is_array(node) else [node["data"], node["indices"], node["indptr"]]:
                require_readable(self.name, array.records if isinstance(array, Field) else array)
        if isinstance(node, Field):
            if not stored_chunks(self._file, node.records).all():
                raise never_written(f"Part of {self.name}")
        elif is_array(node):
            self.gaps = find_gaps(self._file, node)
        else:
            n_lines = self.n_rows if self.order == "rows" else self.n_columns
            sizes = {part: node[part].shape[0] for part in ("data", "indices")}
            check_offsets(self.name, node["indptr"], n_lines, **sizes)
            require_entries(self.name, self._file, node)

    def _index(self, root: Any, frame: str, length: int) -> str | None:
        """The key of the names in `obs` or `var`, of which there must be `length`."""
        if (key := anndata_layouts.index_of(root, frame)) is None:
            return None
        column = find(root, key)
        if anndata_layouts.length_of(column) != (length,):
            raise corrupt(self.name, f"{frame} does not have the {length:,} names that its shape needs")
        names = column if is_array(column) else find(column, "values")
        is_text = is_array(names) and not isinstance(names, Field) and dtype_of(names).kind in "OSTU"
        if is_text and not stored_chunks(self._file, names).all():
            raise never_written(f"{self._file.name}: part of {key}")
        return key

    def _find_ids(self, root: Any, wanted: str | None, annotated: bool) -> tuple[str | None, str | None]:
        index = self._index(root, "obs", self.n_rows) if annotated else None
        if index and wanted in (None, "obs_names"):
            return "obs_names", index
        if wanted is None:
            return None, None
        for key in [f"obs/{wanted}", wanted.strip("/")] if annotated else [wanted.strip("/")]:
            if anndata_layouts.length_of(find(root, key)) == (self._n_samples,):
                return wanted, key
        others = " Check the name."
        if index:
            others = f" Its obs has {quoted(sorted(set(names_in(root['obs'])) - {'__categories'}))}."
        raise InputError(f'{self._file.name} has no column "{wanted}" of {self._n_samples:,} values.{others}')


class _Reordered(Stream):
    """An array whose rows are dear to read: a CSC matrix, or one with tall chunks."""

    def __init__(self, table: GroupTable) -> None:
        self.adopt(table)
        self.table = table

    def batches(self) -> Iterator[Batch]:
        with self.table.open() as root:
            node, start = self.table.node(root), 0
            if self.table.order == "columns":
                entries = csc_entries(node["data"], node["indices"], node["indptr"][:])
                bands: Iterator[Rows] = sparse_bands(entries, (self.n_rows, self.n_columns), self.batch_rows)
            else:
                bands = self._dense(node)
            for rows in bands:
                yield self._batch(start, rows)
                start += rows.shape[0]

    def _batch(self, start: int, rows: Any) -> Batch:
        ids, gaps = self.table.ids(start, start + rows.shape[0]), self.table.gaps
        texts = self.table.texts(start, start + rows.shape[0])
        if gaps is None:
            return Batch(rows, ids, texts=texts)
        blanked = gaps.blank(start, rows)
        first = int(np.isnan(blanked).any(axis=1).argmax())
        cause = gaps.cause(start + first, rows[first])
        return Batch(blanked, ids, fault=(first, *cause) if cause else None, texts=texts)

    def _dense(self, array: Any) -> Iterator[Array]:
        height, width = array.chunks[:2]
        width *= max(1, PIECE_VALUES // (height * width * math.prod(array.shape[2:])))
        for band in tiles(self.n_rows, height):
            n = band.stop - band.start
            strips = (array[band, strip].reshape(n, -1) for strip in tiles(array.shape[1], width))
            if width < array.shape[1]:
                yield from dense_bands(strips, n, self.batch_rows)
            else:
                yield from (rows[part].copy() for rows in strips for part in tiles(n, self.batch_rows))


def _find_key(name: str, root: Any, key: str | None, annotated: bool) -> str:
    if shape_of(root) is not None:
        if key is not None:
            raise InputError(f"{name} is a single array, so --key has no effect. Leave it out.")
        return ""
    wanted = key.strip("/") if key else "X" if annotated else None
    if wanted:
        for each in anndata_layouts.places_of(wanted) if annotated else [wanted]:
            if shape_of(find(root, each)) is not None:
                return each
    shapes = matrices(root)
    if hasattr(root, "id") and (wanted or not shapes):
        from mfpipe.io.array_stores.hdf5_faults import refuse_missing_array

        refuse_missing_array(name, root, wanted)
    return only_array(name, shapes, key)
