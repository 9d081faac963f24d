"""Learn the `Preprocessing` of an input. Each step takes one pass over the rows, as the steps before it leave them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mfpipe.arrays import Array, Rows, buffers, dense, stack, tiles
from mfpipe.errors import InputError
from mfpipe.execution import Job
from mfpipe.kernels.linalg.dispersion import normalized_dispersions
from mfpipe.kernels.linalg.moments import Moments
from mfpipe.stages.input.ingest import Input
from mfpipe.stages.input.pca import MOST_TASKS, moments_of_blocks, total_moments
from mfpipe.stages.input.preprocessing import Preprocessing, divide_rows, periodic_columns, row_totals
from mfpipe.store import Outputs, Step

MOST_TOTALS = 2**22  # Rows whose totals give the median. More are sampled.
QUANTILE_VALUES = 2**23  # Likewise, stored values that give the quartiles.
LARGEST_LOGARITHM = 30  # Expression values up to this are taken to be log1p of counts already.


@dataclass(frozen=True)
class _Pass:
    """The valid rows after some steps. A task takes every `n_tasks`-th block."""

    source: Input
    steps: Preprocessing

    @property
    def n_tasks(self) -> int:
        return min(self.source.n_blocks, MOST_TASKS)

    def blocks(self, task: int) -> Iterator[Rows]:
        for block in range(task, self.source.n_blocks, self.n_tasks):
            yield self.steps(self.source.read(block)[1].astype(self.source.ingest["dtype"], copy=False))

    def added_up(self, step: Step, name: str) -> Array:
        return np.asarray(sum(step.read_once(task, name) for task in range(self.n_tasks)))


def fit_preprocessing(
    job: Job,
    source: Input,
    periodic: list[str] | None,
    period: float | None,
    imputes: bool,
    normalize: str,
    top_columns: int | str | None,
    scale: str,
) -> Preprocessing:
    steps, table, expression = Preprocessing(), source.table, None
    if periodic:
        if source.ingest["sparse"]:
            raise InputError(f"--periodic needs dense rows, but {table.name} is sparse. Save it as a dense array.")
        steps = Preprocessing(np.array(periodic_columns(table, periodic)), period or steps.period)
    if imputes:
        steps = replace(steps, fill=_means_of_present_cells(job, _Pass(source, steps)))
    if normalize == "tfidf":
        steps = replace(steps, idf=_inverse_document_frequencies(job, _Pass(source, steps)))
    if normalize == "counts":
        total, expression = _median_total(job, _Pass(source, steps))
        steps = replace(steps, total=total)
    if top_columns:
        steps = _with_top_columns(job, _Pass(source, steps), top_columns, expression)
    if scale != "none":
        steps = _with_scale(job, _Pass(source, steps), scale)
    return steps


def _means_of_present_cells(job: Job, rows: _Pass) -> Array:
    sums = job.map("means", rows.n_tasks, _sum_present_cells, rows, keep=False)
    n_present = rows.source.ingest["n_valid"] - rows.added_up(sums, "n_missing")
    return np.asarray(rows.added_up(sums, "sums") / np.maximum(n_present, 1))


def _sum_present_cells(rows: _Pass, task: int) -> Outputs:
    sums = n_missing = np.zeros(1)
    for block in rows.blocks(task):
        missing = ~np.isfinite(values := buffers(block)[0])
        sums = sums + _column_sums(block, np.where(missing, 0, values))
        n_missing = n_missing + _column_sums(block, missing)
    return {"sums": sums, "n_missing": n_missing}


def _inverse_document_frequencies(job: Job, rows: _Pass) -> Array:
    """Smoothed as scikit-learn's are, as if one more row held every column."""
    counts = rows.added_up(job.map("frequencies", rows.n_tasks, _count_rows, rows, keep=False), "counts")
    return np.asarray(1 + np.log((1 + rows.source.ingest["n_valid"]) / (1 + counts)))


def _count_rows(rows: _Pass, task: int) -> Outputs:
    return {"counts": sum(_column_sums(block, buffers(block)[0] > 0) for block in rows.blocks(task))}


def _column_sums(rows: Rows, values: Array) -> Array:
    """Of some `values` that take the place of the stored ones."""
    if isinstance(rows, np.ndarray):
        return np.asarray(values.sum(axis=0, dtype=np.float64))
    return np.bincount(rows.indices, values, rows.shape[1])


def _median_total(job: Job, rows: _Pass) -> tuple[float, Moments]:
    """The median total of the rows that have any counts, and the columns' moments once all rows have that total."""
    found = job.map("totals", rows.n_tasks, _totals_and_shares, rows, keep=False)
    totals = np.concatenate([found.read_once(task, "totals") for task in range(rows.n_tasks)])
    total, shares = float(np.median(totals)) if len(totals) else 1.0, total_moments(found, rows.n_tasks)
    return total, Moments(shares.count, total * shares.mean, total**2 * shares.scatter)


def _totals_and_shares(rows: _Pass, task: int) -> Outputs:
    stride, sample = math.ceil(rows.source.ingest["n_valid"] / MOST_TOTALS), []

    def shares(block: Rows) -> Rows:
        totals = row_totals(block)
        sample.append(totals[totals > 0][::stride])
        return divide_rows(block, totals)

    return moments_of_blocks(map(shares, rows.blocks(task)), diagonal=True) | {"totals": np.concatenate(sample)}


def _with_top_columns(job: Job, rows: _Pass, wanted: int | str, expression: Moments | None) -> Preprocessing:
    """Counts and genes are ranked by normalised dispersion, and any other columns by variance."""
    table, ingest = rows.source.table, rows.source.ingest
    if isinstance(wanted, int) and wanted >= rows.steps.width(ingest["n_columns"]):
        return rows.steps
    if not isinstance(wanted, int) and not table.highly_variable:
        raise InputError(f"{table.name} marks no column as highly_variable in its var. Pass a number as --top-columns.")
    moments = expression or _column_moments(job, "variances", rows)
    if not isinstance(wanted, int):
        return replace(rows.steps, picks=np.array(table.highly_variable), usual=moments.mean)
    if expression is None and table.holds_genes and rows.steps.idf is None:
        found = job.map("expression", rows.n_tasks, _moments_before_log1p, rows, keep=False)
        if all(found.collect("is_logged", rows.n_tasks)):
            expression = total_moments(found, rows.n_tasks)
    merit = normalized_dispersions(expression) if expression else moments.scatter
    return replace(rows.steps, picks=np.sort(np.argsort(-merit, kind="stable")[:wanted]), usual=moments.mean)


def _moments_before_log1p(rows: _Pass, task: int) -> Outputs:
    verdicts = []

    def counts(block: Rows) -> Rows:
        values = buffers(block)[0]
        verdicts.append(bool(0 <= values.min(initial=0) <= values.max(initial=0) <= LARGEST_LOGARITHM))
        return np.expm1(block) if verdicts[-1] else block

    return moments_of_blocks(map(counts, rows.blocks(task)), diagonal=True) | {"is_logged": all(verdicts)}


def _with_scale(job: Job, rows: _Pass, scale: str) -> Preprocessing:
    ingest, steps, moments = rows.source.ingest, rows.steps, _column_moments(job, "deviations", rows)
    centre, spread = moments.mean, np.sqrt(moments.scatter.clip(0) / moments.count)
    spread[spread <= 4 * np.finfo(np.float64).eps * np.sqrt(moments.count) * np.abs(centre)] = 1  # Constant.
    if scale == "robust":
        sample = job.map("sample", rows.n_tasks, _sample, rows, keep=False)
        low, centre, high = job.once("quartiles", _quartiles, sample, rows.n_tasks, keep=False).read(0, "quartiles")
        spread = np.where(high > low, high - low, spread)  # A column that is mostly one value must lose its units too.

    # Flags, sines and cosines have no units. Scaling would blow up a rare category, and bend a circle.
    n_flags = sum(map(len, ingest.manifest["facts"].get("categories", {}).values()))
    columns = np.arange(len(spread)) if steps.picks is None else steps.picks
    angles = np.empty(0, int) if steps.periodic is None else steps.periodic
    unitless = (columns >= ingest["n_columns"] - n_flags) | np.isin(columns, angles)
    centre, spread = np.where(unitless, 0, centre), np.where(unitless, 1, spread)
    return replace(steps, centre=None if ingest["sparse"] else centre, spread=spread)


def _sample(rows: _Pass, task: int) -> Outputs:
    ingest, rng = rows.source.ingest, np.random.default_rng([4, task])
    share = QUANTILE_VALUES / (ingest["n_valid"] * ingest["row_width"])
    return {"rows": stack([block[rng.random(block.shape[0]) < share] for block in rows.blocks(task)])}


def _quartiles(sample: Step, n_tasks: int) -> Outputs:
    rows = stack([sample.read_once(task, "rows") for task in range(n_tasks)])
    quartiles = np.zeros((3, rows.shape[1]))
    # A column that is over three quarters zeros has 0 for all three.
    used = np.flatnonzero(4 * _column_sums(rows, buffers(rows)[0] != 0) >= rows.shape[0] - 4)
    for tile in tiles(len(used), 2**20 // rows.shape[0]):
        quartiles[:, used[tile]] = np.quantile(dense(rows[:, used[tile]]).astype(np.float64), [0.25, 0.5, 0.75], axis=0)
    return {"quartiles": quartiles}


def _column_moments(job: Job, name: str, rows: _Pass) -> Moments:
    return total_moments(job.map(name, rows.n_tasks, _moments_of_task, rows, keep=False), rows.n_tasks)


def _moments_of_task(rows: _Pass, task: int) -> Outputs:
    return moments_of_blocks(rows.blocks(task), diagonal=True)
