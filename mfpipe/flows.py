"""The same stages as Prefect flows: one Prefect task for each stage, and plain Dask tasks for its blocks."""

import os

# Prefect reads these as it is imported. They only matter for what the user has not configured.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
os.environ.setdefault("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY", "false")
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_ENABLED", "true")
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "180")

import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit
from uuid import UUID

from prefect import Flow, get_run_logger, task
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE

from mfpipe.errors import InputError, MfpipeError
from mfpipe.execution.monitor import Monitor, StageReport
from mfpipe.pipeline.fit import fit
from mfpipe.settings import DEFAULT_STORE, Settings
from mfpipe.store import Store

RETRY_DELAYS = [2.0, 10.0]
PROGRESS_SECONDS = 5


class PrefectMonitor(Monitor):
    def __init__(self) -> None:
        self._artifact: Any = None
        self._reported = 0.0

    def stage(self, name: str, work: Callable[[], StageReport]) -> StageReport:
        # The store is the cache. A retry calls `work` again, which redoes only the unfinished blocks.
        @task(
            name=name,
            retries=len(RETRY_DELAYS),
            retry_delay_seconds=RETRY_DELAYS,
            retry_condition_fn=_worth_retrying,
            cache_policy=NO_CACHE,
            persist_result=False,
        )
        def run_stage() -> StageReport:
            self._artifact, self._reported = None, time.monotonic()
            report = work()
            if self._artifact:
                update_progress_artifact(self._artifact, 100.0)
            get_run_logger().info("%s: %s in %.1f s", name, report.status, report.seconds)
            return report

        return run_stage()

    def progress(self, step: str, done: int, total: int) -> None:
        if time.monotonic() - self._reported < PROGRESS_SECONDS:
            return
        self._reported = time.monotonic()
        get_run_logger().info("%s: %d of %d blocks", step, done, total)
        if isinstance(self._artifact, UUID):
            update_progress_artifact(self._artifact, 100 * done / total, description=step)
        else:
            self._artifact = create_progress_artifact(100 * done / total, description=step)

    def say(self, message: str) -> None:
        get_run_logger().warning(message)


def _worth_retrying(task: Any, run: Any, state: Any) -> bool:
    """mfpipe's own errors would only come again."""
    return not isinstance(state.result(raise_on_failure=False), MfpipeError)


class AddressFlow(Flow[..., dict[str, Any]]):
    """A flow that checks its parameters before Prefect records them."""

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        for name in ("source", "store", "output"):
            _require_address(name, parameters.get(name))
        settings = parameters.get("settings")
        if isinstance(settings, dict):
            Settings.parse(settings)
        return super().serialize_parameters(parameters)

    def validate_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        paths = {name: os.fspath(value) for name, value in parameters.items() if isinstance(value, os.PathLike)}
        return super().validate_parameters(parameters | paths)


def _require_address(name: str, value: Any) -> None:
    if value is None:
        return
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"A flow's {name} must be a path or URL, since Prefect records it. Save the data to a file.")
    for part in map(urlsplit, os.fspath(value).split("::")):
        if part.scheme and (part.password or "=" in part.query or (part.username and part.scheme.startswith("http"))):
            raise InputError(
                f"The {name} address holds credentials, which Prefect would record. Put them in the environment."
            )


def _given(settings: Settings | None) -> Settings:
    """Prefect's form fills in every field, so only those that differ from their defaults count as set."""
    return Settings.parse(settings.model_dump(exclude_defaults=True) if settings else {})


def _embed(
    source: str, store: str = DEFAULT_STORE, output: str | None = None, settings: Settings | None = None
) -> dict[str, Any]:
    """Embed a source, resuming and reusing what the store holds. Returns the summary."""
    summary = fit(source, Store.at(store), _given(settings), PrefectMonitor(), output).summary
    for note in summary["notes"]:
        get_run_logger().warning(note)
    return summary


embed = AddressFlow(_embed, name="mfpipe-embed", persist_result=False)
