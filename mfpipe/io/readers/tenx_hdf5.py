"""10x Genomics' HDF5 files. Their CSC matrix of features by cells is a CSR matrix of cells by features."""

from collections.abc import Iterator
from typing import Any

from mfpipe.arrays import tiles
from mfpipe.errors import InputError
from mfpipe.io.array_stores.anndata_layouts import length_of, read_column
from mfpipe.io.array_stores.find_array import find, is_array, names_in
from mfpipe.io.array_stores.hdf5_faults import opened_hdf5, require_readable
from mfpipe.io.array_stores.missing_cells import require_entries
from mfpipe.io.array_stores.reorder import check_offsets, corrupt, csr_rows
from mfpipe.io.columns import quoted
from mfpipe.io.files import File
from mfpipe.io.genes import keep_genes
from mfpipe.io.table import Batch, Stream

_PARTS = ("data", "indices", "indptr", "barcodes", "shape")


def tenx_groups(root: Any) -> list[str]:
    """From Cell Ranger 3 on there is one, "matrix". Before, there was one for each genome."""
    groups = {name: find(root, name) for name in names_in(root)}
    return [name for name, group in groups.items() if not is_array(group) and set(_PARTS) <= set(names_in(group))]


class TenxHdf5Stream(Stream):
    id_column = "barcode"

    def __init__(self, file: File, key: str | None) -> None:
        self._file = file
        with opened_hdf5(file) as root:
            groups = tenx_groups(root)
            if key not in groups and (key or len(groups) > 1):
                problem = f'no matrix "{key}"' if key else "several genomes"
                raise InputError(f"{file.name} holds {problem}. Pass --key with one of: {quoted(groups)}.")
            self._key = key or groups[0]
            self.name, group = f"{file.name}[{self._key}]", root[self._key]
            for part in _PARTS:
                require_readable(self.name, group[part])
            self._n_features, self.n_rows = map(int, group["shape"][:])
            sizes = {part: group[part].shape[0] for part in ("data", "indices")}
            check_offsets(self.name, group["indptr"], self.n_rows, **sizes)
            require_entries(self.name, file, group)
            self.values_per_row = sizes["data"] / max(self.n_rows, 1)
            self._require(group, "barcodes", self.n_rows)
            if "features" in group:
                names, types = (self._features(group, f"features/{part}") for part in ("name", "feature_type"))
            else:
                names, types = self._features(group, "gene_names"), []
            self._genes = keep_genes(self, names, types)

    def batches(self) -> Iterator[Batch]:
        with opened_hdf5(self._file) as root:
            group = root[self._key]
            # These stay open, so that a chunk which two batches share is unpacked once.
            data, indices, indptr = group["data"], group["indices"], group["indptr"]
            for band in tiles(self.n_rows, 2 * self.batch_rows):
                try:
                    rows = csr_rows(data, indices, indptr[band.start : band.stop + 1], self._n_features)
                except ValueError as error:
                    raise corrupt(self.name, f"in cells {band.start:,} to {band.stop - 1:,}, {error}") from None
                yield Batch(rows if self._genes is None else rows[:, self._genes], read_column(group, "barcodes", band))

    def _features(self, group: Any, key: str) -> list[str]:
        self._require(group, key, self._n_features)
        return list(read_column(group, key, slice(None)).astype("T").tolist())

    def _require(self, group: Any, key: str, length: int) -> None:
        if length_of(find(group, key)) != (length,):
            raise corrupt(self.name, f"{key} does not have the {length:,} names that its shape needs")
