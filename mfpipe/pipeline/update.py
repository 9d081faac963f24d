"""Keep a result up to date with a folder of shards that grows."""

import dataclasses
from typing import Any

import fsspec

from mfpipe.errors import InputError
from mfpipe.execution import Monitor, Stage
from mfpipe.io.columns import quoted
from mfpipe.io.files import File
from mfpipe.io.shards import list_shards
from mfpipe.io.sources import Source, address_of, open_source
from mfpipe.io.writers.destination import check_output
from mfpipe.io.writers.formats import WRITERS
from mfpipe.pipeline.clustering import cluster_with
from mfpipe.pipeline.export import table_of, write_table
from mfpipe.pipeline.fit import fit_with
from mfpipe.pipeline.fitted import Fitted
from mfpipe.pipeline.recipes import ALWAYS_USED, stages_of
from mfpipe.pipeline.runner import Runner, running
from mfpipe.pipeline.shard_index import Entry, entries, table_of_shards
from mfpipe.pipeline.transform import apply, open_new_rows
from mfpipe.settings import UpdateOptions, flag
from mfpipe.stages.placement.transform import drift, drift_warning, place
from mfpipe.store import Checkpoint, DamageError, Store
from mfpipe.store.checkpoint import digest


def update_result(
    source: str, store: Store, settings: UpdateOptions, monitor: Monitor, output: str | None = None
) -> dict[str, Any]:
    """Fit if there is no result, or if asked to refit. Otherwise place each new or changed shard, once."""
    stages = stages_of(settings)
    if output:
        check_output(output, WRITERS, [address_of(source), store.url, *settings.other_inputs.values()])
    with running(store, settings, monitor) as runner:
        update = _Update(runner, stages, source, settings)
        return runner.repairing(lambda: update.run(output))


def _keys_of(fitted: Fitted) -> set[str]:
    """Of the checkpoints that hold the shards' ids and coordinates."""
    return {entry[name] for entry in fitted.pointer["shards"] for name in ("ingest", "rows")}


def _is_outdated(entry: Entry | None, stamp: str, damaged: set[str]) -> bool:
    return entry is None or entry["stamp"] != stamp or not damaged.isdisjoint([entry["ingest"], entry["rows"]])


class _Update:
    def __init__(self, runner: Runner, stages: list[Stage], source: str, settings: UpdateOptions) -> None:
        self.runner, self.stages, self.source, self.settings = runner, stages, source, settings
        self.placed: dict[str, dict[str, Any]] = {}
        self.waiting: dict[str, str] = {}  # Shards that cannot be read yet, and why.
        self.refitted = self.postponed = False

    def run(self, output: str | None) -> dict[str, Any]:
        listing = list_shards(self.source)
        files = {address_of(file.url) or "": file for file in listing.shards}
        fitted = self._fitted(files)
        if self.settings.wants_clusters and not self.refitted:
            fitted = cluster_with(self.runner, fitted, self.settings, self.settings.seed)
        removed = sorted({entry["address"] for entry in fitted.pointer["shards"]} - set(files))
        fitted = self._place_all(fitted, files)
        mended: set[str] = set()
        while output:
            try:
                self._write(fitted, output)
                break
            except DamageError as damage:
                culprit = Checkpoint.holding(self.runner.store.files, damage.path)
                if not culprit or culprit.key not in _keys_of(fitted) - mended:
                    raise
                self.runner.monitor.say(f"{damage.path} is damaged or missing. Placing its shards again.")
                culprit.report_damage()
                mended.add(culprit.key)
                fitted = self._place_all(fitted, files)
        summary = self._summary(fitted, removed)
        return summary | {"notes": summary["notes"] + listing.notes}

    def _place_all(self, fitted: Fitted, files: dict[str, File]) -> Fitted:
        """Place the shards that are new or changed, and those whose stored rows have been found damaged."""
        known = {entry["address"]: entry for entry in fitted.pointer["shards"]}
        damaged = {key for key in _keys_of(fitted) if not Checkpoint(self.runner.store.files, key).is_sound}
        for address, file in files.items():
            before = known.get(address)
            if address not in self.waiting and _is_outdated(before, stamp := file.stamp(), damaged):
                known |= self._place(fitted, file, address, stamp, before)
                fitted = self._record(fitted, shards=list(known.values()))
        return self._record(fitted, shards=[known[address] for address in files if address in known])

    def _fitted(self, files: dict[str, File]) -> Fitted:
        settings, store = self.settings, self.runner.store
        pointer = store.pointer(settings.result_name)
        same_source = pointer is not None and pointer["source"]["address"] == address_of(self.source)
        if pointer and not same_source and not settings.replace:
            raise InputError(
                f"The result {settings.result_name!r} was fitted on {pointer['source']['address'] or 'an array'}. "
                "Pass --replace to fit anew, or use `mfpipe transform` to place these rows with it."
            )
        earlier = Fitted(store, pointer) if pointer and same_source else None
        if earlier and (self.refitted or not settings.refit):
            self._require_same_settings(earlier)
            return earlier
        for address, file in files.items():
            try:
                open_source(file.url, settings)
            except InputError as error:
                self.waiting[address] = str(error)
        if earlier and any(entry["n_rows"] and entry["address"] in self.waiting for entry in earlier.pointer["shards"]):
            self.postponed = True  # A refit would lose those rows, or leave them in coordinates that no longer hold.
            return earlier
        ready = [file for address, file in files.items() if address not in self.waiting]
        opened = Source(self.source, settings, ready or None)
        fitted = fit_with(self.runner, self.stages, opened, self.source, settings, earlier)
        self.refitted = True
        return fitted

    def _require_same_settings(self, fitted: Fitted) -> None:
        now, then = self.settings.model_dump(mode="json"), fitted.options
        compared = {"method", "key", "columns", "keep", "categorical", "transpose"}
        for name in sorted(self.settings.model_fields_set - (ALWAYS_USED - compared)):
            as_given = fitted.pointer["settings"].get(name, type(self.settings).model_fields[name].default)
            if now[name] not in (as_given, used := then.get(name, as_given)):
                raise InputError(
                    f"The result was fitted with {flag(name)} {used}, not {now[name]}. Pass --refit to change it."
                )

    def _place(self, fitted: Fitted, file: File, address: str, stamp: str, before: Entry | None) -> dict[str, Entry]:
        """A shard that cannot be read may be half-written. It keeps what it had, and is tried again on the next run."""
        runner = self.runner
        try:
            opened = open_new_rows(fitted, file.url, self.settings)
            if not opened.first.n_rows:
                return {address: entries({address: stamp}, [0], fitted.model["ingest"], fitted.model["result"])[0]}
            if (name := fitted.summary["id_column"]) is not None and opened.first.id_column is None:
                raise InputError(f'{opened.name} has no column "{name}", which names the rows of the others. Add it.')
            if fitted.options["keep"] and not opened.reading.keep:
                raise InputError(f"{opened.name} lacks a column of --keep: {quoted(fitted.options['keep'])}. Add it.")
            apply(runner, fitted, opened, place)
        except InputError as error:
            self.waiting[address] = str(error)
            return {}
        ingest, rows = runner.checkpoints["ingest"], runner.checkpoints["place"]
        if not before or before["rows"] != rows.key:  # Otherwise it was only touched.
            self.placed[address] = rows.manifest["facts"]
        return {address: entries({address: stamp}, [ingest["n_rows"]], ingest, rows)[0]}

    def _record(self, fitted: Fitted, **changes: Any) -> Fitted:
        return fitted.changed(**changes).recorded(self.runner)

    def _write(self, fitted: Fitted, output: str) -> None:
        """Unless this very file already holds these very rows."""
        content = [[entry[key] for key in ("rows", "start", "n_rows")] for entry in fitted.pointer["shards"]]
        content += [[fitted.model["cluster_column"].key]] if fitted.is_clustered else []

        def state() -> str | None:
            fs, path = fsspec.url_to_fs(output, use_listings_cache=False)
            return digest([content, path, File(output).stamp()]) if fs.exists(path) else None

        if state() is None or state() != fitted.pointer.get("written"):
            write_table(output, table_of_shards(fitted, fitted.pointer["shards"], table_of(fitted)))
            self._record(fitted, written=state())

    def _summary(self, fitted: Fitted, removed: list[str]) -> dict[str, Any]:
        found, n_placed = drift(list(self.placed.values())), sum(each["n_placed"] for each in self.placed.values())
        notes = [f"Not placed, and to be tried again: {reason}" for reason in self.waiting.values()]
        if self.postponed:
            notes.append("The refit was put off, since it would lose the rows of a shard that cannot be read now.")
        if found["drifted"]:
            notes.append(f"{drift_warning(found)} Consider --refit.")
        return {
            "name": self.settings.result_name,
            "fitted": self.refitted,
            "n_rows": sum(entry["n_rows"] for entry in fitted.pointer["shards"]),
            "n_shards": len(fitted.pointer["shards"]),
            "n_placed": n_placed,
            "placed": list(self.placed),
            "waiting": list(self.waiting),
            "removed": removed,
            "drift": found,
            "stages": [dataclasses.asdict(report) for report in self.runner.reports.values()],
            "findings": fitted.summary["findings"],
            "notes": [*fitted.summary["notes"], *notes] if self.refitted else notes,
        }
