"""What a method is: the stages that fit it, and a way to place other rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mfpipe.arrays import Array, Rows
from mfpipe.execution import Stage
from mfpipe.stages.graph.build import graph
from mfpipe.stages.neighbors.knn import neighbors
from mfpipe.stages.placement.model import Model, NewRows
from mfpipe.store import Checkpoint

ON_GRAPH = (neighbors, graph)


@dataclass(frozen=True)
class Method:
    """The stages run after `partition`. The last stores `coordinates` in its step `rows`, and its facts have
    `n_components`, `unit` (the factor to the user's units) and `has_units` (whether its distances mean anything).
    """

    stages: tuple[Stage, ...]
    place: Callable[[Model, NewRows], Array]
    invert: Callable[[Model, Array], Array] | None = None  # Without one, nearby fitted rows are mixed.
    log_density: Callable[[Model, Rows], Array] | None = None
    generate: Callable[[Model, int, np.random.Generator], Array] | None = None
    needs_rows: bool = False  # Distances to neighbours are not enough.
    library_bytes: int = 0  # What its libraries add to each process.

    @property
    def searches(self) -> bool:
        return neighbors in self.stages

    @property
    def is_layout(self) -> bool:
        """Whether its last two stages are `affinities` and `layout`."""
        return self.stages[-1].name == "layout"

    def model(self, checkpoints: dict[str, Checkpoint]) -> Model:
        return Model(checkpoints, self.place, self.invert, self.log_density, self.generate)
