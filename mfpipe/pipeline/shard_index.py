"""Where the coordinates of each shard of a growing source are stored, and all of them as one output."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from mfpipe.arrays import Array
from mfpipe.io.views import spans
from mfpipe.io.writers.output_table import Kept, OutputTable
from mfpipe.pipeline.fitted import Fitted
from mfpipe.store import Checkpoint, Step
from mfpipe.store.files import Files

# A shard's `address` and `stamp`, the `ingest` and `rows` checkpoints that hold it, and its `start` and `n_rows` there.
type Entry = dict[str, Any]
type Part = tuple[Step, Checkpoint, int, slice]  # What holds ids and coordinates, a block of them, and its rows.


def entries(stamps: dict[str, str], counts: list[int], ingest: Checkpoint, rows: Checkpoint) -> list[Entry]:
    """For shards that were taken in together."""
    starts = itertools.accumulate(counts, initial=0)
    return [
        {"address": address, "stamp": stamp, "ingest": ingest.key, "rows": rows.key, "start": start, "n_rows": count}
        for (address, stamp), count, start in zip(stamps.items(), counts, starts, strict=False)
    ]


def id_type_of(ingest: Checkpoint) -> str | None:
    """The type in the input of ids that are held as text. Older stores do not say."""
    id_type: str | None = ingest.manifest["facts"].get("id_type")
    return id_type


def table_of_shards(result: Fitted, ledger: list[Entry], fitted: OutputTable) -> OutputTable:
    """The rows of all shards, with the columns of the fit's own table and `novelty`, which is 0 for fitted rows."""
    files = result.store.files
    parts = list(_parts(files, ledger))
    ingests = dict.fromkeys(entry["ingest"] for entry in ledger if entry["n_rows"])
    kinds = {ids.receipt(block)["arrays"].get("ids", [{"dtype": None}])[0]["dtype"] for ids, _, block, _ in parts}

    def column(name: str, number: int) -> Array:
        _, placed, block, rows = parts[number]
        found = placed.step("rows").read(block, name)
        return np.zeros(rows.stop - rows.start, np.float32) if found is None else found[rows]

    def cluster(number: int) -> Array:
        """A shard that was placed with other clusters, or with none, has -1."""
        _, placed, block, rows = parts[number]
        if placed.key == result.model["result"].key:
            return fitted.extras["cluster"](block)[rows]
        is_current = placed.manifest["facts"].get("clusters") == result.model["clusters"].key
        return column("cluster", number) if is_current else np.full(rows.stop - rows.start, -1, np.int32)

    def ids(number: int) -> Array:
        step, _, block, rows = parts[number]
        found = step.read(block, "ids")
        return (
            np.full(rows.stop - rows.start, "", "T")
            if found is None
            else found[rows].astype("T" if kinds != {"int64"} else "int64")
        )

    def kept(at: int, number: int) -> Array:
        step, _, block, rows = parts[number]
        return np.asarray(step.read(block, f"kept{at}")[rows])

    return OutputTable(
        fitted.name,
        sum(entry["n_rows"] for entry in ledger),
        len(parts),
        fitted.columns,
        partial(column, "embedding"),
        id_column=fitted.id_column,
        ids=ids if kinds != {None} else None,
        id_type=next(filter(None, (id_type_of(Checkpoint(files, key)) for key in ingests)), None),
        extras={name: cluster if name == "cluster" else partial(column, name) for name in (*fitted.extras, "novelty")},
        clusters=fitted.clusters,
        kept={title: Kept(partial(kept, at), each.type_name) for at, (title, each) in enumerate(fitted.kept.items())},
    )


def _parts(files: Files, ledger: list[Entry]) -> Iterator[Part]:
    for entry in (each for each in ledger if each["n_rows"]):
        ingest, rows = Checkpoint(files, entry["ingest"]), Checkpoint(files, entry["rows"])
        starts = np.arange(ingest["n_blocks"] + 1) * ingest["block_rows"]
        for block, low, high in spans(starts, entry["start"], entry["start"] + entry["n_rows"]):
            yield ingest.step("blocks"), rows, int(block), slice(int(low), int(high))
