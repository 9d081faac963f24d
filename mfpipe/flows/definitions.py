"""The flows, and the check on what they let Prefect record."""

import os
from collections.abc import Callable
from typing import Any

from prefect import Flow

from mfpipe.addresses import Address
from mfpipe.errors import InputError, MfpipeError
from mfpipe.execution import Monitor
from mfpipe.flows.monitor import PrefectMonitor
from mfpipe.pipeline.evaluate import evaluate
from mfpipe.pipeline.fit import fit
from mfpipe.pipeline.fitted import Fitted
from mfpipe.pipeline.labelling import labels_of
from mfpipe.pipeline.reporting import picture
from mfpipe.pipeline.update import update_result
from mfpipe.report.picture import as_data_url
from mfpipe.settings import DEFAULT_STORE, Resources, ScoreOptions, Settings, UpdateOptions
from mfpipe.store import Store


class AddressFlow(Flow[..., dict[str, Any]]):
    """A flow that checks its parameters before Prefect records them."""

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        for name in ("source", "store", "output"):
            _require_address(name, parameters.get(name))
        plain = _plain(parameters)
        for name in ("labels", "supervise", "init", "scheduler"):
            _require_address(name, (plain.get("settings") or {}).get(name))
        return super().serialize_parameters(plain)

    def validate_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return super().validate_parameters(_plain(parameters))


def _require_address(name: str, value: Any) -> None:
    if value is None:
        return
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"A flow's {name} must be a path or URL, since Prefect records it. Save the data to a file.")
    if Address(value).has_credentials:
        raise InputError(
            f"The {name} address holds credentials, which Prefect would record. Put them in the environment."
        )


def _plain(parameters: dict[str, Any]) -> dict[str, Any]:
    """Paths as text, and settings as checked JSON."""
    plain = {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in parameters.items()}
    if settings := plain.get("settings"):
        checked = settings if isinstance(settings, Settings) else UpdateOptions.parse(dict(settings), filled_in=True)
        plain["settings"] = checked.changed
    return plain


def _given[Model: Settings](model: type[Model], settings: Settings | None) -> Model:
    return model.parse(settings.changed if settings else {})


def _judged(fitted: Fitted, summary: dict[str, Any], settings: Settings, monitor: PrefectMonitor) -> dict[str, Any]:
    """Attach a fit's picture, and score it. The result stands even if that cannot be done."""
    try:
        labels = labels_of(fitted, None)
        monitor.attach_picture(as_data_url(picture(fitted, labels, dpi=80)))
        scoring = ScoreOptions.parse(settings.model_dump(include=set(Resources.model_fields)))
        figures = evaluate(fitted, labels, scoring, Monitor()).figures
    except (MfpipeError, OSError) as error:
        monitor.say(f"The result was not scored. {error}")
        return {}
    scores = {name: value for name, value in figures.items() if isinstance(value, float)}
    return scores | {
        "findings": figures["findings"],
        "notes": list(dict.fromkeys(summary["notes"] + figures["findings"])),
    }


def _flow(function: Callable[..., dict[str, Any]]) -> AddressFlow:
    return AddressFlow(function, name=f"mfpipe-{function.__name__}", persist_result=False)


@_flow
def embed(
    source: str, store: str = DEFAULT_STORE, output: str | None = None, settings: Settings | None = None
) -> dict[str, Any]:
    """Embed a source, resuming and reusing what the store holds. Returns the summary."""
    monitor, given = PrefectMonitor(), _given(Settings, settings)
    fitted = fit(source, Store.at(store), given, monitor, output)
    return monitor.publish(fitted.summary | _judged(fitted, fitted.summary, given, monitor))


@_flow
def update(
    source: str, store: str = DEFAULT_STORE, output: str | None = None, settings: UpdateOptions | None = None
) -> dict[str, Any]:
    """Fit if the store has no result, and otherwise place only the new or changed shards. Returns the summary."""
    monitor, given = PrefectMonitor(), _given(UpdateOptions, settings)
    summary = update_result(source, Store.at(store), given, monitor, output)
    if summary["fitted"]:
        summary |= _judged(Fitted.open(Store.at(store), summary["name"]), summary, given, monitor)
    return monitor.publish(summary)
