"""The input columns behind each axis and each cluster, from one pass over the input."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mfpipe.arrays import Array, Rows, groups
from mfpipe.execution import MIB, Cost, Facts, Job, Size, stage
from mfpipe.kernels.linalg.markers import against_the_rest, leading, varies
from mfpipe.kernels.linalg.moments import Moments
from mfpipe.stages.analysis.typical_rows import find_typical_rows
from mfpipe.stages.analysis.words import find_words
from mfpipe.stages.input.ingest import Input
from mfpipe.stages.input.prepare import Preparation
from mfpipe.stages.placement.model import Model
from mfpipe.store import Checkpoint, Outputs, Step

MOST_TASKS = 8  # Each stores a mean and a variance for every cluster and column.


def _cost(size: Size, n_clusters: int = 0) -> Cost:
    sums = 8 * max(size.input_columns, size.n_columns) * (4 * n_clusters + 4 * size.d + 16)
    block = max(size.input_block * max(size.input_bytes, size.row_bytes), size.block * size.row_bytes)
    words = 160 * MIB if size.options.get("keep") else 0
    return Cost(task=8 * block + sums, shared=words, scratch=MOST_TASKS * sums / 2)


@stage(version=1, cost=_cost)
def explanation(
    job: Job,
    given: dict[str, Any],
    model: Model,
    ingest: Checkpoint,
    prepare: Checkpoint,
    result: Checkpoint,
    cluster_column: Checkpoint | None,
    *,
    top: int,
) -> Facts:
    """Reads the given `table`, and each row's coordinates and cluster. Its facts describe the `axes` and `clusters`.

    Columns are taken after any normalising, and before any are left out or rescaled.
    """
    source, prepared = Input(given["table"], ingest), Preparation(prepare)
    column, sizes = (cluster_column.step("rows"), cluster_column["sizes"]) if cluster_column else (None, [])
    job.limit(_cost(job.size, len(sizes)))
    n_tasks = min(source.n_blocks, MOST_TASKS)
    parts = job.map("sums", n_tasks, _sum_blocks, source, prepared, result.step("rows"), column, n_tasks, keep=False)
    ranked = job.once("ranked", _rank, parts, n_tasks, len(sizes), top, keep=False)
    names, (axes, clusters) = prepared.column_names(source.table), ranked.outputs(0, "axes", "clusters")
    typical, ends = find_typical_rows(job, model, len(sizes))
    words = find_words(job, ingest, column, sizes, top) if column else []

    def named(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [entry | {"column": names[entry["column"]]} for entry in entries]

    return {
        "axes": [
            {"columns": named(own), "low": low, "high": high} for own, (low, high) in zip(axes, ends, strict=True)
        ],
        "clusters": [
            {"n_rows": sizes[at], "columns": named(own), "words": words[at], "typical": typical[at]}
            for at, own in enumerate(clusters)
        ],
    }


@dataclass(frozen=True)
class _Together:
    """The moments of the columns and of the axes, and their (columns, axes) scatter with each other."""

    columns: Moments
    axes: Moments
    cross: Array

    @classmethod
    def of(cls, rows: Rows, coordinates: Array) -> Self:
        columns, axes = Moments.of(rows, diagonal=True), Moments.of(coordinates, diagonal=True)
        centred = rows - columns.mean if isinstance(rows, np.ndarray) else rows
        return cls(columns, axes, centred.T @ (coordinates - axes.mean))

    def __add__(self, other: _Together) -> _Together:
        columns, axes = self.columns + other.columns, self.axes + other.axes
        steps = np.outer(other.columns.mean - self.columns.mean, other.axes.mean - self.axes.mean)
        return _Together(
            columns, axes, self.cross + other.cross + steps * (self.axes.count * other.axes.count / axes.count)
        )


def _packed(moments: Moments) -> Array:
    return np.concatenate([[moments.count], moments.mean, moments.scatter])


def _unpacked(values: Array) -> Moments:
    return Moments(values[0], *np.split(values[1:], 2))


def _sum_blocks(
    source: Input, prepared: Preparation, result: Step, column: Step | None, n_tasks: int, task: int
) -> Outputs:
    total: _Together | None = None
    clusters: dict[int, Moments] = {}
    for block in range(task, source.n_blocks, n_tasks):
        numbers, rows = source.read(block)
        own = numbers - block * source.ingest["block_rows"]
        coordinates = result.read_once(block, "embedding")[own]
        if not (placed := np.isfinite(coordinates[:, 0])).any():
            continue
        rows = prepared.normalised(rows if placed.all() else rows[placed])
        part = _Together.of(rows, coordinates[placed] / np.float64(prepared.checkpoint["unit"]))
        total = total + part if total else part
        for number, members in groups(column.read_once(block, "cluster")[own[placed]]) if column else ():
            moments = Moments.of(rows[members], diagonal=True)
            clusters[number] = clusters[number] + moments if number in clusters else moments
    if not total:
        return {}
    by_cluster = {"numbers": list(clusters), "clusters": np.array([_packed(each) for each in clusters.values()])}
    return {"columns": _packed(total.columns), "axes": _packed(total.axes), "cross": total.cross} | by_cluster


def _rank(parts: Step, n_tasks: int, n_clusters: int, top: int) -> Outputs:
    total: Any = None
    clusters: dict[int, Moments] = {}
    for task in (task for task in range(n_tasks) if parts.receipt(task)["arrays"]):
        columns, axes, cross, packed = (
            parts.read_once(task, name) for name in ("columns", "axes", "cross", "clusters")
        )
        part = _Together(_unpacked(columns), _unpacked(axes), cross)
        total = total + part if total else part
        for number, moments in zip(parts.read(task, "numbers"), map(_unpacked, packed), strict=True):
            clusters[number] = clusters[number] + moments if number in clusters else moments
    spreads = np.outer(np.sqrt(np.where(varies(total.columns), total.columns.scatter, 0)), np.sqrt(total.axes.scatter))
    correlations = np.divide(total.cross, spreads, out=np.zeros_like(spreads), where=spreads > 0).clip(-1, 1)
    return {
        "axes": [
            [{"column": int(at), "correlation": float(axis[at])} for at in leading(np.abs(axis), top)]
            for axis in correlations.T
        ],
        "clusters": [_markers(clusters[at], total.columns, top) if at in clusters else [] for at in range(n_clusters)],
    }


def _markers(own: Moments, everyone: Moments, top: int) -> list[dict[str, float]]:
    scores, elsewhere = against_the_rest(own, everyone)
    figures = {"score": scores, "mean": own.mean, "mean_elsewhere": elsewhere}
    return [
        {"column": int(at)} | {name: float(each[at]) for name, each in figures.items()} for at in leading(scores, top)
    ]
