"""A stage is a plain function whose signature says all that its checkpoint depends on."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

from mfpipe.execution.cost import Cost, Size

# JSON values for the manifest. Those under "summary" are shown to the user, and "notes" are printed as they are.
# Those under "size" improve the Size from which later stages project their costs, "auto" settles options that
# were left to the data, and "findings" are problems with the embedding, by kind.
type Facts = dict[str, Any]

_declared_names: set[str] = set()  # Of all stages whose modules have been imported.


@dataclass(frozen=True)
class Stage:
    name: str
    version: int
    compute: Callable[..., Facts]
    needs: tuple[str, ...]  # Upstream stages and other values, in the order that `compute` takes them.
    options: tuple[str, ...]
    cost: Callable[[Size], Cost]
    fits: bool = False  # The last stage of a method.
    optional: frozenset[str] = frozenset()  # The needs that may be absent.
    defaults: dict[str, Any] = field(default_factory=dict, compare=False)

    def chosen(self, options: dict[str, Any]) -> dict[str, Any]:
        """The options that `compute` is given, and that go into the key."""
        given = {name: options[name] for name in self.options}
        return {
            name: value for name, value in given.items() if name not in self.defaults or value != self.defaults[name]
        }


def stage(
    version: int, cost: Callable[[Size], Cost], name: str | None = None, more_options: tuple[str, ...] = ()
) -> Callable[[Callable[..., Facts]], Stage]:
    """Declare `def name(job, upstream_stage, ..., *, option, ...)` as a stage.

    The function receives the checkpoints of the stages that it names, and the settings that it names. Both go into
    its key, as does its own name, so it cannot depend on something that the key misses.
    Raise `version` whenever its output changes. An option at its parameter's default stays out of the key, so one can
    be added without outdating every store.

    Other names may stand among the stages: `fit`, the last stage of the method; `model`, all the checkpoints so far;
    and any value in the runner's context, such as `table`, the input itself. Each must be there when the stage runs,
    unless its parameter is annotated `X | None`.

    A function that several methods share can take `more_options`, which only some of them have, as `**keywords`.
    """

    def declare(compute: Callable[..., Facts]) -> Stage:
        _job, *parameters = inspect.signature(compute).parameters.values()
        upstream = [each for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        options = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
        declared = Stage(
            name or compute.__name__,
            version,
            compute,
            needs=tuple(each.name for each in upstream),
            options=(*options, *more_options),
            cost=cost,
            optional=frozenset(each.name for each in upstream if type(None) in get_args(each.annotation)),
            defaults={each.name: each.default for each in parameters if each.default is not each.empty},
        )
        _declared_names.add(declared.name)
        return declared

    return declare


def require_upstream(stages: Sequence[Stage], given: Iterable[str]) -> None:
    """Raise LookupError unless each stage, run in this order, finds its needs among those `given` or made before it.

    An optional need may be absent, but must still be the name of some stage, or a misspelling would pass as None.
    """
    available = set(given)
    for each in stages:
        for need in each.needs:
            if need in available or (need in each.optional and need in _declared_names):
                continue
            problem = "has not run before it" if need in _declared_names else "is the name of no stage or given value"
            raise LookupError(
                f"The stage {each.name!r} needs {need!r}, which {problem}. It can have: {', '.join(sorted(available))}."
            )
        available |= {each.name, "fit"} if each.fits else {each.name}
