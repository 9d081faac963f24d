"""Open all of a result in a viewer."""

import numpy as np
import pyarrow as pa

from mfpipe.arrays import Array
from mfpipe.errors import InputError
from mfpipe.execution import MIB
from mfpipe.execution.machine import default_memory
from mfpipe.io.columns import distinct_names
from mfpipe.io.labels import Labels
from mfpipe.io.writers.formats import arrow_tables
from mfpipe.pipeline.export import whole_table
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
    category = None
    if table.clusters:  # By position, since a column of the input may have taken the name.
        category = frame.columns[bool(table.ids) + len(table.columns) + list(table.extras).index("cluster")]
        frame[category] = frame[category].astype(str)
    if labels:
        name, values = distinct_names([*frame.columns, "label"])[-1], _for_all_rows(fitted, labels)
        frame[name] = np.array([*labels.names, None])[values] if labels.names else values
        category = category or name
    text = max(lengths, key=lambda name: lengths[name], default=None)
    return Viewer(frame[np.isfinite(frame[x])], x, y, text, category, options.port)


def _for_all_rows(fitted: Fitted, labels: Labels) -> Array:
    """The labels are those of the fit's rows. Rows that updates have placed have none."""
    if not fitted.has_grown:
        return labels.values
    parts = [
        labels.values[shard["start"] :][: shard["n_rows"]]
        if shard["rows"] == fitted.model["result"].key
        else np.full(shard["n_rows"], -1 if labels.names else np.nan, labels.values.dtype)
        for shard in fitted.pointer["shards"]
    ]
    return np.concatenate(parts)
