"""AnnData objects in Python, in memory or backed by a file."""

from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from mfpipe.arrays import Array
from mfpipe.errors import InputError
from mfpipe.io.array_stores.anndata_layouts import places_of, var_of
from mfpipe.io.array_stores.find_array import only_array
from mfpipe.io.arrow_arrays import as_arrow_ids, series_as_arrow
from mfpipe.io.columns import distinct_names, quoted
from mfpipe.io.ids import type_name
from mfpipe.io.table import ArrayTable
from mfpipe.settings import InputOptions


class AnnDataTable(ArrayTable):
    """Keys, names and columns are those of the same object in an .h5ad file."""

    def __init__(self, name: str, adata: Any, reading: InputOptions) -> None:
        key, array = _find_array(name, adata, reading.key)
        is_on_disk = hasattr(array, "to_memory") and hasattr(array, "format")  # A backed sparse matrix.
        if is_on_disk and array.format != "csr":
            raise InputError(f"{name} is backed by a CSC matrix, which cannot be read by rows. Pass its file's path.")
        array = array.to_numpy() if hasattr(array, "iloc") else array
        super().__init__(f"{name}[{key}]", array.tocsr() if sp.issparse(array) else array)
        if is_on_disk:
            self.values_per_row = array.group["data"].shape[0] / max(self.n_rows, 1)
        if frame := var_of(key):
            var = adata.var if frame == "var" else adata.raw.var
            self.columns, self.holds_genes = distinct_names(var.index), True
            if "highly_variable" in var:
                self.highly_variable = np.flatnonzero(var["highly_variable"].isin([True, "True"])).tolist()
        self.id_column = reading.id_column or "obs_names"
        beside = [title for title in reading.text_columns if title not in (self.columns or ())]
        self._obs = {title: _obs_column(name, adata.obs, title) for title in (self.id_column, *beside)}
        self.id_type = type_name(self._obs[self.id_column].type)
        self._text_ids = bool(self._obs[self.id_column].null_count)
        self.text_columns = {title: type_name(self._obs[title].type) for title in beside}

    def ids(self, start: int, stop: int) -> Array:
        ids = as_arrow_ids(self._obs[str(self.id_column)][start:stop])
        return ids.astype("T") if self._text_ids else ids

    def texts(self, start: int, stop: int) -> dict[str, Array]:
        return {title: as_arrow_ids(self._obs[title][start:stop]).astype("T") for title in self.text_columns}


def _find_array(name: str, adata: Any, key: str | None) -> tuple[str, Any]:
    # Of a view, each array is copied when it is asked for, so only the chosen one is.
    holders = {
        f"{group}/{each}": (getattr(adata, group), each)
        for group in ("layers", "obsm", "obsp")
        for each in getattr(adata, group)
        if each is not None
    }
    for place in places_of((key or "X").strip("/")):
        if place in holders:
            group, each = holders[place]
            return place, group[each]
        owner = {"X": adata, "raw/X": adata.raw}.get(place)
        if owner is not None and (array := owner.X) is not None:
            return place, array
    shapes = {place: group[each].shape for place, (group, each) in holders.items()}
    shapes |= {} if key is None else {"X": adata.shape}
    shapes |= {} if adata.raw is None else {"raw/X": adata.raw.shape}
    return only_array(name, shapes, key or "X"), None


def _obs_column(name: str, obs: Any, title: str) -> pa.Array:
    if title == "obs_names":
        return series_as_arrow(obs.index.to_series())
    if (column := title.removeprefix("obs/")) not in obs:
        raise InputError(f'{name} has no column "{title}". Its obs has {quoted(obs.columns)}.')
    return series_as_arrow(obs[column])
