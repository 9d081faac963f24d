"""Take an input in as a fit does, and stop there."""

from types import SimpleNamespace

import numpy as np

from mfpipe.arrays import dense, stack
from mfpipe.execution import Monitor
from mfpipe.io.sources import open_source
from mfpipe.io.table import Table
from mfpipe.io.views import Copied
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


def streamed(source, **options):
    """What the readers of an input's shards give, with no store."""
    shards = open_source(source, GraphOptions.parse(options)).shards
    first = shards[0]
    batches = [batch for shard in shards for batch in (Copied(shard) if isinstance(shard, Table) else shard).batches()]
    stored = stack([batch.rows for batch in batches])
    return SimpleNamespace(
        layout=first,
        stored=stored,
        rows=dense(stored),
        ids=first.id_column and [each for batch in batches for each in batch.ids.tolist()],
        texts={
            title: np.concatenate([batch.texts[title] for batch in batches]).tolist() for title in first.text_columns
        },
        fault=next((batch.fault for batch in batches if batch.fault), None),
        columns=first.columns,
        notes=first.notes,
    )
