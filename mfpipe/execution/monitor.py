"""The hooks through which a terminal or a Prefect flow follows a run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

type Status = Literal["computed", "resumed", "reused"]


@dataclass(frozen=True)
class StageReport:
    name: str
    status: Status
    seconds: float


class Monitor:
    """The silent monitor."""

    def expect(self, n_later: int) -> None:
        """This many stages will follow the next."""

    def stage(self, name: str, work: Callable[[], StageReport]) -> StageReport:
        """Do a stage's work. It is safe to call `work` again after a failure."""
        return work()

    def progress(self, step: str, done: int, total: int) -> None:
        """`done` of the `total` blocks in a step of the current stage are finished."""

    def say(self, message: str) -> None:
        """Something that the user should know now."""
