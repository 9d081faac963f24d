"""Open all of a result in a viewer."""

import numpy as np
import pyarrow as pa

from mfpipe.errors import InputError
from mfpipe.execution import MIB
from mfpipe.execution.machine import default_memory
from mfpipe.io.columns import distinct_names
from mfpipe.io.labels import Labels
from mfpipe.io.writers.formats import arrow_tables
from mfpipe.pipeline.export import table_of, whole_table
from mfpipe.pipeline.fitted import Fitted
from mfpipe.report.viewer import Viewer, require_viewer
from mfpipe.settings import ExploreOptions, readable

LIBRARY_BYTES = 500 * MIB
COPIES = 5  # Of the table, which pandas and DuckDB each hold, and which queries copy.


def explore(fitted: Fitted, labels: Labels | None, options: ExploreOptions) -> Viewer:
    require_viewer()
    table, budget = whole_table(fitted), options.memory or default_memory()
    if len(table.columns) < 2:
        raise InputError("The viewer needs two axes, and this result has one. Use `mfpipe report`.")
    blocks = arrow_tables(table)
    first = next(blocks)
    if (needed := LIBRARY_BYTES + COPIES * first.nbytes * table.n_rows / max(len(first), 1)) > budget:
        raise InputError(
            f"The viewer holds every row, which takes about {readable(needed)}, but the budget is {readable(budget)}. "
            "Raise --memory, or use `mfpipe report`, whose map has a sample."
        )
    frame = pa.concat_tables([first, *blocks]).to_pandas()
    x, y = frame.columns[bool(table.ids) :][:2]
    kept = frame.columns[len(frame.columns) - len(table.kept) :]
    lengths = {name: frame[name][:1000].astype(str).str.len().mean() for name in kept if frame[name].dtype == "str"}
    category = (
        frame.columns[bool(table.ids) + len(table.columns) + [*table.extras].index("cluster")]
        if table.clusters
        else None
    )
    if category:
        frame[category] = frame[category].astype(str)
    if labels and table.n_rows == table_of(fitted).n_rows:  # They are those of the fit's rows.
        name = distinct_names([*frame.columns, "label"])[-1]
        frame[name] = np.array([*labels.names, None])[labels.values] if labels.names else labels.values
        category = category or name
    text = max(lengths, key=lambda name: lengths[name], default=None)
    return Viewer(frame[np.isfinite(frame[x])], x, y, text, category, options.port)
