"""Finding the array in an HDF5 or Zarr file. Both libraries give trees of groups and arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mfpipe.arrays import Array
from mfpipe.errors import InputError


class Field:
    """One field of an array of records, as an array of its own. With no name, the records are themselves arrays."""

    def __init__(self, records: Any, name: str | None) -> None:
        self.records, self._name = records, name
        dtype = records.dtype if name is None else records.dtype[name]
        self.dtype, self.shape = dtype.base, (*records.shape, *dtype.shape)
        self.chunks = records.chunks and (*records.chunks, *dtype.shape)
        self.attrs: dict[str, Any] = {}

    def __getitem__(self, at: Any) -> Array:
        rows, *columns = at if isinstance(at, tuple) else (at,)
        values = self.records[rows]
        return (values if self._name is None else values[self._name])[:, *columns]


def is_array(node: Any) -> bool:
    return hasattr(node, "shape")


def dtype_of(array: Any) -> np.dtype[Any]:
    """Opaque for an HDF5 type that NumPy lacks."""
    try:
        return np.dtype(array.dtype)
    except TypeError, ValueError:
        return np.dtype("V1")


def attribute(node: Any, *names: str) -> Any:
    """The first of these attributes that is there, in a type that NumPy has. Bytes come as text."""
    for name in names:
        try:
            value = node.attrs[name]
        except KeyError, OSError, TypeError:
            continue
        if isinstance(value, np.ndarray) and value.size == 1:
            value = value.item()
        return value.decode(errors="replace") if isinstance(value, bytes) else value
    return None


def names_in(node: Any) -> list[str]:
    """The members of a group, or the fields of an array of records."""
    if is_array(node):
        return list(dtype_of(node).names or ())
    names = node.keys() if hasattr(node, "keys") else ()
    return [name.decode(errors="surrogateescape") if isinstance(name, bytes) else name for name in names]


def find(node: Any, key: str) -> Any:
    """The group, array or field at a path. None if there is none, or if a link on the way leads nowhere."""
    if not key or node is None:
        return node
    if is_array(node):
        return Field(node, key) if key in names_in(node) else None
    name, _, rest = key.partition("/")
    member = _member(node, name)
    if is_array(member) and dtype_of(member).shape:
        member = Field(member, None)
    return find(member, rest)


def sparse_format(node: Any) -> str | None:
    named = str(attribute(node, "encoding-type", "h5sparse_format"))
    return named[:3] if named.startswith(("csr", "csc")) else None


def shape_of(node: Any) -> tuple[int, ...] | None:
    """That of a dense or sparse array, or None for anything else."""
    if is_array(node):
        return tuple(node.shape or ())
    if node is not None and sparse_format(node) and (shape := attribute(node, "shape", "h5sparse_shape")) is not None:
        return tuple(int(size) for size in np.ravel(shape))
    return None


def matrices(root: Any) -> dict[str, tuple[int, ...]]:
    """The key and shape of all that could be embedded. What several links lead to is listed once."""
    return dict(_matrices(root, "", {_identity(root)}))


def only_array(name: str, shapes: dict[str, tuple[int, ...]], key: str | None) -> str:
    """The key of the one array that can be embedded, if the user named none."""
    if key is None and len(shapes) == 1:
        return next(iter(shapes))
    if not shapes:
        raise InputError(f"{name} holds no numeric array of rows by columns. Check that it is the right file.")
    listed = ", ".join(f"{each} {shapes[each]}" for each in sorted(shapes)[:30]) + (", ..." if len(shapes) > 30 else "")
    problem = "several arrays" if key is None else f'no array "{key}"'
    raise InputError(f"{name} holds {problem}. Pass --key with one of: {listed}.")


def _member(group: Any, name: str) -> Any:
    if not hasattr(group, "keys"):  # A named HDF5 type.
        return None
    if not hasattr(group, "id"):
        return group.get(name)
    from mfpipe.io.array_stores.hdf5_faults import member

    return member(group, name)


def _matrices(parent: Any, prefix: str, seen: set[Any]) -> Iterator[tuple[str, tuple[int, ...]]]:
    for name in names_in(parent):
        node = find(parent, name)
        if node is None or _identity(node) in seen:
            continue
        seen.add(_identity(node))
        shape = shape_of(node)
        if shape is None or (is_array(node) and shape and names_in(node)):
            yield from _matrices(node, f"{prefix}{name}/", seen)
        elif len(shape) > 1 and (not is_array(node) or dtype_of(node).kind in "biuf"):
            yield prefix + name, shape


def _identity(node: Any) -> Any:
    """Only HDF5 has links. Its objects are equal when they lie at the same place in the same file."""
    return node.id if hasattr(node, "id") else object()
