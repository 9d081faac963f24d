"""HDF5 and Zarr, with or without AnnData's conventions. Both libraries give trees of groups and arrays."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from mfpipe.arrays import Array, Rows, tiles
from mfpipe.errors import InputError
from mfpipe.io.columns import distinct_names, quoted
from mfpipe.io.files import File
from mfpipe.io.reorder import PIECE_VALUES, csc_entries, csr_rows, dense_bands, sparse_bands
from mfpipe.io.table import Batch, Stream, Table, as_ids, flat_shape
from mfpipe.settings import Reading

# If one row of chunks holds more values than this, each block would unpack the same chunks again.
TALL_VALUES = 2**25


def open_group(file: File, kind: str, reading: Reading) -> Table | Stream:
    table = GroupTable(file, kind, reading)
    return table if table.order == "rows" else _Reordered(table)


def only_array(name: str, shapes: dict[str, tuple[int, ...]], key: str | None) -> str:
    """The key of the one array that can be embedded, if the user named none."""
    if key is None and len(shapes) == 1:
        return next(iter(shapes))
    if not shapes:
        raise InputError(f"{name} holds no numeric array of rows by columns. Check that it is the right file.")
    listed = ", ".join(f"{each} {shapes[each]}" for each in sorted(shapes)[:30]) + ", ..." * (len(shapes) > 30)
    problem = "several arrays" if key is None else f'no array "{key}"'
    raise InputError(f"{name} holds {problem}. Pass --key with one of: {listed}.")


class GroupTable(Table):
    """A dense or sparse array in a tree. In AnnData, rows are named by `obs`, and the columns of X by `var`."""

    def __init__(self, file: File, kind: str, reading: Reading) -> None:
        self._file, self._kind = file, kind
        with self.open() as root:
            annotated = not _is_array(root) and "obs" in root and "var" in root
            self.key = _find_key(file.name, root, reading.key, annotated)
            self.name = f"{file.name}[{self.key}]" if self.key else file.name
            self._measure(self.node(root))
            annotated = annotated and self.key.startswith(("X", "raw/X", "layers/", "obsm/", "obsp/"))
            self.id_column, self._id_key = self._find_ids(root, reading.id_column, annotated)
            if annotated and not self.key.startswith("obs"):
                var = "raw/var" if self.key == "raw/X" else "var"
                if index := _index_of(root[var]):
                    self.columns = distinct_names(_read_column(root[f"{var}/{index}"], slice(None)).tolist())

    @contextlib.contextmanager
    def open(self) -> Iterator[Any]:
        path = self._file.local_path
        with self._file.reading(), contextlib.ExitStack() as stack:
            if self._kind == "zarr":
                import zarr

                yield zarr.open(path or self._file.url, mode="r")
            else:
                import h5py

                yield stack.enter_context(h5py.File(path or stack.enter_context(self._file.open()), "r"))

    def node(self, root: Any) -> Any:
        return root[self.key] if self.key else root

    def read(self, start: int, stop: int) -> Rows:
        with self.open() as root:
            node = self.node(root)
            if self.values_per_row is None:
                return node[start:stop].reshape(stop - start, self.n_columns)
            return csr_rows(node["data"], node["indices"], node["indptr"][start : stop + 1], self.n_columns)

    def ids(self, start: int, stop: int) -> Array | None:
        if self._id_key is None:
            return None
        with self.open() as root:
            return _read_column(root[self._id_key], slice(start, stop))

    def _measure(self, node: Any) -> None:
        if _is_array(node):
            self.n_rows, self.n_columns = flat_shape(self.name, node.shape, np.dtype(node.dtype))
            tall = node.chunks and min(node.chunks[0], self.n_rows) * self.n_columns > TALL_VALUES
            self.order = "chunks" if tall else "rows"
        else:
            self.n_rows, self.n_columns = flat_shape(self.name, _shape(node) or (), node["data"].dtype)
            self.values_per_row = node["data"].shape[0] / max(self.n_rows, 1)
            self.order = "rows" if _sparse_format(node) == "csr" else "columns"

    def _find_ids(self, root: Any, wanted: str | None, annotated: bool) -> tuple[str | None, str | None]:
        index = _index_of(root["obs"]) if annotated else None
        if index and wanted in (None, "obs_names"):
            return "obs_names", f"obs/{index}"
        if wanted is None:
            return None, None
        for key in [] if _is_array(root) else [f"obs/{wanted}"] * annotated + [wanted]:
            if key in root and _length(root[key]) == (self.n_rows,):
                return wanted, key
        others = f" Its obs has {quoted(sorted(root['obs'].keys()))}." if index else " Check the name."
        raise InputError(f'{self._file.name} has no column "{wanted}" of {self.n_rows:,} values.{others}')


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
                yield Batch(rows, self.table.ids(start, start + rows.shape[0]))
                start += rows.shape[0]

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


def _is_array(node: Any) -> bool:
    return hasattr(node, "dtype")


def _sparse_format(node: Any) -> str | None:
    named = node.attrs.get("encoding-type", node.attrs.get("h5sparse_format", ""))
    named = named.decode() if isinstance(named, bytes) else str(named)
    return named[:3] if named.startswith(("csr", "csc")) else None


def _shape(node: Any) -> tuple[int, ...] | None:
    """That of a dense or sparse array, or None for any other group."""
    if _is_array(node):
        return tuple(getattr(node, "shape", None) or ())
    if _sparse_format(node):
        return tuple(int(size) for size in node.attrs.get("shape", node.attrs.get("h5sparse_shape")))
    return None


def _find_key(name: str, root: Any, key: str | None, annotated: bool) -> str:
    if _shape(root) is not None:
        if key is not None:
            raise InputError(f"{name} is a single array, so --key has no effect. Leave it out.")
        return ""
    wanted = key.strip("/") if key else "X" if annotated else None
    for each in [wanted, *[f"obsm/{wanted}", f"layers/{wanted}"] * annotated] if wanted else []:
        if each in root and _shape(root[each]) is not None:
            return each
    return only_array(name, dict(_arrays(root, "")), key)


def _arrays(group: Any, prefix: str) -> Iterator[tuple[str, tuple[int, ...]]]:
    for name in group:
        node = group.get(name)
        if node is None or prefix.count("/") > 16:  # HDF5 links may dangle, or lead in a circle.
            continue
        if (shape := _shape(node)) is None:
            yield from _arrays(node, f"{prefix}{name}/")
        elif len(shape) > 1 and (not _is_array(node) or node.dtype.kind in "biuf"):
            yield prefix + name, shape


def _index_of(frame: Any) -> str | None:
    index = frame.attrs.get("_index")
    return index.decode() if isinstance(index, bytes) else index


def _length(column: Any) -> tuple[int, ...] | None:
    part = column if _is_array(column) else column.get("codes", column.get("values"))
    return None if part is None else tuple(part.shape)


def _read_column(column: Any, span: slice) -> Array:
    """Part of a plain, categorical or nullable column, as int64 or text. A missing value is ""."""
    if _is_array(column):
        return as_ids((column.astype("T") if hasattr(column, "asstr") and column.dtype == "O" else column)[span])
    if "codes" in column:
        names = _read_column(column["categories"], slice(None)).astype("T")
        return np.concatenate([names, np.array([""], "T")])[column["codes"][span]]
    values = _read_column(column["values"], span).astype("T")
    values[column["mask"][span].astype(bool)] = ""
    return values
