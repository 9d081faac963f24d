"""Explain a result's axes and clusters, and find the path between two of its rows."""

import dataclasses
from typing import Any

import numpy as np

from mfpipe.arrays import Array
from mfpipe.errors import InputError
from mfpipe.execution import Monitor
from mfpipe.io.writers.destination import check_output
from mfpipe.io.writers.formats import WRITERS
from mfpipe.io.writers.output_table import OutputTable
from mfpipe.pipeline.export import table_of, write_table
from mfpipe.pipeline.fitted import Fitted
from mfpipe.pipeline.recipes import require_graph
from mfpipe.pipeline.reopening import reopen
from mfpipe.pipeline.runner import Runner, run_job
from mfpipe.settings import ExplainOptions, Resources
from mfpipe.stages.analysis.explanation import explanation
from mfpipe.stages.analysis.path import route
from mfpipe.stages.graph.build import undirected


def explain(fitted: Fitted, options: ExplainOptions, monitor: Monitor, source: Any = None) -> Fitted:
    """The result with its `explanation`, which is recorded for the report if the store can be written."""
    if fitted.options["metric"] == "precomputed":
        raise InputError("This result was fitted on precomputed distances, so it has no columns to explain it by.")

    def work(runner: Runner) -> Fitted:
        latest = fitted.latest()
        runner.adopt(latest.pointer)
        runner.context["given"], runner.options["top"] = {"table": reopen(runner, latest, source)}, options.top
        found = runner.run(explanation)
        table, names = table_of(latest), latest.cluster_names
        axes = [
            {"axis": name} | each | {end: _described(table, each[end]) for end in ("low", "high")}
            for name, each in zip(table.columns, found["axes"], strict=True)
        ]
        clusters = [
            {"cluster": names[at] if names else at} | each | {"typical": _described(table, each["typical"])}
            for at, each in enumerate(found["clusters"])
        ]
        return latest.changed(explanation={"axes": axes, "clusters": clusters}).recorded(runner)

    return run_job(fitted.store, options, monitor, work)


def path_between(
    fitted: Fitted, start: Any, end: Any, resources: Resources, monitor: Monitor, output: str | None = None
) -> dict[str, Any]:
    """`start` and `end` are ids, or row numbers if the input has none."""
    require_graph(fitted.summary["method"], "A path")
    if output:
        check_output(output, WRITERS, fitted.inputs)
    table = table_of(fitted)
    ends = _numbers_of(table, [str(start), str(end)])

    def work(runner: Runner) -> dict[str, Any]:
        runner.adopt(fitted.pointer)
        runner.options["ends"] = ends
        runner.walk([undirected, route])
        return dict(runner.checkpoints[route.name].manifest["facts"])

    found = run_job(fitted.store, resources, monitor, work)
    rows, distances = np.array(found["rows"]), np.array(found["distances"])
    along = table.take(rows)
    if output:
        extras = along.extras | {"row": lambda _: rows, "distance": lambda _: distances}
        write_table(output, dataclasses.replace(along, extras=extras))
    ids = along.ids(0) if along.ids else rows
    kept = {title: column.cells(0).tolist() for title, column in along.kept.items()}
    return {"length": found["distances"][-1], "ids": ids.tolist(), "kept": kept} | found


def _numbers_of(table: OutputTable, wanted: list[str]) -> list[int]:
    if not table.ids:
        for text in (text for text in wanted if not (text.isdecimal() and int(text) < table.n_rows)):
            raise InputError(f"The rows have no ids, so {text!r} must be a row's number, from 0 to {table.n_rows - 1}.")
        return [int(text) for text in wanted]
    found: list[list[int]] = [[] for _ in wanted]
    start = 0
    for ids in table.parts(table.ids):
        for numbers, text in zip(found, wanted, strict=True):
            numbers += (start + _matches(ids, text)).tolist()
        start += len(ids)
    for numbers, text in zip(found, wanted, strict=True):
        if len(numbers) != 1:
            problem = f"{len(numbers):,} rows have" if numbers else "No fitted row has"
            raise InputError(f"{problem} the id {text!r}, in the column {table.id_column!r}. Give the id of one row.")
    return [numbers[0] for numbers in found]


def _matches(ids: Array, text: str) -> Array:
    if ids.dtype.kind == "T":
        return np.flatnonzero(ids == text)
    return np.flatnonzero(ids == int(text)) if text.removeprefix("-").isdecimal() else np.empty(0, np.int64)


def _described(table: OutputTable, numbers: list[int]) -> list[dict[str, Any]]:
    """Each row's number, its id if it has one, and the start of what was kept."""
    if not numbers:
        return []
    some = table.take(np.array(numbers))
    ids = some.ids(0).tolist() if some.ids else numbers
    kept = {title: column.cells(0).tolist() for title, column in some.kept.items()}
    return [
        {"row": number, "id": ids[at], "kept": {title: str(cells[at])[:200] for title, cells in kept.items()}}
        for at, number in enumerate(numbers)
    ]
