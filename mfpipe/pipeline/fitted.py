"""A named result in a store, and reading it back."""

import datetime
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from mfpipe.errors import InputError
from mfpipe.execution import Stage
from mfpipe.methods import find_method
from mfpipe.pipeline.runner import Runner
from mfpipe.settings import Resources, Settings
from mfpipe.stages.model import Model
from mfpipe.store import Checkpoint, DamageError, Step, Store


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
        pointer = {
            "settings": settings.model_dump(mode="json", exclude={"replace", "refit", *Resources.model_fields}),
            "used": sorted({"method", *(name for stage in stages for name in stage.options)}),
            "source": source,
            "shards": shards,
            "checkpoints": {
                name: checkpoint.key
                for name, checkpoint in runner.checkpoints.items()
                if name not in ("parse", "earlier_extend")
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

    @cached_property
    def model(self) -> Model:
        checkpoints = {name: Checkpoint(self.store.files, key) for name, key in self.pointer["checkpoints"].items()}
        return find_method(self.pointer["settings"]["method"]).model(checkpoints)

    @property
    def summary(self) -> dict[str, Any]:
        return self.pointer["summary"] | {"store": self.store.url, "path": self.address("embedding")}

    @property
    def blocks(self) -> Step:
        return self.model["result"].step("rows")

    @property
    def inputs(self) -> list[str | None]:
        """What no output may replace."""
        return [self.pointer["source"]["address"], self.pointer["settings"]["labels"], self.store.url]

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
