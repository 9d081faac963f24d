"""A result as a picture or a page."""

import contextlib
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mfpipe.arrays import Array
from mfpipe.errors import InputError
from mfpipe.execution import MIB, Monitor
from mfpipe.execution.cost import BASE_BYTES
from mfpipe.execution.machine import default_memory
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
from mfpipe.report.sampling import MOST_CHARACTERS, draw_rows, in_the_plane
from mfpipe.settings import InputOptions, ScoreOptions
from mfpipe.store import Store

PICTURES = (".png", ".svg", ".pdf")
MAP_BYTES = 150 * MIB  # What a full map takes while it is made, without its text.
TEXT_COPIES = 5  # As strings, cut shorter, as JSON and as bytes.
MOST_TEXT_BYTES = 500 * MIB  # More text than that would not fit on the page.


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
            shown = _map_of(fitted, new_tables, labels, found, scoring.memory or default_memory())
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


def _map_of(fitted: Fitted, new: list[OutputTable], labels: Labels | None, found: Evaluation, memory: int) -> MapData:
    """New rows get their share of the map, and at least a quarter of it if they are that many."""
    table, n_new, nothing = table_of(fitted), sum(each.n_rows for each in new), np.empty(0, np.int64)
    frame, n_texts = _frame_around(table, new), min(MOST_ROWS, table.n_rows + n_new) * (1 + len(table.kept))
    room = min(memory - BASE_BYTES - MAP_BYTES, MOST_TEXT_BYTES)
    n_characters = int(np.clip(room // (TEXT_COPIES * n_texts), 20, MOST_CHARACTERS))
    for_new = min(n_new, max(MOST_ROWS // 4, MOST_ROWS * n_new // (n_new + table.n_rows)), 3 * MOST_ROWS // 4)
    old = draw_rows(table, labels, frame, MOST_ROWS - for_new, found.numbers, n_characters)
    placed = [
        draw_rows(each, None, frame, max(1, for_new * each.n_rows // n_new), nothing, n_characters) for each in new
    ]
    errors = dict(zip(found.numbers.tolist(), found.errors.tolist(), strict=True))
    to_scale = fitted.model["fit"]["has_units"] and len(table.columns) > 1
    return map_data(old, placed, labels, table.clusters, errors, frame, to_scale, n_characters)


def _frame_around(fitted: OutputTable, new: list[OutputTable]) -> Array:
    """The picture's frame, widened for the new rows by at most its own size each way."""
    low, high = frame = np.array(frame_of(fitted))
    for table in new:
        for block, values in enumerate(table.parts(table.values)):
            points = in_the_plane(values, block * len(values))[np.isfinite(values[:, 0])]
            points = np.vstack([frame, points.clip(2 * low - high, 2 * high - low)])
            frame = np.array([points.min(axis=0), points.max(axis=0)])
    return frame
