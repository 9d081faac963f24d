"""A result as a picture or a page."""

from collections.abc import Callable

import numpy as np

from mfpipe.arrays import Array, groups
from mfpipe.execution import Monitor
from mfpipe.io.labels import Labels
from mfpipe.io.writers.destination import check_output, staged, suffix_of
from mfpipe.pipeline.evaluate import evaluate
from mfpipe.pipeline.export import table_of
from mfpipe.pipeline.fitted import Fitted
from mfpipe.report.page import Sample, render_page
from mfpipe.report.picture import draw_embedding, render
from mfpipe.settings import ScoreOptions

PICTURES = (".png", ".svg", ".pdf")
HOVER_ROWS = 4000


def picture(fitted: Fitted, labels: Labels | None, kind: str = "png", dpi: int = 200) -> bytes:
    return render(draw_embedding(table_of(fitted), labels, fitted.model["fit"]["has_units"]), kind, dpi)


def report(fitted: Fitted, output: str, labels: Labels | None, scoring: ScoreOptions, monitor: Monitor) -> list[str]:
    """Write a page, or the picture alone, which needs no scores. Returns the findings."""
    check_output(output, [".html", *PICTURES], fitted.inputs)
    if suffix_of(output) in PICTURES:
        content, findings = picture(fitted, labels, suffix_of(output)[1:]), fitted.summary["findings"]
    else:
        found, table = evaluate(fitted, labels, scoring, monitor), table_of(fitted)
        shown = np.argsort(found.numbers)[:: len(found.numbers) // HOVER_ROWS + 1]
        numbers, block_rows = found.numbers[shown], fitted.model["ingest"]["block_rows"]
        ids = _cells_of(table.ids, numbers, block_rows) if table.ids else [f"row {number}" for number in numbers]
        kept = {title: _cells_of(column.cells, numbers, block_rows) for title, column in table.kept.items()}
        sample = Sample(numbers, ids, kept, found.coordinates[shown], found.errors[shown])
        page = render_page(
            fitted.pointer,
            found.figures,
            picture(fitted, labels),
            sample,
            found.shepard,
            labels,
            fitted.model["fit"]["has_units"],
        )
        content, findings = page.encode(), found.figures["findings"]
    with staged(output) as path:
        path.write_bytes(content)
    return list(findings)


def _cells_of(column: Callable[[int], Array], numbers: Array, block_rows: int) -> list[str]:
    """Of some rows, by ascending number."""
    return [
        str(each) for block, at in groups(numbers // block_rows) for each in column(block)[numbers[at] % block_rows]
    ]
