"""Walk stages over a store: reuse what is whole, resume what is not, and repair what turns out to be damaged."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from typing import Any

from mfpipe.errors import InputError
from mfpipe.execution import Facts, Job, Monitor, Size, Stage
from mfpipe.execution.cost import Limits
from mfpipe.execution.devices import has_device, names_gpu, pytorch_bytes, require_pytorch
from mfpipe.execution.executor import Executor
from mfpipe.execution.local import LocalExecutor
from mfpipe.execution.monitor import StageReport, Status
from mfpipe.execution.stage import require_upstream
from mfpipe.methods import can_run, find_method
from mfpipe.pipeline.access import Access, to_read, to_write
from mfpipe.pipeline.budget import require_room, size_of
from mfpipe.settings import GraphOptions, Resources
from mfpipe.store import Checkpoint, DamageError, Store
from mfpipe.store.lease import Lease
from mfpipe.store.patience import OutageError, Patience, is_passing

MOST_REPAIRS = 50  # In one job, so that a store that keeps damaging files cannot loop for ever.
LEAST_RETRIES = 3  # Of a stage that meets passing faults, however long each try takes.


class Runner:
    """`context` holds what stages may ask for by name: checkpoints and other values. `options` holds their settings.

    With a scratch store in `access`, what `store` holds whole is reused, and all else is computed there.
    """

    def __init__(self, store: Store, executor: Executor, monitor: Monitor, access: Access | None = None) -> None:
        access = access or Access(Lease(store.files))
        self.store, self.executor, self.monitor = store, executor, monitor
        self.lease, self._scratch = access.lease, access.scratch
        self._damaged: set[str] = set()  # Keys. A store that is only read cannot be relied on to remember them.
        self._patience = Patience(least_tries=LEAST_RETRIES)
        self.context: dict[str, Any] = {}
        self.options: dict[str, Any] = {"fit_rows": None}
        self.shape: dict[str, Any] = {}  # Of the input, until `ingest` knows better.
        self.reports: dict[str, StageReport] = {}
        self._device_bytes = 0  # What PyTorch adds to each process, if this job names a GPU.

    @property
    def checkpoints(self) -> dict[str, Checkpoint]:
        return {name: value for name, value in self.context.items() if isinstance(value, Checkpoint)}

    @property
    def destination(self) -> Store:
        """Where new checkpoints go."""
        return self._scratch or self.store

    @property
    def size(self) -> Size:
        ingest = self.checkpoints.get("ingest")
        size = size_of(ingest.manifest["facts"] if ingest else self.shape, self.options, self.checkpoints)
        library_bytes = find_method(self.options["method"]).library_bytes if "method" in self.options else 0
        base = size.base + size.model_bytes + max(library_bytes, self._device_bytes)
        return dataclasses.replace(size, memory=self.executor.memory, base=base, threads=self.executor.threads)

    def repairing[T](self, work: Callable[[], T]) -> T:
        """Do `work`, which walks stages. After damage, or a passing fault of a remote input or output, walk them
        again: each stage then mends itself. The store waits out its own faults, request by request."""
        repairs = 0
        while True:
            try:
                return work()
            except DamageError as damage:
                repairs += 1
                if not self._mark(damage) or repairs > MOST_REPAIRS:
                    raise
                self.monitor.say(f"{damage.path} is damaged or missing. Recomputing it.")
            except Exception as error:
                if not is_passing(error):
                    raise
                fault = str(error).rstrip(".") or type(error).__name__
                if not self._patience.wait():
                    raise OutageError(f"{fault}. Run the same command again: it will resume.") from None
                self.monitor.say(f"{fault}. Trying again.")
            self.store, self.context = Store.at(self.store.url), {}
            self._scratch = self._scratch and Store.at(self._scratch.url)

    def _mark(self, damage: DamageError) -> bool:
        """Mark the damaged checkpoint in the store that holds it. Returns whether this job can compute it again."""
        home = Store.at(damage.store or self.store.url)
        culprit = Checkpoint.holding(home.files, damage.path)
        if not culprit:
            return False
        culprit.report_damage()
        self._damaged.add(culprit.key)
        return culprit.stage in self.reports and home.url in (self.store.url, self.destination.url)

    def require_method(self, method: str) -> None:
        self.executor.require(partial(can_run, method), f"cannot run --method {method}")

    def require_device(self, device: str) -> None:
        """If a GPU is named, check that the workers have it, and count PyTorch against their budget."""
        if names_gpu(device):
            require_pytorch(device)
            self.executor.require(partial(has_device, device), f"cannot use --device {device}")
            self._device_bytes = pytorch_bytes()

    def adopt(self, pointer: dict[str, Any], without: Container[str] = ()) -> None:
        """Let stages use the checkpoints and settings of a result."""
        keys = {name: key for name, key in pointer["checkpoints"].items() if name not in without}
        self.context |= {name: Checkpoint(self.store.files, key) for name, key in keys.items()}
        self.options |= pointer["settings"] | pointer.get("settled", {})

    @property
    def can_write(self) -> bool:
        return self._scratch is None

    def walk(self, stages: Sequence[Stage]) -> None:
        for position, stage in enumerate(stages):
            self.run(stage, later=stages[position + 1 :])

    def run(self, stage: Stage, before: Callable[[Job], None] | None = None, later: Sequence[Stage] = ()) -> Checkpoint:
        """Run one stage, unless it or a `later` one would not fit, or needs something that it cannot have.

        `before` may first work out more of its options, with a job that stores nothing.
        """
        require_upstream([stage, *later], given=[*self.context, "model"])
        self.monitor.expect(len(later))
        earlier = self.reports.setdefault(stage.name, StageReport(stage.name, "reused", 0.0))
        report = self.monitor.stage(stage.name, partial(self._ensure, stage, before, later))
        status = report.status if earlier.status == "reused" else earlier.status
        self.reports[stage.name] = StageReport(stage.name, status, earlier.seconds + report.seconds)
        return self.checkpoints[stage.name]

    def summary(self) -> dict[str, Any]:
        """What the stages found and how they went."""
        facts = [self.checkpoints[name].manifest["facts"] for name in self.reports if name in self.checkpoints]
        summary = {name: value for each in facts for name, value in each.get("summary", {}).items()}
        notes = [note for each in facts for note in each.get("notes", [])]
        findings = [text for each in facts for text in each.get("findings", {}).values()]
        return summary | {
            "findings": findings,
            "notes": notes + findings,
            "stages": [dataclasses.asdict(report) for report in self.reports.values()],
        }

    def _ensure(self, stage: Stage, before: Callable[[Job], None] | None, later: Sequence[Stage]) -> StageReport:
        """Reuse the stage's checkpoint if it is whole, or else compute it, and put it in the context."""
        started = time.perf_counter()
        self.executor.limits = Limits.within(self.size, stage.cost(self.size))
        if before:
            before(Job(Checkpoint(self.destination.files, stage.name), self.executor, self.monitor, self.size))
        needs = [self._provide(stage, name) for name in stage.needs]
        options = stage.chosen(self.options)
        upstream = [need for need in needs if isinstance(need, Checkpoint)]
        recipe = stage.compute.__name__, stage.version, options, [each.key for each in upstream]
        inputs = [each.manifest["digest"] for each in upstream]
        checkpoint = Checkpoint.keyed(self.store.files, stage.name, *recipe)
        if self._scratch and (checkpoint.key in self._damaged or not checkpoint.is_whole(inputs)):
            checkpoint = Checkpoint(self._scratch.files, checkpoint.key)
        status: Status = "reused"
        if not checkpoint.is_whole(inputs):
            status = self._compute(stage, checkpoint, later, inputs, lambda job: stage.compute(job, *needs, **options))
        self.context[stage.name] = checkpoint
        settled = checkpoint.manifest["facts"].get("auto", {})
        self.options |= {name: value for name, value in settled.items() if self.options.get(name) == "auto"}
        if stage.fits:
            self.context["fit"] = checkpoint
        return StageReport(stage.name, status, round(time.perf_counter() - started, 3))

    def _provide(self, stage: Stage, name: str) -> Any:
        """What a stage is passed for one of its needs."""
        if name == "model" and name not in self.context:
            return find_method(self.options["method"]).model(self.checkpoints)
        return self.context.get(name) if name in stage.optional else self.context[name]

    def _compute(
        self,
        stage: Stage,
        checkpoint: Checkpoint,
        later: Sequence[Stage],
        inputs: list[str],
        work: Callable[[Job], Facts],
    ) -> Status:
        require_room([stage, *later], self.size, self.destination)
        if not self._scratch:
            self.lease.confirm()
        resumed = checkpoint.begin(inputs)
        job = Job(checkpoint, self.executor, self.monitor, self.size)
        finished = checkpoint.finish(inputs, job.steps, work(job))
        self.executor.forget()
        if not finished:
            raise DamageError(checkpoint.path, checkpoint.files.url)
        self._patience = Patience(least_tries=LEAST_RETRIES)
        return "resumed" if resumed else "computed"


def executor_for(resources: Resources, monitor: Monitor) -> Executor:
    if not resources.scheduler:
        return LocalExecutor(resources.workers, resources.memory)
    from mfpipe.execution.cluster import ClusterExecutor

    return ClusterExecutor(resources.scheduler, monitor.say, resources.memory)


@contextlib.contextmanager
def running(store: Store, resources: Resources, monitor: Monitor) -> Iterator[Runner]:
    """A runner with workers that can see the store.

    A job that only uses a result can do without the store's lease. On a cluster it prefers to wait, since workers may
    not see a scratch store.
    """
    if resources.scheduler and store.in_process:
        raise InputError("A cluster needs a store that its workers share. Pass a path or URL as the store.")
    with contextlib.closing(executor_for(resources, monitor)) as executor:
        if resources.writes:
            entering = to_write(store, executor, monitor.say)
        else:
            entering = to_read(store, executor, monitor.say, wait=bool(resources.scheduler))
        with entering as access:
            runner = Runner(store, executor, monitor, access)
            runner.options |= resources.model_dump()
            if isinstance(resources, GraphOptions):
                runner.require_device(resources.device)
            yield runner


def run_job[T](store: Store, resources: Resources, monitor: Monitor, work: Callable[[Runner], T]) -> T:
    with running(store, resources, monitor) as runner:
        return runner.repairing(partial(work, runner))
