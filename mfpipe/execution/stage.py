"""A stage is a plain function whose signature says all that its checkpoint depends on."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mfpipe.execution.cost import Cost, Size

# JSON values for the manifest. Those under "summary" are shown to the user, and "notes" are printed as they are.
# Those under "size" improve the Size from which later stages project their costs, "auto" settles options that
# were left to the data, and "findings" are problems with the embedding, by kind.
type Facts = dict[str, Any]


@dataclass(frozen=True)
class Stage:
    name: str
    version: int
    compute: Callable[..., Facts]
    needs: tuple[str, ...]
    options: tuple[str, ...]
    cost: Callable[[Size], Cost]
    fits: bool = False  # The last stage of a method.


def stage(
    version: int, cost: Callable[[Size], Cost], name: str | None = None
) -> Callable[[Callable[..., Facts]], Stage]:
    """Declare `def name(job, upstream_stage, ..., *, option, ...)` as a stage.

    The function receives the checkpoints of the stages that it names, and the settings that it names. Both go into
    its key, as does its own name, so it cannot depend on something that the key misses.
    Raise `version` whenever its output changes.

    Three more names may stand among the stages: `fit`, the last stage of the method; `table`, the input itself; and
    `model`, all the checkpoints so far. A stage that has not run is given as None.
    """

    def declare(compute: Callable[..., Facts]) -> Stage:
        _, *parameters = inspect.signature(compute).parameters.values()
        needs = tuple(each.name for each in parameters if each.kind is not each.KEYWORD_ONLY)
        options = tuple(each.name for each in parameters if each.kind is each.KEYWORD_ONLY)
        return Stage(name or compute.__name__, version, compute, needs, options, cost)

    return declare
