"""Stages as Prefect tasks, with logs and artifacts."""

import time
from collections.abc import Callable
from typing import Any

from prefect import get_run_logger, task
from prefect.artifacts import (
    create_image_artifact,
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)
from prefect.cache_policies import NO_CACHE

from mfpipe.errors import MfpipeError
from mfpipe.execution.monitor import Monitor, StageReport

RETRY_DELAYS = [2.0, 10.0]
PROGRESS_SECONDS = 3


class PrefectMonitor(Monitor):
    def __init__(self) -> None:
        self._artifact: Any = self._post(create_progress_artifact, 0.0, description="Starting")
        self._stage, self._done, self._left = "", 0, 0
        self._reported = time.monotonic()

    def expect(self, n_later: int) -> None:
        self._left = n_later + 1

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
            report = work()
            get_run_logger().info("%s: %s in %.1f s", name, report.status, report.seconds)
            return report

        self._stage = name
        report = run_stage()
        self._done += 1
        return report

    def progress(self, step: str, done: int, total: int) -> None:
        if time.monotonic() - self._reported >= PROGRESS_SECONDS:
            self._reported, doing = time.monotonic(), f"{self._stage}, {step}: {done:,} of {total:,} blocks"
            get_run_logger().info(doing)
            self._show_progress(100 * (self._done + done / total) / (self._done + self._left), doing)

    def say(self, message: str) -> None:
        get_run_logger().warning("%s", message)

    def attach_picture(self, url: str) -> None:
        self._post(create_image_artifact, url, "mfpipe-picture", "The embedding")

    def publish(self, summary: dict[str, Any]) -> dict[str, Any]:
        """Close the run. Only numbers and mfpipe's own words go into the tables, which the UI renders."""
        for note in summary["notes"]:
            self.say(note)
        for change in ("placed", "removed"):
            for shard in summary.get(change, []):
                get_run_logger().info("%s %s", change.capitalize(), shard)
        figures = {name: value for name, value in summary.items() if isinstance(value, int | float)}
        figures |= summary.get("drift", {})
        table = [{"figure": name, "value": value} for name, value in figures.items()]
        self._post(create_table_artifact, table, "mfpipe-summary", "Summary")
        if summary["stages"]:
            self._post(create_table_artifact, summary["stages"], description="Stages")
        self._show_progress(100.0, "Finished")
        return summary

    def _show_progress(self, percent: float, description: str) -> None:
        if self._artifact:
            self._post(update_progress_artifact, self._artifact, percent, description)

    def _post(self, send: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """An artifact only shows the work, so a run never fails for want of one."""
        try:
            return send(*arguments, **options)
        except Exception as error:  # Its text is left out, since it quotes the server's address.
            self.say(f"An artifact could not be posted to Prefect ({type(error).__name__}). The run goes on.")
            return None


def _worth_retrying(task: Any, run: Any, state: Any) -> bool:
    """mfpipe's own errors would only come again."""
    return not isinstance(state.result(raise_on_failure=False), MfpipeError)
