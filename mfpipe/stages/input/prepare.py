"""The fitted row transform, applied on the way into the cells and again to new rows."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import numpy.typing as npt
import scipy.sparse as sp

from mfpipe.arrays import Array, Rows, dense, entry_rows, with_values
from mfpipe.errors import InputError
from mfpipe.execution import Cost, Facts, Job, Size, stage
from mfpipe.io.table import Table
from mfpipe.kernels.neighbors.bits import as_bits, distances_of, length_of, nearest_bits, stored_rows
from mfpipe.kernels.neighbors.distances import squared_norms
from mfpipe.settings import BIT_METRICS
from mfpipe.stages.input.ingest import Input
from mfpipe.stages.input.pca import fit_principal_axes, principal_cost, projection
from mfpipe.store import Checkpoint


def _prepare_cost(size: Size) -> Cost:
    if not size.options.get("pca"):
        return Cost()
    return principal_cost(size.input_block * size.input_bytes, size.n_columns, size.options["pca"])


@stage(version=1, cost=_prepare_cost)
def prepare(job: Job, table: Table, ingest: Checkpoint, *, metric: str, pca: int | None) -> Facts:
    """Reads the input, if there is a PCA to fit. Writes its `principal` axes, and the facts that `Preparation` applies.

    Rows keep their own origin and precision, so that no difference between them is rounded away. Only extreme units are
    rescaled, and by a power of two, which is exact.
    """
    if metric in BIT_METRICS:
        return {"metric": metric, "pca": None, "scale": 1.0, "unit": 1.0, "dtype": "float32"} | ingest["bits"]
    exponent = math.frexp(ingest["typical"])[1]
    is_moderate = -8 <= exponent <= 16
    scale = 1.0 if is_moderate else math.ldexp(1.0, -max(exponent, -1000))
    sparse = ingest["sparse"] and metric != "correlation" and not pca
    facts = {
        "metric": metric,
        "pca": pca,
        "scale": scale,
        "unit": 1.0 if metric in ("cosine", "correlation") else 1 / scale,
        "dtype": ingest["dtype"],
        "sparse": sparse,
        "n_columns": pca or ingest["n_columns"],
        "row_width": ingest["row_width"] if sparse else pca or ingest["n_columns"],
    }
    if pca:
        if pca > ingest["n_columns"]:
            raise InputError(f"--pca {pca} is more than the {ingest['n_columns']:,} columns of {table.name}. Lower it.")
        read = partial(_scaled_block, Input(table, ingest), scale)
        principal = fit_principal_axes(job, read, ingest["n_blocks"], ingest["n_columns"], pca)
        kept = principal.read(0, "variances").sum() / max(principal.read(0, "total"), 1e-300)
        facts["summary"] = {"pca_variance_kept": float(kept)}
    return facts


@dataclass(frozen=True)
class Preparation:
    """Makes the rows that are stored. The lengths between them convert to the distances that the user asked for."""

    checkpoint: Checkpoint

    def __call__(self, rows: Rows) -> Rows:
        facts = self.checkpoint
        if facts["metric"] in BIT_METRICS:
            return stored_rows(as_bits(rows, facts["packed"], facts["sparse"]), facts["metric"])
        rows = _scaled(rows, facts["scale"])
        if facts["metric"] == "precomputed":  # Rounding can leave a distance just below zero.
            return np.maximum(rows, 0) if isinstance(rows, np.ndarray) else with_values(rows, np.maximum(rows.data, 0))
        if facts["pca"]:
            rows = projection(facts.step("principal"))(rows.astype(facts["dtype"], copy=False))
        rows = sp.csr_array(rows, copy=True) if facts["sparse"] else dense(rows)
        if facts["metric"] == "correlation":
            rows = rows - rows.mean(axis=1, keepdims=True, dtype=np.float64)
        if facts["metric"] in ("cosine", "correlation"):
            rows = _unit_length(rows)
        rows = rows.astype(facts["dtype"], copy=False)
        if not isinstance(rows, np.ndarray):
            rows.eliminate_zeros()
        return rows

    def undo(self, rows: Array) -> Array:
        """Back to the user's columns and units. What the metric or the PCA threw away stays lost."""
        if self.checkpoint["metric"] in BIT_METRICS:
            return nearest_bits(rows, self.checkpoint["metric"], self.checkpoint["packed"])
        if self.checkpoint["pca"]:
            principal = projection(self.checkpoint.step("principal"))
            return (rows @ principal.axes + principal.centre) / self.checkpoint["scale"]
        return rows * self.checkpoint["unit"]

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


def _scaled(rows: Rows, scale: float) -> Rows:
    return rows if scale == 1 else rows.astype(np.float64) * scale


def _scaled_block(source: Input, scale: float, block: int) -> Rows:
    return _scaled(source.read(block)[1], scale)


def _unit_length(rows: Rows) -> Rows:
    lengths = np.maximum(np.sqrt(squared_norms(rows)), 1e-300)
    if isinstance(rows, np.ndarray):
        return rows / lengths[:, None]
    return with_values(rows, rows.data / lengths[entry_rows(rows)])
