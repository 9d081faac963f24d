"""What a fit is given for each row, beside the input: labels, supervision and starting coordinates."""

import hashlib
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfpipe.addresses import Address
from mfpipe.arrays import Array, dense
from mfpipe.errors import InputError
from mfpipe.execution import Monitor
from mfpipe.io.labels import Labels, load_labels
from mfpipe.io.sources import Source
from mfpipe.io.table import Stream
from mfpipe.pipeline.export import table_of
from mfpipe.pipeline.fitted import Fitted
from mfpipe.pipeline.intake import open_input
from mfpipe.pipeline.runner import Runner
from mfpipe.pipeline.transform import transform
from mfpipe.settings import STARTS, InputOptions, Settings
from mfpipe.stages.input.ingest import content_hash
from mfpipe.stages.input.labels import hash_labels, labels
from mfpipe.store import Store

type InMemory = Mapping[str, Any]  # Arrays or results, by the option that they were given as.

FROM_MEMORY = "(from memory)"  # What the settings record in their place.


@dataclass(frozen=True)
class Given:
    """Each is read once the input has been taken in, so that its rows can be checked against the input's."""

    source: Any
    opened: Source
    settings: Settings
    in_memory: InMemory

    def keep_labels(self, runner: Runner) -> None:
        if (found := self._labels(runner, "labels")) is not None:
            runner.context["given_labels"], runner.options["labels_hash"] = found, hash_labels(found)
            runner.run(labels)

    def offer_to_layout(self, runner: Runner) -> None:
        """For the stages `targets` and `initial`, whose keys take these hashes."""
        if (found := self._labels(runner, "supervise")) is not None:
            runner.context["given"]["supervise"], runner.options["targets_hash"] = found, hash_labels(found)
        if self.settings.init not in STARTS:
            points = runner.context["given"]["init"] = np.ascontiguousarray(self._start(runner), np.float64)
            runner.options["start_hash"] = hashlib.sha256(points.data).hexdigest()
            if len(points) != (n_rows := runner.checkpoints["ingest"]["n_rows"]):
                raise InputError(
                    f"--init has {len(points):,} rows, but the input has {n_rows:,}. Give coordinates for each row."
                )

    def _labels(self, runner: Runner, option: str) -> Labels | None:
        spec = self.in_memory.get(option, getattr(self.settings, option) or None)
        if spec is None:
            return None
        n_rows = runner.checkpoints["ingest"]["n_rows"]
        return load_labels(self.source, spec, self.settings, n_rows, self.opened.files, f"--{option}")

    def _start(self, runner: Runner) -> Array:
        given = self.in_memory.get("init", self.settings.init)
        if isinstance(given, str):
            if given in runner.store.names():
                given = Fitted.open(runner.store, given)
            elif "://" not in given and not os.path.exists(os.path.expanduser(given)):
                choices = ", ".join([*STARTS, *runner.store.names()])
                raise InputError(f"--init {str(Address(given))!r} is no file, and not one of: {choices}.")
        return self._from_result(runner, given) if isinstance(given, Fitted) else _read_whole(given)

    def _from_result(self, runner: Runner, earlier: Fitted) -> Array:
        """Other rows with the same columns are placed by the earlier result. Otherwise its rows stand for these."""
        ingest = runner.checkpoints["ingest"]
        is_same = earlier.pointer["source"]["content"] == content_hash(runner.options["survey"])
        if is_same or any(earlier.summary[name] != ingest[name] for name in ("columns", "n_columns")):
            table = table_of(earlier)
            return np.concatenate(list(table.parts(table.values)))
        reading = InputOptions.parse(self.settings.model_dump(include={"memory", "workers", "key", "invalid"}))
        with tempfile.TemporaryDirectory() as scratch:
            return transform(earlier, self.source, Store.at(scratch), reading, Monitor(), None).arrays["values"]


def _read_whole(source: Any) -> Array:
    """The numbers in a file or an array. Of a table that mfpipe wrote, the coordinates come first."""
    parts = []
    for shard in open_input(np.asarray(source) if isinstance(source, list) else source, InputOptions.parse({})).shards:
        parts += (
            [batch.rows for batch in shard.batches()] if isinstance(shard, Stream) else [shard.read(0, shard.n_rows)]
        )
    return np.concatenate([dense(part) for part in parts])
