"""A named result in a store, and reading it back."""

import contextlib
import dataclasses
import datetime
import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from mfpipe.addresses import Address
from mfpipe.errors import InputError
from mfpipe.execution import Stage
from mfpipe.io.fingerprints import KnownInput, fingerprint
from mfpipe.io.labels import labels_file
from mfpipe.io.writers.destination import Protected
from mfpipe.methods import find_method
from mfpipe.pipeline.runner import Runner
from mfpipe.settings import PrepareOptions, Resources, Settings
from mfpipe.stages.placement.model import Model
from mfpipe.store import Checkpoint, DamageError, Step, Store

CLUSTERING = ("clusters", "cluster_column")  # The stages whose checkpoints a result gets when it is clustered.


@dataclass(frozen=True)
class Fitted:
    """It holds checkpoint keys, not the name, so it stays the same when the name is given to another fit."""

    store: Store
    pointer: dict[str, Any]

    @classmethod
    def of(
        cls, runner: Runner, settings: Settings, source: dict[str, Any], shards: list[Any], stages: list[Stage]
    ) -> Self:
        about = {
            "name": settings.result_name,
            "method": settings.method,
            "n_components": runner.options["n_components"],
        }
        recorded = settings.model_dump(mode="json", exclude={"replace", "refit", *Resources.model_fields})
        labels_address = _lasting_address(settings.labels)
        others = [_lasting_address(given) for given in settings.other_inputs.values()]
        files = filter(None, [*(shard["address"] for shard in shards), *others])
        pointer = {
            "settings": recorded | {name: str(Address(given)) for name, given in settings.other_inputs.items()},
            "settled": runner.options["settled"],
            "used": sorted({"method", *(name for stage in stages for name in stage.options)}),
            "source": source,
            "shards": shards,
            "labels_file": labels_address,
            "fingerprints": {address: found for address in files if (found := fingerprint(address))},
            "fitted_in": None if "://" in runner.store.url else os.path.realpath(runner.store.url),
            "checkpoints": {
                name: checkpoint.key
                for name, checkpoint in runner.checkpoints.items()
                if name not in ("parse", "earlier_extend", *CLUSTERING)
            },
            "finished": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            "summary": about | runner.summary(),
        }
        return cls(runner.store, pointer)

    @classmethod
    def open(cls, store: Store, name: str | None) -> Self:
        names = store.require().names()
        if not names:
            raise InputError(f"{store.url} holds no finished result. Make one with `mfpipe run`.")
        if name is None and len(names) == 1:
            name = names[0]
        if name not in names:
            problem = "several results" if name is None else f"no result named {name!r}"
            raise InputError(f"{store.url} holds {problem}. Pass --name with one of: {', '.join(names)}.")
        return cls(store, store.pointer(name) or {})

    def latest(self) -> Self:
        """With any shards, clusters and explanation that this very fit has got in the store since it was opened."""
        return dataclasses.replace(self, pointer=self._in_the_store() or self.pointer)

    def changed(self, **changes: Any) -> Self:
        return dataclasses.replace(self, pointer=self.pointer | changes)

    def with_earlier_analyses(self) -> Self:
        """A run that only repeats this fit must not lose its clusters and explanation, unless they are damaged."""
        then = self._in_the_store() or {"checkpoints": {}}
        keys = {name: key for name, key in then["checkpoints"].items() if name in CLUSTERING}
        if not all(Checkpoint(self.store.files, key).is_sound for key in keys.values()):
            return self
        analyses = {name: then[name] for name in ("clusters", "explanation") if name in then}
        return self.changed(checkpoints=self.pointer["checkpoints"] | keys, **analyses)

    def recorded(self, runner: Runner) -> Self:
        """Store the changes, if the name still stands for this fit and the runner may write."""
        if runner.can_write and self._in_the_store() not in (None, self.pointer):
            runner.lease.confirm()
            self.store.publish(self.pointer["summary"]["name"], self.pointer)
        return self

    def _in_the_store(self) -> dict[str, Any] | None:
        with contextlib.suppress(DamageError):
            pointer = self.store.pointer(self.pointer["summary"]["name"])
            if pointer and pointer["checkpoints"]["result"] == self.pointer["checkpoints"]["result"]:
                return pointer
        return None

    @property
    def is_clustered(self) -> bool:
        return "clusters" in self.pointer

    @property
    def cluster_names(self) -> list[str] | None:
        """If the clusters are labels that were spread."""
        names: list[str] | None = self.pointer.get("clusters", {}).get("names")
        return names

    @property
    def is_of_a_sample(self) -> bool:
        summary = self.pointer["summary"]
        return bool(summary["n_fitted"] + summary["n_invalid"] < summary["n_rows"])

    @cached_property
    def model(self) -> Model:
        checkpoints = {name: Checkpoint(self.store.files, key) for name, key in self.pointer["checkpoints"].items()}
        return find_method(self.pointer["settings"]["method"]).model(checkpoints)

    @property
    def options(self) -> dict[str, Any]:
        """The settings, with those that were left to the data as they turned out. An older fit prepared nothing."""
        unprepared = {name: field.default for name, field in PrepareOptions.model_fields.items()}
        settled = self.pointer.get("settled", {"normalize": "none", "scale": "none"})
        return unprepared | self.pointer["settings"] | settled

    @property
    def found_raw_counts(self) -> bool:
        """Whether it normalised its input unasked."""
        return bool(self.options["normalize"] == "counts" and self.pointer["settings"]["normalize"] == "auto")

    @property
    def summary(self) -> dict[str, Any]:
        clusters = {"n_clusters": self.pointer["clusters"]["n_clusters"]} if self.is_clustered else {}
        return self.pointer["summary"] | clusters | {"store": self.store.url, "path": self.address("embedding")}

    @property
    def blocks(self) -> Step:
        return self.model["result"].step("rows")

    @property
    def inputs(self) -> list[Protected]:
        """What no output may replace: the inputs where they were, and wherever they have moved."""
        pointer, fingerprints = self.pointer, self.pointer.get("fingerprints", {})
        places = [pointer["source"]["address"], self.labels_address or pointer["settings"]["labels"]]
        files = {*fingerprints, *(shard["address"] for shard in pointer["shards"])}
        known = [KnownInput(each, fingerprints.get(each)) for each in sorted(files) if "://" not in each]
        return [*places, self.store.url, *(self.moved_along(each) for each in places if each), *known]

    @property
    def labels_address(self) -> str | None:
        """The file that the fit's labels came from, if it can be opened again."""
        if "labels_file" in self.pointer:
            return self.pointer["labels_file"]
        given = self.pointer["settings"]["labels"]  # All that an older store has. A relative path has lost its start.
        return _lasting_address(given) if given and os.path.isabs(given) else None

    def moved_along(self, address: str) -> str:
        """Where a path is now, if it has gone and the store has moved too, as when a project's folder is renamed."""
        then = self.pointer.get("fitted_in")
        if not then or "://" in self.store.url or not os.path.isabs(address) or os.path.exists(address):
            return address
        return os.path.normpath(os.path.join(os.path.realpath(self.store.url), os.path.relpath(address, then)))

    @property
    def has_grown(self) -> bool:
        """Whether updates have changed the rows since the fit."""
        shards = self.pointer["shards"]
        fitted = sum(each["n_rows"] for each in shards if each["rows"] == self.pointer["checkpoints"]["result"])
        return bool(shards) and not fitted == sum(each["n_rows"] for each in shards) == self.summary["n_rows"]

    def address(self, array: str) -> str:
        return f"{self.store.url}/{self.blocks.path}/{array}"

    def check(self) -> None:
        """Raise DamageError unless the result's own arrays are whole."""
        for path in self.model["result"].damage():
            raise DamageError(path)


def _lasting_address(labels: str | None) -> str | None:
    """Of a file of labels, from any folder. A URL that needs credentials has none, since those are never stored."""
    file = labels_file(labels) if labels else None
    if file is None or Address(file.url).has_credentials:
        return None
    return os.path.abspath(file.local_path) if file.local_path else file.name
