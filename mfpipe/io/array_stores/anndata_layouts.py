"""AnnData's names and columns, in each layout that it has had.

Before 0.7, `obs`, `var` and `obsm` were arrays of records, `raw` was a prefix, and categories lay in `uns`.
In 0.7, a column of codes pointed to its categories. Since 0.8, it is a group that holds both.
"""

from typing import Any

import numpy as np

from mfpipe.arrays import Array
from mfpipe.io.array_stores.find_array import Field, attribute, dtype_of, find, is_array, names_in
from mfpipe.io.table import as_ids

_OLD_KEYS = {
    "raw/X": "raw.X",
    "obsp/distances": "uns/neighbors/distances",
    "obsp/connectivities": "uns/neighbors/connectivities",
}


def is_annotated(root: Any) -> bool:
    return not is_array(root) and find(root, "obs") is not None and find(root, "var") is not None


def places_of(key: str) -> list[str]:
    """Where the array that a user calls `key` may lie."""
    return [key, _OLD_KEYS.get(key, key), f"obsm/{key}", f"layers/{key}"]


def has_obs_rows(key: str) -> bool:
    return var_of(key) is not None or key.startswith(("obsm/", "obsp/", "uns/neighbors/"))


def var_of(key: str) -> str | None:
    """The frame that names an array's columns."""
    return "var" if key.startswith("layers/") else {"X": "var", "raw/X": "raw/var", "raw.X": "raw.var"}.get(key)


def index_of(root: Any, key: str) -> str | None:
    """The key of the column that names a frame's rows."""
    if (frame := find(root, key)) is None:
        return None
    name = next(iter(names_in(frame)), None) if is_array(frame) else attribute(frame, "_index")
    return f"{key}/{name}" if name else None


def length_of(column: Any) -> tuple[int, ...] | None:
    parts = [column, find(column, "codes"), find(column, "values")]
    return next((tuple(part.shape or ()) for part in parts if is_array(part)), None)


def column_type(column: Any) -> str | None:
    """Of a column that is kept, as `io.ids` names types. Codes that stand for names fail it, and stay text."""
    values = column if is_array(column) else find(column, "values")
    kind = dtype_of(values).kind if is_array(values) else "T"
    return {"i": "int64", "u": "int64", "f": "double", "b": "bool"}.get(kind)


def read_column(root: Any, key: str, span: slice) -> Array:
    """Part of a plain, categorical or nullable column, as ids. A missing value is ""."""
    column = find(root, key)
    if is_array(column):
        categories = _old_categories(root, key, column)
        return _plain(column, span) if categories is None else _by_name(column[span], categories)
    if "codes" in column:
        return _by_name(column["codes"][span], read_column(column, "categories", slice(None)))
    values = _plain(column["values"], span).astype("T")
    values[column["mask"][span].astype(bool)] = ""
    return values


def _old_categories(root: Any, key: str, column: Any) -> Array | None:
    frame, _, name = key.rpartition("/")
    if frame != "obs" or dtype_of(column).kind not in "iu":
        return None
    if (pointer := attribute(column, "categories")) is not None:
        return _plain(root["obs"][pointer], ...)
    listed = find(root, f"uns/{name}_categories")
    if not isinstance(column, Field) or not is_array(listed):
        return None
    categories = _plain(listed, ...).reshape(-1)
    # A column of `var` with the same name may be the one that these belong to.
    return categories if column[:].max(initial=0) < len(categories) else None


def _plain(array: Any, span: Any) -> Array:
    values = np.asarray(array[span])
    if values.dtype == object:  # h5py gives text of any length as bytes.
        values = np.array([each.decode() if isinstance(each, bytes) else each for each in values.flat], "T")
    return as_ids(values)


def _by_name(codes: Array, categories: Array) -> Array:
    return np.concatenate([categories.astype("T"), np.array([""], "T")])[codes]
