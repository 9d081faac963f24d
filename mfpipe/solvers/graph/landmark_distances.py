"""Shortest paths from landmarks to every row.

No path leaves a piece, so one search serves the j-th landmark of every piece at once.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfpipe.arrays import Array
from mfpipe.execution import Size
from mfpipe.solvers.graph.shortest_paths import Paths
from mfpipe.store import Checkpoint


@dataclass(frozen=True)
class Landmarks(ABC):
    """Landmarks and the distances from them. Their row `ids` start, for piece p, at `bounds[p]`."""

    checkpoint: Checkpoint
    cells: Any  # The stored rows.

    @property
    def ids(self) -> Array:
        return self.checkpoint.step("landmarks").read(0, "ids")

    @property
    def bounds(self) -> Array:
        return self.checkpoint.step("landmarks").read(0, "bounds")

    @property
    def n_searches(self) -> int:
        return int(np.diff(self.bounds).max())

    @abstractmethod
    def to_block(self, block: int) -> Iterator[tuple[slice, Array]]:
        """Batches of searches, each with its (searches, rows) distances to the rows of a block."""

    @abstractmethod
    def between_landmarks(self) -> Array:
        """The distances of each search to the landmarks of all pieces. Shape (searches, landmarks)."""


@dataclass(frozen=True)
class Geodesics(Landmarks):
    @property
    def _paths(self) -> Paths:
        return Paths.stored(self.checkpoint, self.checkpoint["paths"])

    def to_block(self, block: int) -> Iterator[tuple[slice, Array]]:
        return self._paths.to_block(block)

    def between_landmarks(self) -> Array:
        return self._paths.to_sources(len(self.ids))


def n_searches(size: Size) -> int:
    """The most landmarks that a piece may have, which is the number of searches."""
    return size.n if size.options["n_landmarks"] == "all" else int(min(size.n, size.options["n_landmarks"]))
