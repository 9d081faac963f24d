"""The fitted row transform, applied on the way into the cells and again to new rows."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt
import scipy.sparse as sp

from mfpipe.arrays import Array, Rows, dense, entry_rows, with_values
from mfpipe.errors import InputError
from mfpipe.execution import MIB, Cost, Facts, Job, Size, stage
from mfpipe.io.table import Table
from mfpipe.kernels.neighbors.bits import as_bits, distances_of, length_of, nearest_bits, stored_rows
from mfpipe.kernels.neighbors.distances import squared_norms
from mfpipe.settings import BIT_METRICS
from mfpipe.stages.input.fit_preprocessing import QUANTILE_VALUES, fit_preprocessing
from mfpipe.stages.input.ingest import Input
from mfpipe.stages.input.pca import fit_principal_axes, principal_cost, projection
from mfpipe.stages.input.preprocessing import Preprocessing
from mfpipe.store import Checkpoint


def _prepare_cost(size: Size) -> Cost:
    options, block_bytes = size.options, size.input_block * size.input_bytes
    learning = 0.0
    if is_preprocessed(options):
        sample = 16 * min(QUANTILE_VALUES, size.n_rows * size.input_bytes / 4) if options["scale"] == "robust" else 0
        learning = max(6 * block_bytes + 64 * size.input_columns, sample) + 16 * MIB
    cost = principal_cost(block_bytes, size.n_columns, options["pca"]) if options.get("pca") else Cost()
    return dataclasses.replace(cost, task=max(cost.task, learning))


def is_preprocessed(options: dict[str, Any]) -> bool:
    plain = {"periodic": None, "top_columns": None, "normalize": "none", "scale": "none"}
    changed = any(options.get(name) not in (value, None, "auto") for name, value in plain.items())
    return changed or options.get("invalid") == "impute"


@stage(version=1, cost=_prepare_cost)
def prepare(
    job: Job,
    table: Table,
    ingest: Checkpoint,
    *,
    metric: str,
    pca: int | None,
    periodic: list[str] | None = None,
    period: float | None = None,
    imputes: bool = False,
    normalize: str = "none",
    top_columns: int | str | None = None,
    scale: str = "none",
) -> Facts:
    """Reads the input, if there is anything to learn from it. Writes its `preprocessing`, its `principal` axes, and the
    facts that `Preparation` applies.

    Otherwise rows keep their own origin and precision, so that no difference between them is rounded away. Only extreme
    units are rescaled, and by a power of two, which is exact.
    """
    if metric in BIT_METRICS:
        return {"metric": metric, "pca": None, "scale": 1.0, "unit": 1.0, "dtype": "float32"} | ingest["bits"]
    source, steps, width = Input(table, ingest), None, ingest["n_columns"]
    has_units = not periodic and normalize == scale == "none"
    facts: Facts = {"metric": metric, "pca": pca, "dtype": ingest["dtype"], "summary": {}}
    if imputes or top_columns or not has_units:
        steps = fit_preprocessing(job, source, periodic, period, imputes, normalize, top_columns, scale)
        job.checkpoint.step("preprocessing").write(0, vars(steps))
        job.keep("preprocessing", 1)
        width = steps.width(width)
        facts |= {"preprocessed": True} | _account(table, steps, normalize, scale, pca)

    exponent = math.frexp(ingest["typical"])[1]
    is_moderate = -8 <= exponent <= 16
    factor = 1.0 if is_moderate or not has_units else math.ldexp(1.0, -max(exponent, -1000))
    sparse = ingest["sparse"] and metric != "correlation" and not pca
    facts |= {
        "scale": factor,
        "unit": 1.0 if metric in ("cosine", "correlation") else 1 / factor,
        "sparse": sparse,
        "n_columns": pca or width,
        "row_width": min(ingest["row_width"], 2 * width) if sparse else pca or width,
    }
    if pca:
        if pca > width:
            raise InputError(f"--pca {pca} is more than the {width:,} columns of {table.name}. Lower it.")
        read = partial(_block_for_pca, source, steps, factor)
        principal = fit_principal_axes(job, read, ingest["n_blocks"], width, pca)
        kept = principal.read(0, "variances").sum() / max(principal.read(0, "total"), 1e-300)
        facts["summary"]["pca_variance_kept"] = float(kept)
    return facts


def _column_names(table: Table, steps: Preprocessing | None) -> list[str | int]:
    """Or their numbers. The sines of angles come last."""
    names = table.columns or table.numbers or range(table.n_columns)
    sines = [] if steps is None or steps.periodic is None else [f"sin({names[column]})" for column in steps.periodic]
    return [*names, *range(len(names), table.n_columns), *sines]


def _account(table: Table, steps: Preprocessing, normalize: str, scale: str, pca: int | None) -> Facts:
    """What the user is told."""
    summary: Facts = {"normalize": normalize, "scale": scale, "pca": pca}
    if steps.picks is not None:
        every = _column_names(table, steps)
        summary["top_columns"] = [every[column] for column in steps.picks]
    if steps.total is None:
        return {"summary": summary}
    done = [f"each row was scaled to a total of {steps.total:,.6g}, and log1p was taken"]
    done += [] if steps.picks is None else [f"{len(steps.picks):,} variable columns were kept"]
    done += [f"they were reduced to {pca} principal components"] if pca else []
    note = f"The counts were normalised: {'; '.join(done)}. To embed them as they are, pass --normalize none."
    return {"summary": summary, "notes": [note]}


@dataclass(frozen=True)
class Preparation:
    """Makes the rows that are stored. The lengths between them convert to the distances that the user asked for."""

    checkpoint: Checkpoint

    def __call__(self, rows: Rows) -> Rows:
        facts = self.checkpoint
        if facts["metric"] in BIT_METRICS:
            return stored_rows(as_bits(rows, facts["packed"], facts["sparse"]), facts["metric"])
        rows = _in_stored_units(rows, self._preprocessing, facts["dtype"], facts["scale"])
        if facts["metric"] == "precomputed":  # Rounding can leave a distance just below zero.
            return np.maximum(rows, 0) if isinstance(rows, np.ndarray) else with_values(rows, np.maximum(rows.data, 0))
        if facts["pca"]:
            rows = projection(facts.step("principal"))(rows.astype(facts["dtype"], copy=False))
        rows = sp.csr_array(rows, copy=True) if facts["sparse"] else dense(rows)
        if facts["metric"] == "correlation":
            rows = rows - rows.mean(axis=1, keepdims=True, dtype=np.float64)
        if facts["metric"] in ("cosine", "correlation"):
            rows = _unit_length(rows, facts["dtype"])
        rows = rows.astype(facts["dtype"], copy=False)
        if not isinstance(rows, np.ndarray):
            rows.eliminate_zeros()
        return rows

    def normalised(self, rows: Rows) -> Rows:
        """With every column, in its own units: those that `column_names` gives."""
        facts = self.checkpoint
        if facts["metric"] in BIT_METRICS:
            return as_bits(rows, facts["packed"], facts["sparse"]).astype(np.float32)
        steps = self._preprocessing and dataclasses.replace(self._preprocessing, picks=None, centre=None, spread=None)
        return _in_stored_units(rows, steps, facts["dtype"], 1)

    def column_names(self, table: Table) -> Sequence[str | int]:
        if self.checkpoint["metric"] in BIT_METRICS and self.checkpoint["packed"]:
            return range(self.checkpoint["n_columns"])
        return _column_names(table, self._preprocessing)

    def undo(self, rows: Array) -> Array:
        """Back to the user's columns and units. What the metric or the PCA threw away stays lost."""
        if self.checkpoint["metric"] in BIT_METRICS:
            return nearest_bits(rows, self.checkpoint["metric"], self.checkpoint["packed"])
        if self.checkpoint["pca"]:
            principal = projection(self.checkpoint.step("principal"))
            rows = (rows @ principal.axes + principal.centre) / self.checkpoint["scale"]
        else:
            rows = rows * self.checkpoint["unit"]
        return steps.undo(rows) if (steps := self._preprocessing) else rows

    def length(self, distance: float) -> float:
        """The length between stored rows for a distance in the user's terms, such as --radius."""
        facts = self.checkpoint
        if facts["metric"] in BIT_METRICS:
            return length_of(distance, facts["metric"], facts["n_columns"])
        return float(distance / facts["unit"])

    def distances(self, lengths: npt.ArrayLike) -> Array:
        """The user's distances, in float64, for lengths between stored rows."""
        facts, lengths = self.checkpoint, np.asarray(lengths, np.float64)
        if facts["metric"] in BIT_METRICS:
            return distances_of(lengths, facts["metric"], facts["n_columns"])
        return lengths * facts["unit"]

    @property
    def imputes(self) -> bool:
        return self._preprocessing is not None and self._preprocessing.fill is not None

    @property
    def _preprocessing(self) -> Preprocessing | None:
        is_stored = self.checkpoint.manifest["facts"].get("preprocessed")
        return Preprocessing.read(self.checkpoint.step("preprocessing")) if is_stored else None


def _in_stored_units(rows: Rows, steps: Preprocessing | None, dtype: str, factor: float) -> Rows:
    if steps:  # A block of float64 rows may happen to be held in float32.
        rows = steps(rows.astype(np.promote_types(rows.dtype, dtype), copy=False))
    return rows if factor == 1 else rows.astype(np.float64) * factor


def _block_for_pca(source: Input, steps: Preprocessing | None, factor: float, block: int) -> Rows:
    return _in_stored_units(source.read(block)[1], steps, source.ingest["dtype"], factor)


def _unit_length(rows: Rows, dtype: str) -> Rows:
    lengths = np.maximum(np.sqrt(squared_norms(rows)), 1e-300)
    if isinstance(rows, np.ndarray):  # Straight into the stored type, with no float64 copy of the block.
        return np.divide(rows, lengths[:, None], out=np.empty(rows.shape, dtype), casting="same_kind")
    return with_values(rows, rows.data / lengths[entry_rows(rows)])
