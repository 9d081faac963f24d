"""What a fit would do and take, without doing it."""

import contextlib
from functools import partial
from typing import Any

from mfpipe.execution import Monitor, Stage
from mfpipe.execution.cost import Limits
from mfpipe.pipeline.budget import disk_bytes, refusal
from mfpipe.pipeline.fit import as_before
from mfpipe.pipeline.given import Given
from mfpipe.pipeline.intake import estimated_shape, intake_stages, likely_preparation, open_input, take_in
from mfpipe.pipeline.recipes import stages_of
from mfpipe.pipeline.runner import Runner, executor_for
from mfpipe.settings import Settings, flag
from mfpipe.store import Checkpoint, Store
from mfpipe.store.patience import patiently


class _NotStoredError(Exception):
    """The first stage that would have to be computed."""


class _Lookup(Runner):
    """Follows a fit for as long as it would reuse checkpoints. It reads the input to hash it, and writes nothing."""

    def _compute(self, stage: Stage, checkpoint: Checkpoint, *_: Any) -> Any:
        raise _NotStoredError(checkpoint)


def plan(source: Any, store: Store, settings: Settings, monitor: Monitor) -> dict[str, Any]:
    opened = open_input(source, settings)
    shape = patiently(partial(estimated_shape, opened, settings.model_dump()))
    stages, begun = [*patiently(partial(intake_stages, opened)), *stages_of(settings)], None
    with contextlib.closing(executor_for(settings, monitor)) as executor:
        lookup = _Lookup(store, executor, Monitor())
        lookup.options, lookup.shape = settings.model_dump(), shape
        lookup.options |= patiently(partial(likely_preparation, opened, lookup.options))
        lookup.require_device(settings.device)
        if store.exists():
            try:
                patiently(partial(take_in, lookup, opened, as_before(store, source, settings, is_refit=False)))
                Given(source, opened, settings, {}).offer_to_layout(lookup)
                lookup.walk(stages_of(settings))
            except _NotStoredError as missing:
                begun = missing.args[0]
    size, to_do = lookup.size, [stage for stage in stages if stage.name not in lookup.checkpoints]
    rows = []
    for stage in stages:
        cost, reused = stage.cost(size), stage not in to_do
        limits = Limits.within(size, cost)
        resumed = not reused and stage is to_do[0] and begun is not None and bool(begun.steps())
        rows.append(
            {
                "name": stage.name,
                "status": "reused" if reused else "resumed" if resumed else "computed",
                "why": _why(stage, to_do, resumed, store, settings),
                "path": "" if reused else cost.path,
                "tasks_at_once": limits.tasks,
                "peak_memory_bytes": 0 if reused else limits.peak(size, cost),
                "disk_bytes": 0 if reused else int(cost.disk),
                "estimate": cost.estimate and not reused,
            }
        )
    problem = refusal(to_do, size, store, likely=True)
    return {
        "n_rows": size.n_rows,
        "n_columns": shape["n_columns"],
        "memory_budget_bytes": executor.memory,
        "peak_memory_bytes": max(
            Limits(0, 0).peak(size, stages[0].cost(size)), *(row["peak_memory_bytes"] for row in rows)
        ),
        "disk_bytes": disk_bytes(to_do, size),
        "fits": problem is None,
        "stages": rows,
        "notes": [problem] if problem else [],
    }


def _why(stage: Stage, to_do: list[Stage], resumed: bool, store: Store, settings: Settings) -> str:
    if stage not in to_do:
        return "stored for this input and these settings"
    if stage is not to_do[0]:
        return f"follows {to_do[0].name}"
    if resumed:
        return "partly stored"
    if stage.name in ("parse", "ingest"):
        return "this input is not in the store"
    earlier, now = (store.pointer(settings.result_name) or {}).get("settings", {}), settings.model_dump(mode="json")
    changed = [
        f"{flag(name)} was {earlier[name]}" for name in stage.options if name in earlier and earlier[name] != now[name]
    ]
    return ", ".join(changed) or "not in the store"
