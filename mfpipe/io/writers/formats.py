"""The output formats. Each is written a block at a time."""

import contextlib
import io
import zipfile
from collections.abc import Callable, Container, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from mfpipe.arrays import Array
from mfpipe.io.columns import distinct_names
from mfpipe.io.writers.output_table import Edges, Kept, OutputTable
from mfpipe.io.writers.zarr_output import write_zarr

PLAIN_TYPES = ("int64", "uint64", "double", "bool")  # CSV and AnnData hold any other as text.


def write_npz(path: Path, edges: Edges) -> None:
    """As `scipy.sparse.load_npz` reads it."""
    members: dict[str, Any] = {name: ((length,), *rest) for name, (length, *rest) in edges.arrays().items()}
    members |= {"format": ((), "S3", [np.array(b"csr")]), "shape": ((2,), np.int64, [np.full(2, edges.n_rows)])}
    with zipfile.ZipFile(path, "w") as archive:
        for name, member in members.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                _stream_npy(file, *member)


def _stream_npy(file: IO[bytes], shape: tuple[int, ...], dtype: Any, parts: Iterable[Array]) -> None:
    np.lib.format.write_array_header_1_0(file, {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape})
    for part in parts:
        file.write(part.astype(dtype, copy=False).tobytes())


def _fill(array: Any, parts: Iterable[Array]) -> None:
    start = 0
    for part in parts:
        array[start : start + len(part)] = part
        start += len(part)


def _write_npy(path: Path, table: OutputTable) -> None:
    with path.open("wb") as file:
        _stream_npy(file, table.shape, np.float64 if table.columns else np.int32, table.parts(table.values))


def _typed(table: OutputTable, column: Kept, types: Container[str] | None, text: Callable[[str], str]) -> Any:
    """Gives a block of the column in Arrow, with its own type if that is among `types` and every cell has it.

    Shards may differ, and then only text holds them all.
    """
    import pyarrow as pa

    from mfpipe.io.ids import from_text

    if (name := column.type_name) and (types is None or name in types):
        with contextlib.suppress(ValueError):
            for cells in table.parts(column.cells):
                from_text(cells, name)
            return lambda block: from_text(column.cells(block), name)

    def untyped(block: int) -> Any:
        cells = column.cells(block)
        return pa.array(map(text, cells), pa.string()) if cells.dtype.kind == "T" else cells

    return untyped


def arrow_tables(
    table: OutputTable, types: Container[str] | None = None, text: Callable[[str], str] = str
) -> Iterator[Any]:
    import pyarrow as pa

    first = [table.id_column or "id"] if table.ids else []
    names = distinct_names([*first, *table.columns, *table.extras, *table.kept])
    before = [_typed(table, Kept(table.ids, table.id_type), types, text)] if table.ids else []
    extras = table.extras | (
        {"cluster": _typed(table, Kept(table.named_clusters, None), types, text)} if table.clusters else {}
    )
    after = [*extras.values(), *(_typed(table, column, types, text) for column in table.kept.values())]
    for block in range(table.n_blocks):
        columns = [*(each(block) for each in before), *table.values(block).T, *(each(block) for each in after)]
        yield pa.table(columns, names=[text(name) for name in names])


def _write_tables(open_writer: Callable[[Any], Any], tables: Iterator[Any]) -> None:
    first = next(tables)
    with open_writer(first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _write_parquet(path: Path, table: OutputTable) -> None:
    from pyarrow.parquet import ParquetWriter

    _write_tables(lambda schema: ParquetWriter(path, schema, use_dictionary=False), arrow_tables(table))


def _write_csv(path: Path, table: OutputTable) -> None:
    from pyarrow.csv import CSVWriter

    def inert(text: str) -> str:
        """A spreadsheet would run a cell that starts like a formula, even in quotes."""
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text

    _write_tables(lambda schema: CSVWriter(path, schema), arrow_tables(table, PLAIN_TYPES, inert))


class _QuietFile(io.FileIO):
    """A file that keeps its first failure to write, and does not raise it.

    HDF5 cannot close a file after a failed write: it raises RuntimeError, also from destructors, and may crash.
    """

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        whole = rest = memoryview(data).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return 0


@contextlib.contextmanager
def _new_hdf5(path: Path) -> Iterator[Any]:
    """An HDF5 file to fill. A full disk is the system's own OSError, raised once the file is closed."""
    import h5py

    with _QuietFile(path, "w+") as raw:
        try:
            with h5py.File(raw, "w") as file:
                yield file
        finally:
            if raw.failure:
                raise OSError(raw.failure.errno, raw.failure.strerror) from None


def _write_h5ad(path: Path, table: OutputTable) -> None:
    """AnnData's on-disk format, with no X: the coordinates are in obsm, and the graph is where scanpy looks for it."""
    import h5py

    def tag(element: Any, encoding: str, version: str, **attributes: Any) -> Any:
        element.attrs.update({"encoding-type": encoding, "encoding-version": version} | attributes)
        return element

    def frame(name: str, n_rows: int, index: Iterable[Array], columns: dict[str, Callable[[int], Array]]) -> None:
        order = np.array(list(columns), h5py.string_dtype())
        group = tag(file.create_group(name), "dataframe", "0.2.0", **{"_index": "_index", "column-order": order})
        names = tag(group.create_dataset("_index", n_rows, h5py.string_dtype()), "string-array", "0.2.0")
        _fill(names, (part.astype("T").astype(object) for part in index))
        for key, column in columns.items():
            dtype = np.result_type(*{part.dtype for part in table.parts(column)})
            stored = group.create_dataset(key, n_rows, h5py.string_dtype() if dtype.kind == "O" else dtype)
            _fill(tag(stored, "string-array" if dtype.kind == "O" else "array", "0.2.0"), table.parts(column))

    def in_numpy(column: Kept) -> Callable[[int], Array]:
        """Numbers with a gap become floats, as in pandas, or text if that would round them."""
        typed = _typed(table, column, PLAIN_TYPES, str)

        def block_of(block: int) -> Array:
            values = typed(block)
            has_gap = values.null_count and values.type != "string"
            return np.asarray((values.cast("double") if has_gap else values).to_numpy(zero_copy_only=False))

        try:
            for block in range(table.n_blocks) if column.type_name else ():
                block_of(block)
        except ValueError:
            return in_numpy(Kept(column.cells, None))
        return block_of

    def nest(parent: Any, name: str, values: dict[str, Any]) -> Any:
        group = tag(parent.create_group(name), "dict", "0.1.0")
        for key, value in values.items():
            if isinstance(value, dict):
                nest(group, key, value)
            else:
                tag(
                    group.create_dataset(key, data=value),
                    "string" if isinstance(value, str) else "numeric-scalar",
                    "0.2.0",
                )
        return group

    with _new_hdf5(path) as file:
        tag(file, "anndata", "0.1.0")
        numbers = (np.arange(start, min(start + 2**16, table.n_rows)) for start in range(0, table.n_rows, 2**16))
        # A slash would make a group in HDF5.
        keys = distinct_names(["_index", *table.extras, *(title.replace("/", "|") for title in table.kept)])[1:]
        columns = dict(zip(keys, [*table.extras.values(), *map(in_numpy, table.kept.values())], strict=True))
        frame("obs", table.n_rows, table.parts(table.ids) if table.ids else numbers, columns)
        if table.clusters:  # scanpy takes only a categorical column for groups.
            file.move("obs/cluster", "codes")
            categorical = tag(file.create_group("obs/cluster"), "categorical", "0.2.0", ordered=False)
            file.move("codes", "obs/cluster/codes")
            names = np.array(list(map(str, table.clusters)), h5py.string_dtype())
            tag(categorical.create_dataset("categories", data=names), "string-array", "0.2.0")
        frame("var", 0, [], {})
        values = nest(file, "obsm", {}).create_dataset(f"X_{table.name}", table.shape, np.float64)
        _fill(tag(values, "array", "0.2.0"), table.parts(table.values))
        pairwise = nest(file, "obsp", {})
        for name, edges in table.graphs.items():
            group = tag(pairwise.create_group(name), "csr_matrix", "0.1.0", shape=(edges.n_rows, edges.n_rows))
            for key, (length, dtype, parts) in edges.arrays().items():
                _fill(group.create_dataset(key, length, dtype), parts)
        graphs = {f"{name}_key": name for name in table.graphs}
        nest(file, "uns", {"neighbors": graphs | {"params": table.search}} if graphs else {})


WRITERS: dict[str, Callable[[Path, OutputTable], None]] = {
    ".npy": _write_npy,
    ".zarr": write_zarr,
    ".parquet": _write_parquet,
    ".csv": _write_csv,
    ".h5ad": _write_h5ad,
}
