"""Shortest paths from landmarks to every row.

No path leaves a piece, so one search serves the j-th landmark of every piece at once. Such a search is a lane.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfpipe.arrays import Array
from mfpipe.execution import Cost, Job, Size
from mfpipe.kernels.paths import relax
from mfpipe.solvers.blocked import BlockedMatrix
from mfpipe.store import Checkpoint, Outputs, Segments, Step, cache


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
    def n_lanes(self) -> int:
        return int(np.diff(self.bounds).max())

    @abstractmethod
    def to_block(self, block: int) -> Iterator[tuple[slice, Array]]:
        """Batches of lanes, each with its (lanes, rows) distances to the rows of a block."""

    @abstractmethod
    def between_landmarks(self) -> Array:
        """(lanes, landmarks of all pieces)"""


@dataclass(frozen=True)
class Geodesics(Landmarks):
    def to_block(self, block: int) -> Iterator[tuple[slice, Array]]:
        for paths, batch, lanes in self._batches():
            yield lanes, paths.read(batch, "distances", block).reshape(lanes.stop - lanes.start, -1)

    def between_landmarks(self) -> Array:
        distances = np.empty((self.n_lanes, len(self.ids)), np.float32)
        for paths, batch, lanes in self._batches():
            distances[lanes] = paths.read_once(batch, "between")
        return distances

    def _batches(self) -> Iterator[tuple[Step, int, slice]]:
        paths = self.checkpoint.step("paths")
        for batch in range(math.ceil(self.n_lanes / paths.read(0, "stop"))):
            yield paths, batch, slice(paths.read(batch, "start"), paths.read(batch, "stop"))


def n_lanes(size: Size) -> int:
    return size.n if size.options["n_landmarks"] == "all" else int(min(size.n, size.options["n_landmarks"]))


def geodesics_cost(size: Size) -> Cost:
    """Each process holds the whole graph, and each task the distances of its lanes."""
    lanes, index = n_lanes(size), 4 if size.edges < 2**31 else 8
    task = 4 * (size.n + lanes) * (lanes_per_task(size.n, lanes) + 2) + 48 * size.block
    graph = (4 + index) * size.edges + index * size.n
    return Cost(task=task, shared=graph, disk=4 * lanes * (size.n + lanes), estimate=not size.counted_edges)


def lanes_per_task(n_rows: int, n_lanes: int) -> int:
    return max(1, min(2**23 // n_rows, max(n_lanes // 8, 2**18 // n_rows), n_lanes))


def find_geodesics(job: Job, geodesics: Geodesics, graph: BlockedMatrix) -> None:
    """Run the paths from the landmarks that the job has chosen."""
    size = lanes_per_task(graph.n_rows, geodesics.n_lanes)
    job.map("paths", math.ceil(geodesics.n_lanes / size), _paths, graph, geodesics, size)


def _paths(graph: BlockedMatrix, geodesics: Geodesics, size: int, batch: int) -> Outputs:
    edges = cache.resident.get(graph.step, graph.whole)
    ids, bounds, starts = geodesics.ids, geodesics.bounds, graph.starts
    lanes = range(batch * size, min((batch + 1) * size, geodesics.n_lanes))
    by_block, between = np.empty(len(lanes) * graph.n_rows, np.float32), np.empty((len(lanes), len(ids)), np.float32)
    distances = np.empty(graph.n_rows, np.float32)
    for position, lane in enumerate(lanes):
        sources = ids[bounds[:-1][np.diff(bounds) > lane] + lane]
        distances[:] = np.inf
        distances[sources] = 0
        relax(edges, distances, sources)
        between[position] = distances[ids]
        for start, stop in itertools.pairwise(starts):
            by_block[start * len(lanes) : stop * len(lanes)].reshape(len(lanes), -1)[position] = distances[start:stop]
    return {
        "distances": Segments(by_block, starts * len(lanes)),
        "between": between,
        "start": lanes.start,
        "stop": lanes.stop,
    }
