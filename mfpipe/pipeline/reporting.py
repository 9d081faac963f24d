"""A result as a picture or a page."""

import contextlib
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mfpipe.errors import InputError
from mfpipe.execution import Monitor
from mfpipe.io.labels import Labels
from mfpipe.io.sources import address_of
from mfpipe.io.writers.destination import check_output, staged, suffix_of
from mfpipe.io.writers.output_table import OutputTable
from mfpipe.pipeline.evaluate import Evaluation, evaluate
from mfpipe.pipeline.export import table_of
from mfpipe.pipeline.fitted import Fitted
from mfpipe.pipeline.shard_index import table_of_shards
from mfpipe.pipeline.transform import transform
from mfpipe.report.map_data import MOST_ROWS, MapData, map_data
from mfpipe.report.page import render_page
from mfpipe.report.picture import draw_embedding, frame_of, render
from mfpipe.report.sampling import draw_rows
from mfpipe.settings import InputOptions, ScoreOptions
from mfpipe.store import Store

PICTURES = (".png", ".svg", ".pdf")


def figure(fitted: Fitted, labels: Labels | None) -> Figure:
    """Coloured by the labels, or else by any clusters."""
    table = table_of(fitted)
    if labels is None and table.clusters:
        labels = Labels(np.concatenate(list(table.parts(table.extras["cluster"]))), list(map(str, table.clusters)))
    return draw_embedding(table, labels, fitted.model["fit"]["has_units"])


def picture(fitted: Fitted, labels: Labels | None, kind: str = "png", dpi: int = 200) -> bytes:
    return render(figure(fitted, labels), kind, dpi)


def report(
    fitted: Fitted, output: str, labels: Labels | None, scoring: ScoreOptions, monitor: Monitor, new: Any = None
) -> list[str]:
    """Write a page, or the picture alone, which needs no scores. `new` rows go on the map. Returns the findings."""
    check_output(output, [".html", *PICTURES], [*fitted.inputs, address_of(new)])
    if suffix_of(output) in PICTURES:
        if new is not None:
            raise InputError("--new draws rows on the page's map. Write an .html file, or leave it out.")
        content, findings = picture(fitted, labels, suffix_of(output)[1:]), fitted.summary["findings"]
    else:
        with _new_rows(fitted, new, scoring, monitor) as new_tables:
            found = evaluate(fitted, labels, scoring, monitor)
            shown = _map_of(fitted, new_tables, labels, found)
        page = render_page(fitted.pointer, found.figures, picture(fitted, labels), shown, found.shepard)
        content, findings = page.encode(), found.figures["findings"]
    with staged(output) as path:
        path.write_bytes(content)
    return list(findings)


@contextlib.contextmanager
def _new_rows(fitted: Fitted, source: Any, scoring: ScoreOptions, monitor: Monitor) -> Iterator[list[OutputTable]]:
    """Those that updates have placed, and those of `source`."""
    placed = [
        each for each in fitted.pointer["shards"] if each["rows"] != fitted.model["result"].key and each["n_rows"]
    ]
    tables = [table_of_shards(fitted, placed, table_of(fitted))] if placed else []
    if source is None:
        yield tables
        return
    reading = InputOptions.parse(scoring.model_dump(include={"memory", "workers"}))
    with tempfile.TemporaryDirectory(prefix="mfpipe-") as scratch:
        yield [*tables, transform(fitted, source, Store.at(scratch), reading, monitor, None).table]


def _map_of(fitted: Fitted, new: list[OutputTable], labels: Labels | None, found: Evaluation) -> MapData:
    """New rows get their share of the map, and at least a quarter of it if they are that many."""
    table, n_new, nothing = table_of(fitted), sum(each.n_rows for each in new), np.empty(0, np.int64)
    frames = np.array([frame_of(each) for each in (table, *new)])
    frame = np.array([frames[:, 0].min(axis=0), frames[:, 1].max(axis=0)])
    for_new = min(n_new, max(MOST_ROWS // 4, MOST_ROWS * n_new // (n_new + table.n_rows)), 3 * MOST_ROWS // 4)
    old = draw_rows(table, labels, frame, MOST_ROWS - for_new, found.numbers)
    placed = [draw_rows(each, None, frame, max(1, for_new * each.n_rows // n_new), nothing) for each in new]
    errors = dict(zip(found.numbers.tolist(), found.errors.tolist(), strict=True))
    to_scale = fitted.model["fit"]["has_units"] and len(table.columns) > 1
    return map_data(old, placed, labels, table.clusters, errors, frame, to_scale)
