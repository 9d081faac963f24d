"""The fitted row transform, applied on the way into the cells and again to new rows."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Rows, dense, entry_rows
from mfpipe.execution import Facts, Job, stage
from mfpipe.kernels.distances import squared_norms
from mfpipe.store import Checkpoint


@stage(version=1)
def prepare(job: Job, ingest: Checkpoint, *, metric: str) -> Facts:
    """Rows keep their own origin and precision, so that no difference between them is rounded away.

    Only extreme units are rescaled, and by a power of two, which is exact.
    """
    exponent = math.frexp(ingest["typical"])[1]
    scale = 1.0 if -8 <= exponent <= 16 else math.ldexp(1.0, -max(exponent, -1000))
    sparse = ingest["sparse"] and metric != "correlation"
    return {
        "metric": metric,
        "scale": scale,
        "unit": 1.0 if metric in ("cosine", "correlation") else 1 / scale,
        "dtype": ingest["dtype"],
        "sparse": sparse,
        "row_width": ingest["row_width"] if sparse else ingest["n_columns"],
    }


@dataclass(frozen=True)
class Preparation:
    """Makes rows whose Euclidean (or Manhattan) distance, times `unit`, is the one that the user asked for."""

    checkpoint: Checkpoint

    def __call__(self, rows: Rows) -> Rows:
        facts = self.checkpoint
        if facts["scale"] != 1:
            rows = rows.astype(np.float64) * facts["scale"]
        rows = sp.csr_array(rows, copy=True) if facts["sparse"] else dense(rows)
        if facts["metric"] == "correlation":
            rows = rows - rows.mean(axis=1, keepdims=True, dtype=np.float64)
        if facts["metric"] in ("cosine", "correlation"):
            rows = _unit_length(rows)
        rows = rows.astype(facts["dtype"], copy=False)
        if not isinstance(rows, np.ndarray):
            rows.eliminate_zeros()
        return rows


def _unit_length(rows: Rows) -> Rows:
    lengths = np.maximum(np.sqrt(squared_norms(rows)), 1e-300)
    if isinstance(rows, np.ndarray):
        return rows / lengths[:, None]
    return sp.csr_array((rows.data / lengths[entry_rows(rows)], rows.indices, rows.indptr), shape=rows.shape)
