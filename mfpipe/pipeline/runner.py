"""Walk stages over a store: reuse what is whole, resume what is not, and repair what turns out to be damaged."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from mfpipe.errors import InputError
from mfpipe.execution import Facts, Job, Monitor, Size, Stage
from mfpipe.execution.cost import Limits
from mfpipe.execution.executor import Executor
from mfpipe.execution.local import LocalExecutor
from mfpipe.execution.monitor import StageReport, Status
from mfpipe.methods import can_run, find_method
from mfpipe.pipeline.budget import require_room, size_of
from mfpipe.settings import Resources
from mfpipe.store import Checkpoint, DamageError, Store
from mfpipe.store.lease import Lease

MOST_REPAIRS = 50
PAUSES = (1, 4, 15)  # Seconds. The S3 client has already tried each request several times.


class Runner:
    """`context` holds what stages may ask for by name: checkpoints and other values. `options` holds their settings."""

    def __init__(self, store: Store, executor: Executor, monitor: Monitor) -> None:
        self.store, self.executor, self.monitor, self.lease = store, executor, monitor, Lease(store.files)
        self.context: dict[str, Any] = {}
        self.options: dict[str, Any] = {"fit_rows": None}
        self.shape: dict[str, Any] = {}  # Of the input, until `ingest` knows better.
        self.reports: dict[str, StageReport] = {}

    @property
    def checkpoints(self) -> dict[str, Checkpoint]:
        return {name: value for name, value in self.context.items() if isinstance(value, Checkpoint)}

    @property
    def size(self) -> Size:
        ingest = self.checkpoints.get("ingest")
        size = size_of(ingest.manifest["facts"] if ingest else self.shape, self.options, self.checkpoints)
        base = (
            size.base
            + size.model_bytes
            + (find_method(self.options["method"]).library_bytes if "method" in self.options else 0)
        )
        return dataclasses.replace(size, memory=self.executor.memory, base=base, threads=self.executor.threads)

    def repairing[T](self, work: Callable[[], T]) -> T:
        """Do `work`, which walks stages. After damage, or a passing fault of object storage, walk them again: each
        stage then mends itself."""
        pauses = [] if self.store.files.local else list(PAUSES)
        for _ in range(MOST_REPAIRS):
            try:
                return work()
            except DamageError as damage:
                culprit = Checkpoint.holding(self.store.files, damage.path)
                if culprit:
                    culprit.report_damage()
                if not culprit or culprit.stage not in self.reports:
                    raise
                self.monitor.say(f"{damage.path} is damaged or missing. Recomputing it.")
            except OSError as error:
                if not pauses or isinstance(error, PermissionError):
                    raise
                self.monitor.say(f"{error}. Trying again.")
                time.sleep(pauses.pop(0))
            self.store, self.context = Store.at(self.store.url), {}
        return work()

    def require_method(self, method: str) -> None:
        self.executor.require(partial(can_run, method), f"cannot run --method {method}")

    def adopt(self, pointer: dict[str, Any]) -> None:
        """Let stages use the checkpoints and settings of a result."""
        self.context |= {name: Checkpoint(self.store.files, key) for name, key in pointer["checkpoints"].items()}
        self.options |= pointer["settings"]

    def walk(self, stages: Sequence[Stage]) -> None:
        for position, stage in enumerate(stages):
            self.run(stage, later=stages[position + 1 :])

    def run(self, stage: Stage, before: Callable[[Job], None] | None = None, later: Sequence[Stage] = ()) -> Checkpoint:
        """Run one stage, unless it or a `later` one would not fit.

        `before` may first work out more of its options, with a job that stores nothing.
        """
        self.monitor.expect(len(later))
        earlier = self.reports.setdefault(stage.name, StageReport(stage.name, "reused", 0.0))
        report = self.monitor.stage(stage.name, partial(self._ensure, stage, before, later))
        status = report.status if earlier.status == "reused" else earlier.status
        self.reports[stage.name] = StageReport(stage.name, status, earlier.seconds + report.seconds)
        return self.checkpoints[stage.name]

    def summary(self) -> dict[str, Any]:
        """What the stages found and how they went."""
        facts = [self.checkpoints[name].manifest["facts"] for name in self.reports]
        summary = {name: value for each in facts for name, value in each.get("summary", {}).items()}
        notes = [note for each in facts for note in each.get("notes", [])]
        findings = [text for each in facts for text in each.get("findings", {}).values()]
        return summary | {
            "findings": findings,
            "notes": notes + findings,
            "stages": [dataclasses.asdict(report) for report in self.reports.values()],
        }

    def _ensure(self, stage: Stage, before: Callable[[Job], None] | None, later: Sequence[Stage]) -> StageReport:
        started = time.perf_counter()
        self.executor.limits = Limits.within(self.size, stage.cost(self.size))
        if before:
            before(Job(Checkpoint(self.store.files, stage.name), self.executor, self.monitor, self.size))
        needs = [self._provide(name) for name in stage.needs]
        options = {name: self.options[name] for name in stage.options}
        upstream = [need for need in needs if isinstance(need, Checkpoint)]
        recipe = stage.compute.__name__, stage.version, options, [each.key for each in upstream]
        checkpoint = Checkpoint.keyed(self.store.files, stage.name, *recipe)
        inputs = [each.manifest["digest"] for each in upstream]
        status: Status = "reused"
        if not checkpoint.is_whole(inputs):
            status = self._compute(stage, checkpoint, later, inputs, lambda job: stage.compute(job, *needs, **options))
        self.context[stage.name] = checkpoint
        settled = checkpoint.manifest["facts"].get("auto", {})
        self.options |= {name: value for name, value in settled.items() if self.options.get(name) == "auto"}
        if stage.fits:
            self.context["fit"] = checkpoint
        return StageReport(stage.name, status, round(time.perf_counter() - started, 3))

    def _provide(self, name: str) -> Any:
        if name == "model" and name not in self.context:
            return find_method(self.options["method"]).model(self.checkpoints)
        return self.context.get(name)

    def _compute(
        self,
        stage: Stage,
        checkpoint: Checkpoint,
        later: Sequence[Stage],
        inputs: list[str],
        work: Callable[[Job], Facts],
    ) -> Status:
        require_room([stage, *later], self.size, self.store)
        self.lease.confirm()
        resumed, job = checkpoint.begin(inputs), Job(checkpoint, self.executor, self.monitor, self.size)
        finished = checkpoint.finish(inputs, job.steps, work(job))
        self.executor.forget()
        if not finished:
            raise DamageError(checkpoint.path)
        return "resumed" if resumed else "computed"


def executor_for(resources: Resources, monitor: Monitor) -> Executor:
    if not resources.scheduler:
        return LocalExecutor(resources.workers, resources.memory)
    from mfpipe.execution.cluster import ClusterExecutor

    return ClusterExecutor(resources.scheduler, monitor.say)


@contextlib.contextmanager
def running(store: Store, resources: Resources, monitor: Monitor) -> Iterator[Runner]:
    """A runner that holds the store's lease, with workers that can see the store."""
    if resources.scheduler and store.in_process:
        raise InputError("A cluster needs a store that its workers share. Pass a path or URL as the store.")
    with contextlib.closing(executor_for(resources, monitor)) as executor:
        store.create()
        runner = Runner(store, executor, monitor)
        runner.options |= resources.model_dump()
        runner.lease.acquire(monitor.say)
        try:
            executor.require(runner.lease.seen, f"cannot see the store at {store.url}. Put it on shared storage")
            yield runner
        finally:
            runner.lease.release()


def run_job[T](store: Store, resources: Resources, monitor: Monitor, work: Callable[[Runner], T]) -> T:
    with running(store, resources, monitor) as runner:
        return runner.repairing(partial(work, runner))
