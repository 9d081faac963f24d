"""Check that a matrix given as --metric precomputed holds distances, and all of them."""

import math

import numpy as np

from mfpipe.arrays import Array, Rows, as_entries, entry_rows, keep_entries, stack
from mfpipe.errors import InputError
from mfpipe.execution import Job
from mfpipe.kernels.neighbors.brute_force import rank_correlation
from mfpipe.kernels.neighbors.distances import squared_distances
from mfpipe.stages.input.ingest import Input
from mfpipe.store import Outputs, Step

ROUNDING = 1e-6  # Of a row's typical largest entry. A negative entry this small is a zero.
SAMPLE = 200  # Rows and columns.
FEWEST_JUDGED = 20  # Rows. The pattern of a smaller matrix may be chance.
CLEAR = 0.3  # A rank correlation that is no accident.


def require_distances(job: Job, source: Input) -> None:
    name, n = source.table.name, source.ingest["n_rows"]
    if n != source.ingest["n_columns"]:
        raise InputError(
            f"{name} is {n:,} by {source.ingest['n_columns']:,}, but --metric precomputed needs it square."
        )
    if source.ingest["n_valid"] < n:
        raise InputError(f"{name}: a graph's rows cannot be left out. Remove its NaN and infinite entries.")
    found = job.map("entries", source.n_blocks, _count_entries, source, keep=False)
    if n < FEWEST_JUDGED:
        return
    above, below, n_ones, n_peaks_at_one, n_peaks_on_diagonal = np.sum(found.collect("counts", source.n_blocks), axis=0)
    if min(above, below) == 0 < max(above, below):
        side = "upper" if above else "lower"
        raise InputError(f"{name} holds only its {side} triangle. Pass the whole matrix, such as D + D.T.")
    peaks_on_diagonal = n_peaks_on_diagonal > 0.9 * n
    if source.ingest["sparse"]:  # Graph weights, such as UMAP's, give each row's nearest a 1 and the others less.
        similar = peaks_on_diagonal or (n_peaks_at_one > 0.9 * n and 2 * n_ones < above + below)
    else:
        similar = _agreement(found, source.n_blocks) < (CLEAR if peaks_on_diagonal else -CLEAR)
    if similar:
        raise InputError(
            f"{name} seems to hold similarities, which are larger between rows that are alike. --metric precomputed "
            "needs distances, with zeros on the diagonal. Convert them first, such as by 1 - S or -log(S)."
        )
    if not source.ingest["sparse"] and 0 < above + below < 0.1 * n * (n - 1):
        raise InputError(
            f"{name} is mostly zeros, and in a dense matrix a zero says that two rows are equal. "
            "If the zeros are missing distances, save it as a sparse matrix."
        )


def _count_entries(source: Input, block: int) -> Outputs:
    numbers, rows = source.read(block)
    entries = as_entries(rows)
    own, values = numbers[entry_rows(entries)], entries.data
    for entry in np.flatnonzero(values < -ROUNDING * source.ingest["typical"])[:1]:
        place = source.table.locate(int(own[entry]), int(entries.indices[entry]))
        raise InputError(f"{place} is negative, but --metric precomputed needs distances. Convert similarities first.")
    above, below = (np.count_nonzero(side & (values > 0)) for side in (entries.indices > own, entries.indices < own))
    peaks, diagonal = entries.max(axis=1).toarray(), keep_entries(entries, entries.indices == own).sum(axis=1)
    on_diagonal = (diagonal > 0) & (diagonal >= (1 - ROUNDING) * peaks)
    counts = (
        above,
        below,
        np.sum(np.abs(values - 1) < ROUNDING),
        np.sum(np.abs(peaks - 1) < ROUNDING),
        on_diagonal.sum(),
    )
    return {"counts": np.array(counts), "sample": _some_entries(numbers, rows)}


def _some_entries(numbers: Array, rows: Rows) -> Array | None:
    """A block's part of a square, dense sample."""
    stride = math.ceil(rows.shape[1] / SAMPLE)
    return rows[numbers % stride == 0][:, ::stride] if isinstance(rows, np.ndarray) else None


def _agreement(found: Step, n_blocks: int) -> float:
    """Two rows that are near each other are also about equally far from all others. So for distances, an entry rises
    with the difference between its two rows of the matrix, and for similarities it falls."""
    sample = stack(found.collect("sample", n_blocks)).astype(np.float64)
    off_diagonal = ~np.eye(len(sample), dtype=bool)
    np.fill_diagonal(sample, np.median(sample[off_diagonal]))
    sample /= np.abs(sample).max() + 1e-300
    return rank_correlation(sample[off_diagonal], squared_distances(sample, sample)[off_diagonal])
