"""Landmarks, and the distances to them along straight lines."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mfpipe.arrays import Array, Rows
from mfpipe.errors import InputError
from mfpipe.execution import Cost, Facts, Job, stage
from mfpipe.solvers.graph.landmark_distances import Landmarks, n_searches
from mfpipe.stages.graph.fitted_graph import Graph
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.mds.landmarks import choose_landmarks
from mfpipe.store import Checkpoint, Outputs


@dataclass(frozen=True)
class StraightLines(Landmarks):
    """Distances from the landmarks, which are quicker to work out again than to store."""

    def to_rows(self, rows: Rows) -> Array:
        distances = self.cells.distances(rows, self.checkpoint.step("rows").read(0, "rows"), self.ids)
        return np.ascontiguousarray(distances.T, np.float32)

    def to_block(self, block: int) -> Iterator[tuple[slice, Array]]:
        yield slice(0, self.n_searches), self.to_rows(self.cells.points(block).rows)

    def between_landmarks(self) -> Array:
        return self.to_rows(self.checkpoint.step("rows").read(0, "rows"))


@stage(version=1, cost=lambda size: Cost(task=(n_searches(size) + 2 * size.block) * size.row_bytes))
def landmarks(
    job: Job, prepare: Checkpoint, partition: Checkpoint, graph: Checkpoint, *, n_landmarks: int | str, seed: int
) -> Facts:
    """Reads the stored rows. Writes the landmarks' `ids` and a copy of their `rows`."""
    cells = Cells(partition)
    if cells.metric == "precomputed" and prepare["sparse"]:
        raise InputError("MDS needs every distance, but this matrix is sparse. Use --method isomap.")
    choose_landmarks(job, Graph(graph, cells), n_landmarks, seed)
    job.once("rows", _landmark_rows, StraightLines(job.checkpoint, cells))
    return {}


def _landmark_rows(lines: StraightLines) -> Outputs:
    return {"rows": lines.cells.gather(lines.ids)}
