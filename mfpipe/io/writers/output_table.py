"""What the writers are given: rows and graphs that are read a block at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mfpipe.arrays import Array, Sparse, groups


@dataclass(frozen=True)
class Edges:
    """A square sparse matrix, by blocks of rows."""

    n_rows: int
    n_entries: int
    blocks: Callable[[], Iterable[Sparse]]

    def arrays(self) -> dict[str, tuple[int, Any, Iterable[Array]]]:
        """The length, type and parts of each array of its CSR form."""
        index = np.int32 if max(self.n_rows, self.n_entries) < 2**31 else np.int64
        return {
            "data": (self.n_entries, np.float64, (block.data for block in self.blocks())),
            "indices": (self.n_entries, index, (block.indices for block in self.blocks())),
            "indptr": (self.n_rows + 1, index, self._row_ends()),
        }

    def _row_ends(self) -> Iterator[Array]:
        ends = np.zeros(1, np.int64)
        yield ends
        for block in self.blocks():
            yield (ends := ends[-1] + block.indptr[1:])


@dataclass(frozen=True)
class Kept:
    """A column of the input that goes along, as text."""

    cells: Callable[[int], Array]
    type_name: str | None  # What it was in the input, as `io.ids` names it.


@dataclass(frozen=True)
class OutputTable:
    """Rows to write. Each callable gives one block of them, in order."""

    name: str
    n_rows: int
    n_blocks: int
    columns: list[str]
    values: Callable[[int], Array]
    id_column: str | None = None
    ids: Callable[[int], Array] | None = None
    extras: dict[str, Callable[[int], Array]] = field(default_factory=dict)  # Further columns, for formats with names.
    graphs: dict[str, Edges] = field(default_factory=dict)
    search: dict[str, Any] = field(default_factory=dict)  # How the graphs were made.
    id_type: str | None = None  # What ids that come as text were in the input, as `io.ids` names it.
    kept: dict[str, Kept] = field(default_factory=dict)
    clusters: Sequence[str] | range = ()  # What the numbers in the extra column `cluster` stand for. -1 is none.

    @property
    def shape(self) -> tuple[int, ...]:
        """With no columns, the values are a vector."""
        return (self.n_rows, len(self.columns)) if self.columns else (self.n_rows,)

    def parts(self, column: Callable[[int], Array]) -> Iterator[Array]:
        return map(column, range(self.n_blocks))

    def named_clusters(self, block: int) -> Array:
        return named(self.extras["cluster"](block), self.clusters)

    def take(self, numbers: Array) -> OutputTable:
        """Some rows, as a table of one block. The blocks must be of one size, but for the last."""
        owners = list(groups(numbers // (block_rows := len(self.values(0)))))
        back = np.argsort(np.concatenate([at for _, at in owners]))

        def taken(column: Callable[[int], Array]) -> Callable[[int], Array]:
            return lambda _: np.concatenate([column(block)[numbers[at] % block_rows] for block, at in owners])[back]

        return replace(
            self,
            n_rows=len(numbers),
            n_blocks=1,
            values=taken(self.values),
            ids=self.ids and taken(self.ids),
            extras={name: taken(column) for name, column in self.extras.items()},
            kept={title: Kept(taken(column.cells), column.type_name) for title, column in self.kept.items()},
        )


def named(numbers: Array, clusters: Sequence[str] | range) -> Array:
    """Rows' clusters as text if those have names, with "" for none."""
    return numbers if isinstance(clusters, range) else np.array([*clusters, ""], "T")[numbers]
