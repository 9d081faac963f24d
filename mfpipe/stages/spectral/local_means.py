"""Where an eigenvector method would fail on the rows themselves, fit it on local means of them.

It fails in two ways. Noise that is not small beside a patch ruins LLE and its relatives, which is seen beforehand.
And an axis can collapse onto a few rows that cost little to cut off, which is seen after the solve.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mfpipe.arrays import Array, groups
from mfpipe.execution import MIB, Cost, Job, Size
from mfpipe.kernels.linalg.local_geometry import flatness
from mfpipe.kernels.linalg.local_means import Chart, Penalties, flattest_scale, solve_on, well_spread, worst_spread
from mfpipe.stages.graph.fitted_graph import Graph
from mfpipe.store import Outputs, Step

SAMPLE, SAMPLE_VALUES = 32_000, 2**22  # The most rows from which a piece's means are taken, and their size.
NEIGHBORS = 12  # Of a mean, unless the method needs more.

SAFELY_FLAT = 0.02  # Means whose patches are no thicker than this lose nothing beside clean rows.
CLEAN = 5e-4  # Patches no thicker than this need no second look.
# Without noise, patches thicken with the square of their width: at least 4 times from rows to means. Less is noise.
NOISELESS_GROWTH = 2

COLLAPSING = 0.3  # A piece whose `worst_spread` is below this has a collapsed axis.
CHECKED_ROWS, FEWEST_CHECKED = 2000, 200  # Of a piece. A smaller one is left as it is.


@dataclass(frozen=True)
class OnMeans:
    """A method, as it is fitted on means."""

    penalties: Penalties
    n_components: int
    least_neighbors: int = 0

    @property
    def k(self) -> int:
        return max(NEIGHBORS, self.least_neighbors + 1, 2 * self.n_components)


@dataclass(frozen=True)
class Charts:
    """Block i of the step holds the chart of `pieces[i]`, and a report on its solve."""

    step: Step
    pieces: list[int]

    def place(self, graph: Graph, block: int, coordinates: Array) -> None:
        """Overwrite the coordinates of a block's rows in these pieces."""
        at = {piece: position for position, piece in enumerate(self.pieces)}
        for piece, members in groups(graph.piece(block)):
            if piece in at:
                chart = Chart(*self.step.outputs(at[piece], "means", "members", "slopes", "offsets"))
                coordinates[members] = chart(graph.cells.sketch(block)[members])


def means_bytes(size: Size) -> float:
    """A task holds the sample a few times over, the patches, and the dense matrix."""
    return min(size.n * (6 * size.row_bytes + 12_000), 100 * MIB) + 8 * MIB


def is_noisy(job: Job, graph: Graph, patches: Step, method: OnMeans) -> bool:
    """Whether the largest piece is a sheet, at some wider scale, and noise thickens these sampled `patches` of it.

    The poor patches of a ragged graph do as much harm, however few they are.
    """
    thickness = flatness(patches.read(0, "drops"), method.n_components)[1]
    is_ragged = graph.checkpoint["ragged"]
    if thickness <= CLEAN and not is_ragged:
        return False
    sample = _draw(job, graph, [0])
    wider = job.once("wider-scale", _wider_thickness, graph, sample, method, keep=False).read(0, "thickness")
    return wider is not None and (wider < NOISELESS_GROWTH * thickness or (is_ragged and wider < SAFELY_FLAT))


def collapsed_pieces(job: Job, graph: Graph, coordinates: Callable[[int], Array]) -> list[int]:
    """The pieces that have a collapsed axis, given each block's coordinates at a mean square of 1."""
    sample = job.map("spread-rows", graph.cells.n_blocks, _some_coordinates, graph, coordinates, keep=False)
    return list(job.once("collapsed", _collapsed, graph, sample, keep=False).read(0, "pieces"))


def fit_on_means(job: Job, graph: Graph, pieces: list[int], method: OnMeans, noisy: bool) -> Charts:
    sample = _draw(job, graph, pieces)
    job.limit(Cost(task=min(max(means_bytes(job.size), 3 * job.size.block * job.size.row_bytes), job.size.room)))
    step = job.map("charts", len(pieces), _fit_piece, graph, sample, pieces, method, noisy, keep=False)
    return Charts(step, pieces)


def _draw(job: Job, graph: Graph, pieces: list[int]) -> Step:
    return job.map("mean-rows", graph.cells.n_blocks, _some_rows, graph, pieces, keep=False)


def _some_rows(graph: Graph, pieces: list[int], block: int) -> Outputs:
    sketch = graph.cells.sketch(block)
    drawn, tickets = graph.draw(min(SAMPLE, SAMPLE_VALUES // sketch.shape[1]), block)
    wanted = np.isin(piece := graph.piece(block)[drawn], pieces)
    return {"piece": piece[wanted], "tickets": tickets[wanted], "rows": sketch[drawn[wanted]]}


def _sample_of(graph: Graph, sample: Step, piece: int) -> Array:
    """A piece's sampled rows, in random order."""
    rows, tickets = [], []
    for block in range(graph.cells.n_blocks):
        if (own := sample.read(block, "piece") == piece).any():
            rows.append(sample.read(block, "rows")[own])
            tickets.append(sample.read(block, "tickets")[own])
    return np.concatenate(rows)[np.argsort(np.concatenate(tickets))]


def _wider_thickness(graph: Graph, sample: Step, method: OnMeans) -> Outputs:
    scale = flattest_scale(_sample_of(graph, sample, 0), method.k, method.n_components)
    return {"thickness": scale.thickness if scale else None}


def _some_coordinates(graph: Graph, coordinates: Callable[[int], Array], block: int) -> Outputs:
    drawn = graph.draw(CHECKED_ROWS, block)[0]
    return {"piece": graph.piece(block)[drawn], "coordinates": coordinates(block)[drawn]}


def _collapsed(graph: Graph, sample: Step) -> Outputs:
    piece, coordinates = (
        np.concatenate(sample.collect(name, graph.cells.n_blocks)) for name in ("piece", "coordinates")
    )
    checked = ((number, at) for number, at in groups(piece) if len(at) >= FEWEST_CHECKED)
    return {"pieces": [number for number, at in checked if worst_spread(coordinates[at]) < COLLAPSING]}


def _fit_piece(graph: Graph, sample: Step, pieces: list[int], method: OnMeans, noisy: bool, position: int) -> Outputs:
    rows, d = _sample_of(graph, sample, pieces[position]), method.n_components
    sheet = flattest_scale(rows, method.k, d) if noisy else None
    solved = solve_on(sheet, rows, d, method.penalties) if sheet else well_spread(rows, method.k, d, method.penalties)
    report = {
        "solver": "direct",
        "solver_parts": 1,
        "eigenvalues": solved.eigenvalues.tolist(),
        "residual": solved.residual,
        "residual_over_gap": solved.angle,
        "lanczos_steps": 0,
        "n_means": len(solved.chart.means),
    }
    return vars(solved.chart) | {"report": report}
