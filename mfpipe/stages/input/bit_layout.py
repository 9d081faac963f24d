"""Decide how an input holds its bits, for --metric jaccard or hamming, and whether to store them sparse."""

from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from mfpipe.arrays import Rows, buffers
from mfpipe.errors import InputError

# Rows with at most this share of their bits set are stored sparse, in a fifth of the bytes or less.
SPARSE_SHARE = 0.1


class BitLayout(TypedDict):
    packed: bool  # Each value of the input is a byte of eight bits.
    sparse: bool  # Of the stored rows, as are the next two.
    n_columns: int
    row_width: float  # In 4-byte words.


class BitCounts(TypedDict):
    """What some rows hold. Values that are not finite are passed over, since their rows are invalid anyway."""

    n_rows: int
    is_bytes: bool
    n_nonzero: int
    n_packed: int  # The bits that are set, if the values are bytes.
    not_bit: float | None  # A value other than 0 and 1.
    not_byte: float | None  # A value other than the integers from 0 to 255.


def is_bytes(rows: Rows) -> bool:
    """Whether rows have the type that `np.packbits` gives."""
    return isinstance(rows, np.ndarray) and rows.dtype == np.uint8


def count_bits(rows: Rows) -> BitCounts:
    """Of rows in the dtype that the input has."""
    values, counts = np.unique(buffers(rows)[0], return_counts=True)
    counted = np.isfinite(values) & (values != 0)
    values, counts = values[counted].astype(np.float64), counts[counted]
    fits_byte = (values > 0) & (values < 256) & (values == np.floor(values))
    return {
        "n_rows": rows.shape[0],
        "is_bytes": is_bytes(rows),
        "n_nonzero": int(counts.sum()),
        "n_packed": int(np.bitwise_count(values[fits_byte].astype(np.uint8)) @ counts[fits_byte]),
        "not_bit": next(map(float, values[values != 1]), None),
        "not_byte": next(map(float, values[~fits_byte]), None),
    }


def bit_layout(counts: Sequence[BitCounts], n_columns: int, options: dict[str, Any]) -> BitLayout:
    """For an input whose parts have these `counts`. New rows follow the option `fitted_bits`, the fit's layout."""
    fitted = options.get("fitted_bits")
    looks_packed = all(each["is_bytes"] for each in counts) and any(each["not_bit"] for each in counts)
    packed = fitted["packed"] if fitted else looks_packed
    n_bits = 8 * n_columns if packed else n_columns
    n_set = sum(each["n_packed"] if packed else each["n_nonzero"] for each in counts)
    per_row = n_set / sum(each["n_rows"] for each in counts)
    sparse = fitted["sparse"] if fitted else per_row <= SPARSE_SHARE * n_bits
    return {
        "packed": packed,
        "sparse": sparse,
        "n_columns": n_bits,
        "row_width": max(2 * per_row, 1) if sparse else n_bits,
    }


def require_bits(name: str, counts: Sequence[BitCounts], layout: BitLayout, metric: str) -> None:
    for each in counts:
        if layout["packed"] and each["not_byte"]:
            raise InputError(
                f"{name} holds the value {each['not_byte']:g}, but the result was fitted on packed bits, which are "
                "bytes from 0 to 255. Pass np.packbits(bits, axis=1)."
            )
        if metric == "hamming" and not layout["packed"] and each["not_bit"]:
            raise InputError(
                f"{name} holds the value {each['not_bit']:g}, but --metric hamming needs 0 and 1, or a fit on packed "
                "bits in a uint8 array. Convert signs with x > 0, and categories to one column for each."
            )


def bit_notes(layout: BitLayout | None) -> list[str]:
    if not layout or not layout["packed"]:
        return []
    return [
        f"The input is read as packed bits, {layout['n_columns']:,} to a row, as np.packbits gives them. "
        "If its values are counts, fit on x > 0."
    ]
