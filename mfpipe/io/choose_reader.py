"""Which reader a file or an object gets, and which options that reader has no use for."""

import sys
from typing import Any

import numpy as np
import scipy.sparse as sp

from mfpipe.errors import InputError
from mfpipe.io.columns import distinct_names
from mfpipe.io.files import File
from mfpipe.io.formats import format_of, head_of
from mfpipe.io.readers.hdf5_zarr import GroupTable, open_group
from mfpipe.io.readers.npy import NpyTable
from mfpipe.io.readers.npz import NpzStream
from mfpipe.io.readers.word_vectors import WordVectorStream, looks_like_words
from mfpipe.io.table import ArrayTable, Stream, Table
from mfpipe.io.transposed import AS_STORED, NotTransposableError, transposed
from mfpipe.io.views import narrowed
from mfpipe.settings import InputOptions, flag

IN_MEMORY = "the input"
TEXT_OPTIONS = ["delimiter", "header"]
# The options that only some formats have.
OPTIONS_OF = {"text": TEXT_OPTIONS, "xlsx": ["key", "header"]}
OPTIONS_OF |= {kind: ["key"] for kind in ("hdf5", "zarr", "npz", "safetensors", "anndata")}


def is_given(reading: InputOptions, option: str) -> bool:
    return bool(getattr(reading, option) != InputOptions.model_fields[option].default)


def kind_of_object(source: Any) -> str:
    return "anndata" if hasattr(source, "obsm") else "array"


def open_file(file: File, reading: InputOptions) -> Table | Stream:
    kind = format_of(file)
    _refuse_options_of_others(file.name, reading, kind)
    if kind == "text" and not any(is_given(reading, option) for option in (*TEXT_OPTIONS, "transpose")):
        kind = "words" if looks_like_words(head_of(file)[0]) else kind
    match kind:
        case "hdf5" | "zarr":
            return _open_tree(file, kind, reading)
        case "mtx":
            return _open_matrix_market(file, reading)
        case "words":
            return _named_by_format(WordVectorStream(file, reading.workers != 1), reading)
        case "npy" | "npz" | "vecs" | "bin" | "safetensors":
            _refuse(file.name, reading, "id_column")
            array = _open_array(file, kind, reading.key)
            return transposed(array, reading) if reading.transpose else narrowed(array, reading)
    if not reading.transpose:
        return _open_table(file, kind, reading)
    as_stored = reading.model_copy(update=AS_STORED)
    stored = _open_table(file, kind, as_stored)
    if not stored.n_rows:
        return stored
    # The rows' names become the columns', so they are read first, beside as few numbers as can be.
    first = (stored.columns or [str(number) for number in stored.numbers or ()])[0]
    few = as_stored.model_copy(update={"columns": [first], "id_column": stored.id_column or stored.first_text})
    return transposed(stored, reading, names=_open_table(file, kind, few))


def open_object(source: Any, reading: InputOptions) -> Table | Stream:
    _refuse_options_of_others(IN_MEMORY, reading, kind := kind_of_object(source))
    if kind == "anndata":
        from mfpipe.io.readers.anndata_object import AnnDataTable

        _refuse_transpose("an AnnData object", reading)
        return narrowed(AnnDataTable(IN_MEMORY, source, reading), reading)
    if hasattr(source, "dask") and (not hasattr(source, "chunks") or np.isnan(source.shape).any()):
        raise InputError(
            "The size of this Dask collection is unknown. Call .compute_chunk_sizes() on an array, "
            "or .to_dask_array(lengths=True) on a DataFrame."
        )
    names = None
    if "pandas" in sys.modules and hasattr(source, "columns") and hasattr(source, "sparse"):
        if any(dtype.fill_value != 0 for dtype in source.dtypes):
            raise InputError("A sparse DataFrame must have a fill_value of 0. Convert it with .sparse.to_dense().")
        source, names = source.sparse.to_coo(), distinct_names(source.columns)
    elif not hasattr(source, "dtype") and (hasattr(source, "iloc") or hasattr(source, "__arrow_c_stream__")):
        from mfpipe.io.readers.dataframe import FrameTable

        if reading.transpose:
            return transposed(FrameTable(IN_MEMORY, source, reading.model_copy(update=AS_STORED)), reading)
        return FrameTable(IN_MEMORY, source, reading)
    _refuse(IN_MEMORY, reading, "id_column")
    if reading.transpose and not names and getattr(source, "ndim", None) == 2 and hasattr(source, "T"):
        return narrowed(ArrayTable(IN_MEMORY, _sliceable(source.T)), reading)
    table = ArrayTable(IN_MEMORY, _sliceable(source))
    table.columns = names
    return transposed(table, reading) if reading.transpose else narrowed(table, reading)


def _open_table(file: File, kind: str, reading: InputOptions) -> Stream:
    """These readers import Arrow, which arrays do without."""
    match kind:
        case "parquet":
            from mfpipe.io.readers.parquet import ParquetStream

            return ParquetStream(file, reading)
        case "arrow":
            from mfpipe.io.readers.arrow_ipc import IpcStream

            return IpcStream(file, reading)
        case "jsonl":
            from mfpipe.io.readers.json_lines import JsonLinesStream

            return JsonLinesStream(file, reading)
        case "xlsx":
            from mfpipe.io.readers.xlsx import XlsxStream

            return XlsxStream(file, reading)
    from mfpipe.io.readers.text import TextStream

    return TextStream(file, reading)


def _open_array(file: File, kind: str, key: str | None) -> Table | Stream:
    from mfpipe.io.readers.binary_vectors import BinTable, VecsTable
    from mfpipe.io.readers.safetensors import SafetensorsTable

    match kind:
        case "npy":
            return NpyTable(file)
        case "npz":
            return NpzStream(file, key)
        case "vecs":
            return VecsTable(file)
        case "bin":
            return BinTable(file)
    return SafetensorsTable(file, key)


def _open_matrix_market(file: File, reading: InputOptions) -> Table | Stream:
    from mfpipe.io.readers.matrix_market import MatrixMarketStream
    from mfpipe.io.readers.tenx_folder import TenxFolderStream, lists_beside

    if lists := lists_beside(file):
        return _named_by_format(TenxFolderStream(file, *lists, reading.workers != 1), reading)
    _refuse(file.name, reading, "id_column")
    return narrowed(MatrixMarketStream(file, reading.transpose, reading.workers != 1), reading)


def _open_tree(file: File, kind: str, reading: InputOptions) -> Table | Stream:
    if kind == "hdf5" and (cells := _open_cells(file, reading)):
        return cells
    if not reading.transpose:
        return narrowed(open_group(file, kind, reading), reading)
    beside = GroupTable(file, kind, reading)
    if beside.is_annotated:
        _refuse_transpose(file.name, reading)
    return transposed(open_group(file, kind, reading.model_copy(update=AS_STORED)), reading, beside=beside)


def _open_cells(file: File, reading: InputOptions) -> Table | Stream | None:
    """A loom or 10x file, unless --key names an ordinary array in it."""
    from mfpipe.io.array_stores.hdf5_faults import opened_hdf5
    from mfpipe.io.readers.loom import LoomStream, is_loom
    from mfpipe.io.readers.tenx_hdf5 import TenxHdf5Stream, tenx_groups

    with opened_hdf5(file) as root:
        loom, groups = is_loom(root), tenx_groups(root)
    key = (reading.key or "").strip("/")
    if loom and not key.startswith("col_attrs/"):
        _refuse_transpose(file.name, reading)
        return narrowed(LoomStream(file, reading), reading)
    if groups and (key in groups or "/" not in key):
        return _named_by_format(TenxHdf5Stream(file, key or None), reading)
    return None


def _named_by_format(stream: Stream, reading: InputOptions) -> Table | Stream:
    """A format that says what a row is, and has one name for each."""
    _refuse_transpose(stream.name, reading)
    if reading.id_column not in (None, stream.id_column):
        raise InputError(f'{stream.name} has no column "{reading.id_column}". Its rows have only a {stream.id_column}.')
    return narrowed(stream, reading)


def _sliceable(source: Any) -> Any:
    if sp.issparse(source):
        return source.tocsr() if source.ndim == 2 else source
    if isinstance(getattr(source, "dtype", None), np.dtype):
        return source
    try:
        return np.asarray(source)
    except ValueError:
        lengths = [np.size(row) for row in source]
        row = next((row for row, length in enumerate(lengths) if length != lengths[0]), 0)
        raise InputError(
            f"{IN_MEMORY}: row {row:,} has {lengths[row]:,} values, where row 0 has {lengths[0]:,}. Make them equal."
        ) from None


def _refuse_transpose(name: str, reading: InputOptions) -> None:
    if reading.transpose:
        raise NotTransposableError(
            f"--transpose has no meaning for {name}, whose format says what a sample is. Leave it out."
        )


def _refuse_options_of_others(name: str, reading: InputOptions, kind: str) -> None:
    _refuse(name, reading, *(option for option in ("key", *TEXT_OPTIONS) if option not in OPTIONS_OF.get(kind, ())))


def _refuse(name: str, reading: InputOptions, *options: str) -> None:
    for option in options:
        if is_given(reading, option):
            raise InputError(f"{flag(option)} has no effect on {name}, whose format has no such thing. Leave it out.")
