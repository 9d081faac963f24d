"""Which rows cannot be embedded, and why."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mfpipe.arrays import Array, Rows, buffers, dense, entry_rows


@dataclass(frozen=True)
class Validity:
    metric: str
    imputes: bool = False  # Missing cells will be filled in, unless a row has no others.
    needs_counts: bool = False
    moves_origin: bool = False  # Of dense rows, so that a row of zeros will have a direction.

    @classmethod
    def under(cls, options: dict[str, Any]) -> Self:
        needs_counts = options.get("normalize") in ("counts", "tfidf")
        moves_origin = bool(options.get("periodic")) or options.get("scale") in ("standard", "robust")
        return cls(options["metric"], options["invalid"] == "impute", needs_counts, moves_origin)

    def invalid_rows(self, rows: Rows) -> Array:
        invalid, values = np.zeros(rows.shape[0], bool), buffers(rows)[0]
        finite = np.isfinite(values)
        if not finite.all():
            invalid |= _count_by_row(rows, ~finite) >= (rows.shape[1] if self.imputes else 1)
        if self.needs_counts and (negative := (values < 0) & finite).any():
            invalid |= _count_by_row(rows, negative) > 0
        if self.metric in ("cosine", "correlation") and not (self.moves_origin and isinstance(rows, np.ndarray)):
            low, high = dense(rows.min(axis=1)), dense(rows.max(axis=1))
            invalid |= (low == high) & ((high == 0) | (self.metric == "correlation"))
        return invalid

    def describe(self, row: Array) -> tuple[int | None, str]:
        """The column at fault in an invalid row, if it is one column, and what is wrong."""
        finite = np.isfinite(row)
        if self.needs_counts and (negative := (row < 0) & finite).any():
            return int(negative.argmax()), "is negative, but --normalize needs counts"
        if finite.all():
            return None, f"is {'constant' if row.any() else 'all zeros'}, so it has no {self.metric} distance"
        column = int(finite.argmin())
        return column, "is NaN or empty" if np.isnan(row[column]) else "is infinite"


def _count_by_row(rows: Rows, marked: Array) -> Array:
    """`marked` has a flag for each stored value."""
    if isinstance(rows, np.ndarray):
        return np.asarray(marked.sum(axis=1))
    return np.bincount(entry_rows(rows)[marked], minlength=rows.shape[0])
