"""Progress on stderr: a bar with the time left on a terminal, and plain lines anywhere else."""

import time
from collections.abc import Callable

from mfpipe.cli.terminal import bare_stderr, tell
from mfpipe.execution.monitor import Monitor, StageReport

LINE_SECONDS = 10


def terminal_monitor() -> Monitor:
    return BarMonitor() if bare_stderr().isatty() else LineMonitor()


class LineMonitor(Monitor):
    def __init__(self) -> None:
        self._stage = ""
        self._step: tuple[str, float, int] = ("", 0.0, 0)  # Its name, when it began, and the blocks done by then.
        self._printed = 0.0

    def stage(self, name: str, work: Callable[[], StageReport]) -> StageReport:
        self._stage, self._printed = name, time.monotonic()
        report = work()
        self.say(f"{name:<11} {report.status:<8} {report.seconds:7.1f} s")
        return report

    def progress(self, step: str, done: int, total: int) -> None:
        now = time.monotonic()
        if step != self._step[0] or done <= self._step[2]:
            self._step = step, now, done
        elif now - self._printed >= LINE_SECONDS:
            left = (now - self._step[1]) * (total - done) / (done - self._step[2])
            self.say(f"{self._stage:<11} {step}: {done:,} of {total:,} blocks, about {left:.0f} s left")
            self._printed = now

    def say(self, message: str) -> None:
        tell(message)


class BarMonitor(LineMonitor):
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        super().__init__()
        columns = (
            progress.SpinnerColumn(),
            "{task.description}",
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
        )
        console = Console(file=bare_stderr())
        self._bars = progress.Progress(*columns, console=console, transient=True, redirect_stdout=False)
        self._bar = self._bars.add_task("", total=None)

    def stage(self, name: str, work: Callable[[], StageReport]) -> StageReport:
        def shown() -> StageReport:
            self._bars.reset(self._bar, description=name)
            with self._bars:
                return work()

        return super().stage(name, shown)

    def progress(self, step: str, done: int, total: int) -> None:
        description = f"{self._stage}: {step}"
        if description != self._bars.tasks[0].description:
            self._bars.reset(self._bar, description=description, total=total, completed=done)
        self._bars.update(self._bar, completed=done)
