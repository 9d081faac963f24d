"""The shortest path through the graph between two rows."""

import numpy as np

from mfpipe.arrays import Array, run_of
from mfpipe.errors import InputError
from mfpipe.execution import Cost, Facts, Job, Size, stage
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.solvers.graph.shortest_paths import Paths, Sources, paths_cost, shortest_paths
from mfpipe.stages.graph.fitted_graph import DROPPED, Graph
from mfpipe.stages.input.partition import Cells
from mfpipe.store import Checkpoint, Outputs, Step


def _cost(size: Size) -> Cost:
    return paths_cost(size, size.edges, 1)


@stage(version=1, cost=_cost)
def route(
    job: Job, prepare: Checkpoint, partition: Checkpoint, graph: Checkpoint, undirected: Checkpoint, *, ends: list[int]
) -> Facts:
    """Reads the undirected graph. Its facts have the input's `rows` from one end to the other, and each one's
    `distances` from the first. An end that was set aside joins the graph at its nearest fitted row.
    """
    fitted = Graph(graph, Cells(partition))
    edges = BlockedMatrix(undirected.step("rows"), "lists", fitted.cells.starts)
    joined = job.once("ends", _join, fitted, ends, keep=False)
    paths = shortest_paths(job, "paths", edges, Sources(joined, 1))
    found = job.once("route", _walk, fitted, edges, paths, joined, ends, keep=False)
    return {
        "rows": found.read(0, "rows").tolist(),
        "distances": (found.read(0, "distances") * prepare["unit"]).tolist(),
    }


def _stored_id(cells: Cells, number: int) -> int:
    for block in range(cells.n_blocks):
        members = cells.members(block)
        if len(entries := np.flatnonzero(members.indices == number)):
            return int(cells.starts[block] + run_of(members.indptr, entries[0]))
    raise InputError(f"Row {number:,} is not in the graph: it is invalid, or outside the --fit-rows sample.")


def _join(graph: Graph, ends: list[int]) -> Outputs:
    """The fitted rows at the two `ends`, and the `gaps` to them. The search starts from the last, as `ids`."""
    cells, gaps = graph.cells, np.zeros(2)
    stored = np.array([_stored_id(cells, number) for number in ends])
    ids = stored.copy()
    for at, piece in enumerate(graph.blocks.gather("piece", cells.starts, stored)):
        if piece < 0:
            found = graph.nearest(*cells.queries(stored[at : at + 1]))
            if piece == DROPPED or not found.nnz:
                raise InputError(f"Row {ends[at]:,} has no coordinates, so no path leads to it.")
            ids[at], gaps[at] = found.indices[0], found.data[0]
    if np.ptp(graph.blocks.gather("piece", cells.starts, ids)):
        raise InputError("No path joins these rows: they lie in separate pieces. A fit with more --n-neighbors may.")
    return {"ids": ids[1:], "bounds": np.arange(2), "ends": ids, "gaps": gaps, "are_equal": stored[0] == stored[1]}


def _walk(graph: Graph, edges: BlockedMatrix, paths: Paths, joined: Step, ends: list[int]) -> Outputs:
    """Go from the first end by the edges that account for each row's distance to the last."""
    if joined.read(0, "are_equal"):
        return {"rows": np.array(list(dict.fromkeys(ends))), "distances": np.zeros(len(set(ends)))}
    (here, goal), gaps, cells = joined.read(0, "ends"), joined.read(0, "gaps"), graph.cells
    left: Array = np.concatenate([next(paths.to_block(block))[1][0] for block in range(cells.n_blocks)])
    ids, steps = [here], [gaps[0]]
    while here != goal:
        left[here] = np.inf  # An edge too short to change a float32 sum must not lead back.
        block = int(run_of(cells.starts, here))
        lists, row = edges.block(block), here - cells.starts[block]
        targets, lengths = (each[lists.indptr[row] : lists.indptr[row + 1]] for each in (lists.indices, lists.data))
        best = np.lexsort((left[targets], left[targets] + lengths))[0]
        ids.append(here := targets[best])
        steps.append(lengths[best])
    members = cells.blocks.gather("members", cells.starts, np.array(ids))
    rows, distances = members.indices[members.indptr[:-1]].tolist(), np.cumsum(steps, dtype=np.float64).tolist()
    # An end takes the place of the fitted row that it equals, and otherwise comes beside it.
    rows[: 0 if gaps[0] else 1], distances[: 0 if gaps[0] else 1] = [ends[0]], [0.0]
    last = len(rows) if gaps[1] else len(rows) - 1
    rows[last:], distances[last:] = [ends[1]], [distances[-1] + gaps[1]]
    return {"rows": np.array(rows), "distances": np.array(distances)}
