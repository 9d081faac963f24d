"""Walk stages over a store: reuse what is whole, resume what is not, and repair what turns out to be damaged."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

from mfpipe.execution import Job, Monitor, Stage
from mfpipe.execution.local import Executor, LocalExecutor
from mfpipe.execution.monitor import StageReport, Status
from mfpipe.settings import Resources
from mfpipe.store import Checkpoint, DamageError, Store
from mfpipe.store.lease import Lease

T = TypeVar("T")

MOST_REPAIRS = 50


class Runner:
    """`context` holds what stages may ask for by name: checkpoints and other values. `options` holds their settings."""

    def __init__(self, store: Store, executor: Executor, monitor: Monitor, lease: Lease) -> None:
        self.store, self.executor, self.monitor, self.lease = store, executor, monitor, lease
        self.context: dict[str, Any] = {}
        self.options: dict[str, Any] = {}
        self.reports: dict[str, StageReport] = {}

    @property
    def checkpoints(self) -> dict[str, Checkpoint]:
        return {name: value for name, value in self.context.items() if isinstance(value, Checkpoint)}

    def repairing(self, work: Callable[[], T]) -> T:
        """Do `work`, which walks stages. If it meets damage, walk them again: the stage at fault then mends itself."""
        for _ in range(MOST_REPAIRS):
            try:
                return work()
            except DamageError as damage:
                culprit = Checkpoint.holding(self.store.files, damage.path)
                if culprit is None:
                    raise
                culprit.report_damage()
                if culprit.stage not in self.reports:
                    raise
                self.monitor.say(f"{damage.path} is damaged or missing. Recomputing it.")
                self.store = Store.at(self.store.url)
        return work()

    def adopt(self, keys: dict[str, str]) -> None:
        """Let stages use the checkpoints of an earlier run."""
        self.context |= {name: Checkpoint(self.store.files, key) for name, key in keys.items()}

    def walk(self, stages: Iterable[Stage]) -> None:
        for stage in stages:
            self.run(stage)

    def run(self, stage: Stage, before: Callable[[Job], None] | None = None) -> Checkpoint:
        """Run one stage. `before` may first work out more of its options, with a job that stores nothing."""
        earlier = self.reports.setdefault(stage.name, StageReport(stage.name, "reused", 0.0))
        report = self.monitor.stage(stage.name, partial(self._timed, stage, before))
        status = report.status if earlier.status == "reused" else earlier.status
        self.reports[stage.name] = StageReport(stage.name, status, earlier.seconds + report.seconds)
        return self.checkpoints[stage.name]

    def summary(self) -> dict[str, Any]:
        """What the stages found and how they went."""
        facts = [self.checkpoints[name].manifest["facts"] for name in self.reports]
        summary = {name: value for each in facts for name, value in each.get("summary", {}).items()}
        notes = [note for each in facts for note in each.get("notes", [])]
        return summary | {"notes": notes, "stages": [dataclasses.asdict(report) for report in self.reports.values()]}

    def _timed(self, stage: Stage, before: Callable[[Job], None] | None) -> StageReport:
        started = time.perf_counter()
        if before:
            before(Job(Checkpoint(self.store.files, stage.name), self.executor, self.monitor))
        status = self._ensure(stage)
        return StageReport(stage.name, status, round(time.perf_counter() - started, 3))

    def _ensure(self, stage: Stage) -> Status:
        needs = [self.context[name] for name in stage.needs]
        options = {name: self.options[name] for name in stage.options}
        upstream = [need for need in needs if isinstance(need, Checkpoint)]
        checkpoint = Checkpoint.keyed(
            self.store.files, stage.name, stage.version, options, [each.key for each in upstream]
        )
        inputs = [each.manifest["digest"] for each in upstream]
        status: Status = "reused"
        if not checkpoint.is_whole(inputs):
            self.lease.confirm()
            status = "resumed" if checkpoint.begin(inputs) else "computed"
            job = Job(checkpoint, self.executor, self.monitor)
            finished = checkpoint.finish(inputs, job.steps, stage.compute(job, *needs, **options))
            self.executor.forget()
            if not finished:
                raise DamageError(checkpoint.path)
        self.context[stage.name] = checkpoint
        return status


@contextlib.contextmanager
def running(store: Store, resources: Resources, monitor: Monitor) -> Iterator[Runner]:
    """A runner that holds the store's lease, and workers for it."""
    from dask.system import CPU_COUNT

    store.create()
    lease = Lease(store.files)
    lease.acquire(monitor.say)
    with contextlib.ExitStack() as stack:
        stack.callback(lease.release)
        executor = LocalExecutor(resources.workers or CPU_COUNT)
        stack.callback(executor.close)
        yield Runner(store, executor, monitor, lease)
