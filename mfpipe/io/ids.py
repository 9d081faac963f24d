"""Ids of any Arrow type. The store holds int64 or text, and the name of the type that the text is turned back into."""

import re
import uuid
from typing import Any

import numpy as np
import pyarrow as pa

from mfpipe.arrays import Array

_NEEDLESS_ZEROS = re.compile(r"\.0+(?=Z?$)|(?<=\.\d{3})0+(?=Z?$)|(?<=\.\d{6})000(?=Z?$)")


def type_name(kind: Any) -> str | None:
    """The name under which `from_text` restores ids of this type, or None if they stay text."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if pa.types.is_integer(kind):
        return "uint64" if kind == pa.uint64() else "int64"
    if kind == pa.uuid():
        return "uuid"
    if pa.types.is_floating(kind):
        return "double"
    if pa.types.is_boolean(kind):
        return "bool"
    is_moment = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
    return str(kind) if is_moment or pa.types.is_duration(kind) or pa.types.is_decimal(kind) or is_bytes(kind) else None


def is_bytes(kind: Any) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind))


def to_text(values: Any) -> Array:
    """An Arrow array as text that loses nothing, with "" for null. Times with a zone are given in UTC."""
    kind = values.type
    if pa.types.is_timestamp(kind):
        in_utc = values.cast(pa.timestamp(kind.unit, "UTC")) if kind.tz else values
        cells = [cell and _NEEDLESS_ZEROS.sub("", cell) for cell in in_utc.cast(pa.string()).to_pylist()]
    elif pa.types.is_duration(kind):
        cells = [None if count is None else f"{count} {kind.unit}" for count in values.cast(pa.int64()).to_pylist()]
    else:
        cells = [cell.hex() if isinstance(cell, bytes) else cell for cell in values.to_pylist()]
    return np.array(["" if cell is None else str(cell) for cell in cells], "T")


def from_text(ids: Array, name: str) -> Any:
    """The Arrow array that `to_text` was given. ValueError if the ids are not all of the named type."""
    kind, cells = _named_type(name), [cell or None for cell in ids.astype("T").tolist()]
    if kind == pa.uuid():
        storage = pa.array([cell and uuid.UUID(cell).bytes for cell in cells], kind.storage_type)
        return pa.ExtensionArray.from_storage(kind, storage)
    if is_bytes(kind):
        return pa.array([cell and bytes.fromhex(cell) for cell in cells], kind)
    if pa.types.is_duration(kind):
        return pa.array([cell and int(cell.removesuffix(f" {kind.unit}")) for cell in cells], kind)
    text = pa.array(cells, pa.string())
    values = text.cast(kind)
    if pa.types.is_integer(kind) and not values.cast(pa.string()).equals(text):
        raise ValueError("As integers, ids such as 007 would lose their zeros.")
    return values


def _named_type(name: str) -> Any:
    if name == "uuid":
        return pa.uuid()
    if match := re.fullmatch(r"timestamp\[(\w+), tz=(.+)\]", name):
        return pa.timestamp(match[1], match[2])
    if match := re.fullmatch(r"(decimal\d+)\((\d+), (-?\d+)\)", name):
        return getattr(pa, match[1])(int(match[2]), int(match[3]))
    if match := re.fullmatch(r"fixed_size_binary\[(\d+)\]", name):
        return pa.binary(int(match[1]))
    return pa.type_for_alias(name)
