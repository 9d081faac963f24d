"""Settle --normalize auto and a missing --scale, from what the survey saw of the input."""

import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mfpipe.arrays import Rows, buffers
from mfpipe.errors import InputError
from mfpipe.io.columns import quoted
from mfpipe.io.table import Layout
from mfpipe.kernels.linalg.moments import Moments
from mfpipe.settings import BIT_METRICS
from mfpipe.stages.input.preprocessing import periodic_columns

GENES, COMPONENTS = 2000, 50  # The usual choices of scanpy and Seurat.
FEWEST_COLUMNS = 4  # Three are often the axes of a place, and a flat place is no fault.
DROWNING_SHARE = 0.99
SAMPLE_VALUES = 2**19  # Of each block, for the variances.
_NO_NAME = re.compile(r"\d+|.*\[\d+\]")  # The number of a column, or an element of a vector.


@dataclass(frozen=True)
class Glance:
    """What some valid rows say of the preparation that they need."""

    are_counts: bool  # Of genes.
    moments: Moments | None  # Of the columns, if those may be in mixed units.

    @classmethod
    def at(cls, rows: Rows, layout: Layout, options: dict[str, Any]) -> Self:
        n, values = rows.shape[0], buffers(rows)[0]
        are_counts = layout.holds_genes and values.min(initial=0) >= 0 and np.array_equal(np.rint(values), values)
        if not n or not _may_mix_units(layout, options):
            return cls(bool(are_counts), None)
        moments = Moments.of(rows[:: values.size // SAMPLE_VALUES + 1], diagonal=True)
        return cls(bool(are_counts), moments)

    def __add__(self, other: Glance) -> Glance:
        moments = self.moments + other.moments if self.moments and other.moments else self.moments or other.moments
        return Glance(self.are_counts and other.are_counts, moments)


def settled(layout: Layout, glance: Glance, options: dict[str, Any]) -> dict[str, Any]:
    """The options of `prepare` that depend on the input."""
    if glance.moments:
        _refuse_mixed_units(layout, glance.moments, options)
    chosen = {name: options[name] for name in ("normalize", "top_columns", "pca")}
    if options["normalize"] == "auto":
        is_raw = glance.are_counts and options["metric"] not in ("precomputed", *BIT_METRICS)
        chosen |= _for_raw_counts(layout, options) if is_raw else {"normalize": "none"}
    return chosen | {"scale": options["scale"] or "none", "imputes": options["invalid"] == "impute"}


def _for_raw_counts(layout: Layout, options: dict[str, Any]) -> dict[str, Any]:
    if options["categorical"] or options["periodic"]:
        raise InputError(
            f"{layout.name} holds raw counts, which cannot be normalised beside --categorical or --periodic columns. "
            "Leave those out, or pass --normalize none."
        )
    top_columns, wanted = options["top_columns"] or GENES, options.get("n_components")
    n_genes = min(top_columns, layout.n_columns) if isinstance(top_columns, int) else len(layout.highly_variable or ())
    components = max(COMPONENTS, wanted if isinstance(wanted, int) else 0)
    pca = options["pca"] or (components if components < n_genes else None)
    return {"normalize": "counts", "top_columns": top_columns, "pca": pca}


def _may_mix_units(layout: Layout, options: dict[str, Any]) -> bool:
    is_open = options.get("scale", "none") is None and options["normalize"] in ("auto", "none")
    if not is_open or layout.holds_genes or options["metric"] in ("precomputed", *BIT_METRICS):
        return False
    names = layout.columns or []
    return len(names) >= FEWEST_COLUMNS and not all(map(_NO_NAME.fullmatch, names))


def _refuse_mixed_units(layout: Layout, moments: Moments, options: dict[str, Any]) -> None:
    variances = moments.scatter / moments.count
    variances[periodic_columns(layout, options["periodic"])] = 1  # At most, for a sine and a cosine together.
    order = np.argsort(-variances, kind="stable")
    shares = np.cumsum(variances[order]) / max(variances.sum(), 1e-300)
    for count in (1, 2):
        if shares[count - 1] >= DROWNING_SHARE and variances[order[count]] > 0:
            names = quoted((layout.columns or [])[column] for column in order[:count])
            subject = f"column {names} holds" if count == 1 else f"columns {names} hold"
            raise InputError(
                f"{layout.name}: {subject} {shares[count - 1]:.2%} of the variance, so the map would show little else. "
                "If the columns are in different units, pass --scale standard, or --scale robust if there are "
                "outliers. To embed them as they are, pass --scale none."
            )
