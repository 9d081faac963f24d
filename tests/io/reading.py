"""Take an input in as a fit does, and stop there."""

from types import SimpleNamespace

import numpy as np

from mfpipe.arrays import dense
from mfpipe.execution import Monitor
from mfpipe.io.sources import open_source
from mfpipe.pipeline.intake import take_in
from mfpipe.pipeline.runner import running
from mfpipe.settings import GraphOptions
from mfpipe.store import Store


def taken(source, **options):
    settings = GraphOptions.parse(options)
    opened = open_source(source, settings)
    with running(Store.at("store.zarr"), settings, Monitor()) as runner:
        runner.repairing(lambda: take_in(runner, opened, settings))
        table = runner.context["table"]
        stored, ids = table.read(0, table.n_rows), table.ids(0, table.n_rows)
        ids = None if ids is None else ids.tolist()
        return SimpleNamespace(table=table, stored=stored, rows=dense(stored), ids=ids, **runner.summary())


def streamed(path, **options):
    """What a parsed format's reader gives, with no store."""
    stream = open_source(path, GraphOptions.parse(options)).first
    batches = list(stream.batches())
    return SimpleNamespace(
        rows=np.concatenate([batch.rows for batch in batches]),
        ids=stream.id_column and [each for batch in batches for each in batch.ids.tolist()],
        fault=next((batch.fault for batch in batches if batch.fault), None),
        columns=stream.columns,
        notes=stream.notes,
    )
