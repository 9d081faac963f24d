"""What a stage will take, projected from the size of the job. docs/scale.md gives the formulas."""

import math
from dataclasses import dataclass
from typing import Any

MIB = 2**20
BASE_BYTES = 330 * MIB  # Python with its libraries loaded, and the 90 MiB that a first run keeps from compiling.
CACHE_BYTES, LEAST_CACHE = 256 * MIB, 4 * MIB
RECEIPT_BYTES = 32 * MIB  # Any stage may want this much cache, for the receipts of a shuffle.


@dataclass(frozen=True)
class Size:
    n_rows: int  # In the input.
    input_columns: int
    n_columns: int  # After preprocessing, and before any PCA.
    input_block: int  # Rows in a block of the input.
    input_bytes: float  # Of a row as it is read.
    n: int  # Rows to be fitted.
    block: float  # Rows in the largest block of those.
    row_bytes: float  # Of a row as it is stored, with its sketch.
    k: float
    options: dict[str, Any]
    memory: float = 0  # The budget of each process.
    threads: int = 1
    base: float = BASE_BYTES  # What each process takes before it does anything.
    model_bytes: float = 0  # What a fitted network adds to that.
    # Known only once the graph exists:
    counted_edges: float = 0
    entries: float = 0  # Of the matrix of an eigensolve.
    cut: float = 0
    diameter: float = 0
    flat: bool = False
    index_bytes: float = 0  # Of the codes and links, if the neighbours were found by a graph search.

    @property
    def room(self) -> float:
        """What is left of the budget for a stage's own use."""
        return self.memory - self.base - LEAST_CACHE

    @property
    def d(self) -> int:
        count = self.options["n_components"]
        return 4 if count == "auto" else int(count)  # A guess, until the dimension is known.

    @property
    def edges(self) -> float:
        """In both directions. Data of many dimensions has more than this estimate, since fewer of them are mutual."""
        return self.counted_edges or 1.2 * self.k * self.n


@dataclass(frozen=True)
class Cost:
    """In bytes. A process peaks at its base + shared + index + cache + task * (tasks at once)."""

    task: float = 0
    shared: float = 0  # Held once in a process, however many tasks run.
    cache: float = 0  # Helps if there is room for it.
    index: float = 0  # A search index, held if there is room for all of it, and read in parts if not.
    disk: float = 0
    scratch: float = 0  # Disk that is freed when the stage ends.
    estimate: bool = False  # Whether it depends on a graph that does not exist yet.
    optional: float = 0  # The part of the memory that the graph may turn out not to need.
    path: str = ""  # How the work is done, if the budget decides that.

    @property
    def least(self) -> float:
        return self.likely - self.optional

    @property
    def likely(self) -> float:
        return self.shared + self.task + LEAST_CACHE


@dataclass(frozen=True)
class Limits:
    """What each process may use during one stage."""

    tasks: int
    cache: int
    index: int = 0

    @classmethod
    def within(cls, size: Size, cost: Cost) -> Limits:
        spare = size.room + LEAST_CACHE - cost.shared
        index = math.ceil(cost.index) if cost.index + cost.task + LEAST_CACHE <= spare else 0
        spare -= index
        tasks = int(max(1, min(size.threads, spare // max(cost.task, 1))))
        wanted = min(max(cost.cache, RECEIPT_BYTES), CACHE_BYTES * max(1, tasks // 2))
        return cls(tasks, int(max(LEAST_CACHE, min(wanted, spare - tasks * cost.task))), index)

    def peak(self, size: Size, cost: Cost) -> int:
        return int(size.base + cost.shared + self.index + self.tasks * cost.task + self.cache)
