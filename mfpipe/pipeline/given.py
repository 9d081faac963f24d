"""What a fit is given for each row, beside the input: labels, supervision and starting coordinates."""

import hashlib
import itertools
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfpipe.addresses import Address
from mfpipe.arrays import Array, Rows, dense
from mfpipe.errors import InputError
from mfpipe.execution import Monitor
from mfpipe.io.labels import Labels, load_labels
from mfpipe.io.sources import Source
from mfpipe.io.table import Table
from mfpipe.io.views import Copied
from mfpipe.pipeline.export import table_of, whole_table
from mfpipe.pipeline.fitted import Fitted
from mfpipe.pipeline.intake import open_input
from mfpipe.pipeline.runner import Runner
from mfpipe.pipeline.transform import transform
from mfpipe.settings import STARTS, InputOptions, Settings
from mfpipe.stages.input.ingest import content_hash
from mfpipe.stages.input.labels import hash_labels, labels
from mfpipe.store import Store

type InMemory = Mapping[str, Any]  # Arrays or results, by the option that they were given as.

READING = {"memory", "workers", "key", "invalid", "delimiter", "header", "transpose"}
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
        if self.settings.init in STARTS:
            return
        points, runner.options["start_hash"] = self._start(runner)
        runner.context["given"]["init"] = points
        if len(points) != (n_rows := runner.checkpoints["ingest"]["n_rows"]):
            raise InputError(
                f"--init has {len(points):,} rows, but the input has {n_rows:,}. Give coordinates for each."
            )

    def _labels(self, runner: Runner, option: str) -> Labels | None:
        spec = self.in_memory.get(option, getattr(self.settings, option) or None)
        if spec is None:
            return None
        n_rows = runner.checkpoints["ingest"]["n_rows"]
        return load_labels(self.source, spec, self.settings, n_rows, self.opened.files, f"--{option}")

    def _start(self, runner: Runner) -> tuple[Array, str]:
        """The coordinates, and their hash."""
        given, n_axes = self.in_memory.get("init", self.settings.init), self.settings.n_components
        if isinstance(given, str):
            if given in runner.store.names():
                given = Fitted.open(runner.store, given)
                if given.options.get("init") == self.settings.init == self.settings.result_name and _is_of_the_input(
                    given, runner
                ):
                    # It has replaced the result that it started from. A repeat starts where it did, and so is reused.
                    return given.model["initial"].step("points").read_once(0, "points"), given.model["initial"]["hash"]
            elif "://" not in given and not os.path.exists(os.path.expanduser(given)):
                choices = ", ".join([*STARTS, *runner.store.names()])
                raise InputError(f"--init {str(Address(given))!r} is no file, and not one of: {choices}.")
        parts = self._from_result(runner, given) if isinstance(given, Fitted) else _batches(given)
        points = np.concatenate(
            [dense(part)[:, : None if n_axes == "auto" else n_axes].astype(np.float64, order="C") for part in parts]
        )
        return points, hashlib.sha256(points.data).hexdigest()

    def _from_result(self, runner: Runner, earlier: Fitted) -> Iterator[Array]:
        """Other rows with the same columns are placed by the earlier result. Otherwise its rows stand for these."""
        ingest = runner.checkpoints["ingest"]
        if _is_of_the_input(earlier, runner):
            yield from (table := table_of(earlier)).parts(table.values)
        elif any(earlier.summary[name] != ingest[name] for name in ("columns", "n_columns")):
            yield from (table := whole_table(earlier)).parts(table.values)
        else:
            reading = InputOptions.parse(self.settings.model_dump(include=READING, exclude_unset=True))
            with tempfile.TemporaryDirectory(prefix="mfpipe-") as scratch:
                arguments = Store.at(scratch), reading, Monitor(), None, self.opened.files
                yield transform(earlier, self.source, *arguments).arrays["values"]


def _is_of_the_input(fitted: Fitted, runner: Runner) -> bool:
    return bool(fitted.pointer["source"]["content"] == content_hash(runner.options["survey"]))


def _batches(source: Any) -> Iterator[Rows]:
    """The numbers in a file or an array. If columns are named as mfpipe names axes, only those count."""
    source = np.asarray(source) if isinstance(source, list) else source
    opened = open_input(source, InputOptions.parse({}))
    names = opened.first.columns or []
    if stem := next((name.removesuffix("1") for name in names if name.endswith("_1")), None):
        axes = list(itertools.takewhile(names.__contains__, (f"{stem}{axis}" for axis in itertools.count(1))))
        opened = open_input(source, InputOptions.parse({"columns": axes}))
    for shard in opened.shards:
        yield from (batch.rows for batch in (Copied(shard) if isinstance(shard, Table) else shard).batches())
