"""Loom files: a dense HDF5 matrix of genes by cells. Most of it is zeros, so its cells come out sparse."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mfpipe.arrays import Array, Sparse, from_counts, tiles
from mfpipe.errors import InputError
from mfpipe.io.array_stores.anndata_layouts import column_type, length_of, read_column
from mfpipe.io.array_stores.find_array import dtype_of, find, is_array, names_in, only_array
from mfpipe.io.array_stores.hdf5_faults import opened_hdf5, require_readable
from mfpipe.io.array_stores.reorder import PIECE_VALUES, TALL_VALUES, dense_bands
from mfpipe.io.columns import quoted
from mfpipe.io.files import File
from mfpipe.io.genes import unique_names
from mfpipe.io.table import Batch, Stream, flat_shape
from mfpipe.settings import InputOptions

_CELL_NAMES = ("CellID", "obs_names", "cell_id", "cell_names", "Cell")
_GENE_NAMES = ("Gene", "var_names", "gene_name", "gene_names", "Accession")


def is_loom(root: Any) -> bool:
    return {"matrix", "row_attrs", "col_attrs"} <= set(names_in(root))


class LoomStream(Stream):
    holds_genes = True

    def __init__(self, file: File, reading: InputOptions) -> None:
        self._file = file
        with opened_hdf5(file) as root:
            self._key = _find_key(file.name, root, reading.key)
            self.name, matrix = f"{file.name}[{self._key}]", root[self._key]
            self.n_rows, self.n_columns = flat_shape(self.name, matrix.shape[::-1], dtype_of(matrix))
            require_readable(self.name, matrix)
            first_cell = matrix[:, :1]
            self.values_per_row = max(float(np.count_nonzero(first_cell)), 1.0)
            of_cells, of_genes = (
                _attributes(root, "col_attrs", self.n_rows),
                _attributes(root, "row_attrs", len(first_cell)),
            )
            if genes := next((name for name in _GENE_NAMES if name in of_genes), None):
                self.columns = unique_names(read_column(root, f"row_attrs/{genes}", slice(None)).astype("T").tolist())
            if "highly_variable" in of_genes:
                marked = read_column(root, "row_attrs/highly_variable", slice(None)).astype("T")
                self.highly_variable = np.flatnonzero((marked == "True") | (marked == "1")).tolist()
            self.id_column = reading.id_column or next((name for name in _CELL_NAMES if name in of_cells), None)
            beside = [title for title in reading.text_columns if title in of_cells or title not in (self.columns or ())]
            if missing := [title for title in (*beside, self.id_column) if title and title not in of_cells]:
                raise InputError(f"{file.name} has no column {quoted(missing)}. Its cells have {quoted(of_cells)}.")
            self.text_columns = {title: column_type(root[f"col_attrs/{title}"]) for title in beside}

    def batches(self) -> Iterator[Batch]:
        with opened_hdf5(self._file) as root:
            start = 0
            for cells in self._bands(root[self._key]):
                span = slice(start, start := start + len(cells))
                ids = read_column(root, f"col_attrs/{self.id_column}", span) if self.id_column else None
                texts = {
                    title: read_column(root, f"col_attrs/{title}", span).astype("T") for title in self.text_columns
                }
                yield Batch(_sparse(cells), ids, texts=texts)

    def _bands(self, matrix: Any) -> Iterator[Array]:
        """Dense cells by genes, in an order that unpacks each chunk once."""
        height, width = matrix.chunks or (1, 1)
        if width * self.n_columns <= TALL_VALUES:
            step = width * max(1, PIECE_VALUES // (width * self.n_columns))
            return (matrix[:, band].T for band in tiles(self.n_rows, step))
        step = height * max(1, PIECE_VALUES // (height * self.n_rows))
        strips = (matrix[genes].T for genes in tiles(self.n_columns, step))
        return dense_bands(strips, self.n_rows, max(1, PIECE_VALUES // self.n_columns))


def _find_key(name: str, root: Any, key: str | None) -> str:
    keys = ["matrix", *(f"layers/{layer}" for layer in names_in(find(root, "layers")))]
    shapes = {each: node.shape[::-1] for each in keys if is_array(node := find(root, each))}
    wanted = key.strip("/") if key else "matrix"
    return next((each for each in (wanted, f"layers/{wanted}") if each in shapes), None) or only_array(
        name, shapes, wanted
    )


def _attributes(root: Any, group: str, length: int) -> list[str]:
    """Those with one value for each cell, or gene."""
    return [name for name in names_in(root[group]) if length_of(find(root[group], name)) == (length,)]


def _sparse(cells: Array) -> Sparse:
    rows, columns = np.divmod(np.flatnonzero(cells != 0), cells.shape[1])
    values = cells[rows, columns].astype(np.promote_types(cells.dtype, np.float32))
    return from_counts(values, columns, np.bincount(rows, minlength=len(cells)), cells.shape[1])
