"""Read the input of a stored result again. Each block is checked against the checksum that the fit took."""

from typing import Any

from mfpipe.errors import InputError
from mfpipe.io.files import File
from mfpipe.io.table import Table
from mfpipe.pipeline.fitted import Fitted
from mfpipe.pipeline.intake import as_one_table
from mfpipe.pipeline.runner import Runner
from mfpipe.pipeline.transform import open_new_rows
from mfpipe.settings import InputOptions
from mfpipe.stages.input.one_hot import OneHotTable


def reopen(runner: Runner, fitted: Fitted, source: Any = None) -> Table:
    """The rows of the fit, without any shards that came later. `source` is for an input that was held in memory."""
    address, ingest, reading = fitted.pointer["source"]["address"], fitted.model["ingest"], InputOptions.parse({})
    if address is None and source is None:
        raise InputError("This needs the input, which was an array in memory. In Python, pass it again as source=.")
    own = [entry for entry in fitted.pointer["shards"] if entry["rows"] == fitted.pointer["checkpoints"]["result"]]
    if source is None and own:
        files = [File(fitted.moved_along(entry["address"])) for entry in sorted(own, key=lambda entry: entry["start"])]
        opened = open_new_rows(fitted, fitted.moved_along(address), reading, files)
    else:
        opened = open_new_rows(fitted, address if source is None else source, reading)
    table, _ = as_one_table(runner, opened)
    if table.n_rows != ingest["n_rows"]:
        raise InputError(
            f"{opened.name} has {table.n_rows:,} rows, but the fit had {ingest['n_rows']:,}. Fit it again."
        )
    categories = ingest.manifest["facts"].get("categories")
    return OneHotTable(table, categories) if categories else table
