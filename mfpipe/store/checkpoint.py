"""All that one stage computed from given inputs: its steps, and last of all a manifest."""

import contextlib
import hashlib
import json
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from mfpipe.store.files import DamageError, Files
from mfpipe.store.step import Step

KEY = re.compile(r"[\w-]+-[0-9a-f]{24}")


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Checkpoint:
    """An address. `checkpoint["recall"]` is a fact from the manifest, and `checkpoint.step("rows")` a step."""

    files: Files
    key: str

    @classmethod
    def keyed(cls, files: Files, stage: str, *recipe: Any) -> Self:
        """The checkpoint of a stage, keyed by all that decides its content."""
        return cls(files, f"{stage}-{digest(recipe)[:24]}")

    @classmethod
    def holding(cls, files: Files, path: str) -> Self | None:
        """The checkpoint that a path in the store belongs to."""
        folder, key, *_ = f"{path}/".split("/")
        return cls(files, key) if folder == "checkpoints" else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Checkpoint, (self.files, self.key)

    @property
    def path(self) -> str:
        return f"checkpoints/{self.key}"

    @property
    def stage(self) -> str:
        return self.key.rpartition("-")[0]

    @property
    def finished(self) -> bool:
        return self._load("manifest.json") is not None

    @property
    def ever_finished(self) -> bool:
        """Whether it has a manifest, whole or not."""
        return "manifest.json" in self.files.names(self.path)

    def step(self, name: str) -> Step:
        return Step(self.files, f"{self.path}/{name}")

    def steps(self) -> dict[str, Step]:
        """The steps that have written anything."""
        return {name: self.step(name) for name in self.files.folders(self.path)}

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """`facts` that the stage returned, the number of blocks in each of its `steps`, and a `digest` of them all."""
        manifest = self.files.load(f"{self.path}/manifest.json")
        if manifest is None:
            raise DamageError(f"{self.path}/manifest.json", self.files.url)
        return dict(manifest)

    def __getitem__(self, fact: str) -> Any:
        return self.manifest["facts"][fact]

    def is_whole(self, inputs: list[str]) -> bool:
        """Whether it was finished, from upstream checkpoints with these digests, and no damage has been seen since."""
        manifest = self._load("manifest.json")
        return manifest is not None and manifest["inputs"] == inputs and not self._suspect

    @property
    def is_sound(self) -> bool:
        """Whether it was finished, from whatever inputs, and no damage has been seen since."""
        return self.finished and not self._suspect

    def begin(self, inputs: list[str]) -> bool:
        """Make whatever is stale or damaged stop counting as done. Returns whether there is work to resume."""
        if self._load("inputs.json") != inputs:
            self.clear()
            self.files.save(f"{self.path}/inputs.json", inputs)
            return False
        if self._suspect and self._load("damaged.json") != "swept":
            for step in self.steps().values():
                for block in step.finished():
                    if step.damage(block):
                        step.discard(block)
            # Only once, since freed arrays look damaged too: a repair that is cut off must keep what it has done.
            self.files.save(f"{self.path}/damaged.json", "swept")
        return True

    def finish(self, inputs: list[str], steps: dict[str, int], facts: dict[str, Any]) -> bool:
        """Write the manifest and free all other steps.

        Returns False, with nothing left, if a repair gave other bytes than the first run did. That takes another
        machine's rounding, but then old and new blocks may not agree on which rows they hold.
        """
        blocks = [self.step(name).digest(block) for name, count in steps.items() for block in range(count)]
        manifest = {"inputs": inputs, "steps": steps, "facts": facts, "digest": digest([blocks, facts])}
        earlier = self._load("manifest.json")
        if earlier is not None and earlier["digest"] != manifest["digest"]:
            self.clear()
            return False
        self.files.save(f"{self.path}/manifest.json", manifest)
        for name in set(self.files.names(self.path)) - {*steps, "manifest.json", "inputs.json"}:
            self.files.tidy(f"{self.path}/{name}")
        return True

    def report_damage(self) -> None:
        """Ask the next run that needs this checkpoint to repair it. A reader may do so, if it can write."""
        with contextlib.suppress(OSError):
            self.files.save(f"{self.path}/damaged.json", True)

    def damage(self) -> list[str]:
        """Read all of a finished checkpoint, and list the files that are not whole."""
        try:
            blocks = [
                (self.step(name), block) for name, count in self.manifest["steps"].items() for block in range(count)
            ]
        except DamageError as damage:
            return [damage.path]
        return [path for step, block in blocks if (path := step.damage(block))]

    def clear(self) -> None:
        # In this order, so that a crash half-way leaves nothing that counts as done.
        for path in (f"{self.path}/manifest.json", f"{self.path}/inputs.json", self.path):
            self.files.remove(path)

    @property
    def _suspect(self) -> bool:
        return self.files.exists(f"{self.path}/damaged.json")

    def _load(self, name: str) -> Any:
        with contextlib.suppress(DamageError):
            return self.files.load(f"{self.path}/{name}")
