"""Add up one small matrix for each patch, as LTSA, Hessian LLE and modified LLE all do."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, Sparse, from_counts, run_of, stack
from mfpipe.errors import InputError
from mfpipe.execution import Cost, Facts, Job, Size
from mfpipe.execution.shuffle import Columns, Shuffled, shuffle
from mfpipe.kernels.linalg.local_means import Scale
from mfpipe.solvers.eigen.driver import matrix_entries
from mfpipe.stages.graph.fitted_graph import Graph
from mfpipe.stages.placement.model import Model, NewRows
from mfpipe.stages.spectral.eigensolve import matrix_facts
from mfpipe.stages.spectral.local_grams import barycentric, patches, patches_cost, sample_patches
from mfpipe.stages.spectral.local_means import OnMeans, is_noisy
from mfpipe.store import Outputs

# From (m, k, k) Gram matrices about each row to (m, k + 1, k + 1) penalties on the row, first, and its neighbours.
# With the row in its own patch, every row is in some patch, and no outlier can make the sum singular.
type Penalty = Callable[[Array], Array]

PLACING_RIDGE = 1e-3
LOOSE = 1e-3  # The weight of the plain spring that holds a patch too small for the method.


@dataclass(frozen=True)
class TangentMethod:
    """A method whose penalty on a patch follows from that patch and the dimension d alone: LTSA or Hessian LLE."""

    name: str
    penalty: Callable[[Array, int], Array]  # A `Penalty`, once it is given d.
    least_neighbors: Callable[[int], int]  # Given d.

    def on_means(self, d: int) -> OnMeans:
        return OnMeans(partial(_penalty_on_means, self.penalty, d), d, self.least_neighbors(d))

    def build_matrix(self, job: Job, graph: Graph, d: int, reg: float | str) -> Facts:
        """The whole of its `weights` stage. Noisy rows get no matrix, since the solve fits their local means."""
        chosen = choose_space(job, graph, self.name, self.on_means(d), reg)
        if chosen["noisy"]:
            return chosen
        return align(job, graph, chosen["space"], partial(_in_dimension, self.penalty, d), self.least_neighbors(d))


def alignment_cost(size: Size) -> Cost:
    entries = matrix_entries(size, "alignment")
    matrix = 12 * entries  # A float64 value and a 4-byte column for each.
    summing = 40 * size.block * entries / size.n  # A block's share of the entries, in several copies.
    task = patches_cost(size).task + summing
    return Cost(task=task, cache=size.n * size.row_bytes, disk=matrix, scratch=1.3 * matrix, estimate=True)


def choose_space(job: Job, graph: Graph, name: str, method: OnMeans, reg: float | str) -> Facts:
    """The `space` in which to take the patches, and whether the rows are too `noisy` to be fitted themselves."""
    d, least = method.n_components, method.least_neighbors
    if graph.checkpoint["k"] < least:
        raise InputError(f"--method {name} with {d} components needs --n-neighbors {least} or more.")
    sampled = sample_patches(job, graph)
    space = sampled.read(0, "space") if sampled.read(0, "rank") <= d else "rows"
    return {"space": space, "noisy": reg == "auto" and is_noisy(job, graph, sampled, method)}


def align(job: Job, graph: Graph, space: str, penalty: Penalty, least: int) -> Facts:
    """Store the sum of all patches' penalties as the `matrix`. Patches of under `least` neighbours get a spring."""
    n_blocks = graph.cells.n_blocks
    shuffled = shuffle(job, "patches", n_blocks, n_blocks, partial(_penalise, graph, space, penalty, least))
    return matrix_facts(graph, job.map("rows", n_blocks, _add_up, graph, shuffled)) | {"space": space}


def place(model: Model, new_rows: NewRows) -> Array:
    """A new row keeps its place among its neighbours, along as many directions as the embedding has."""
    ridge, rank = np.full(len(new_rows.piece), PLACING_RIDGE), model["fit"]["n_components"]
    return model.mixed(
        barycentric(model.cells, new_rows.points, new_rows.neighbors, model["weights"]["space"], ridge, rank)
    )


def _in_dimension(penalty: Callable[[Array, int], Array], d: int, grams: Array) -> Array:
    return penalty(grams, d)


def _penalty_on_means(penalty: Callable[[Array, int], Array], d: int, scale: Scale) -> Array:
    return penalty(scale.grams, d)


def _penalise(graph: Graph, space: str, penalty: Penalty, least: int, block: int) -> tuple[Array, Columns]:
    """The rows of the matrix that a block's patches add to, each addressed to the block that holds it."""
    lists, start = graph.lists.block(block), graph.cells.starts[block]
    touched = np.unique(np.concatenate([np.arange(start, start + lists.shape[0]), lists.indices]))
    sums = [sp.csr_array((len(touched), len(touched)))]
    for batch in patches(graph.cells, graph.cells.points(block), lists, space):
        members = np.searchsorted(touched, np.column_stack([start + batch.rows, lists.indices[batch.entries]]))
        m, size = members.shape
        if size > least:
            local = penalty(batch.grams)
        else:
            centring = np.eye(size) - 1 / size
            local = np.broadcast_to(LOOSE * centring, (m, size, size))
        columns = np.repeat(members, size, axis=0).ravel()
        spread = from_counts(local.ravel(), columns, np.full(m * size, size), len(touched))
        sums.append(_add_rows(spread, members.ravel(), len(touched)))
    total = _add_rows(stack(sums), np.tile(np.arange(len(touched)), len(sums)), len(touched))
    rows = from_counts(total.data, touched[total.indices], np.diff(total.indptr), graph.cells.n_rows)
    return run_of(graph.cells.starts, touched), {"rows": rows, "id": touched}


def _add_rows(rows: Sparse, targets: Array, n_targets: int) -> Sparse:
    """(n_targets, width): row t is the sum of the `rows` whose target is t."""
    return from_counts(np.ones(len(targets)), targets, np.ones(len(targets), int), n_targets).T.tocsr() @ rows


def _add_up(graph: Graph, shuffled: Shuffled, block: int) -> Outputs:
    (start, stop), sent = graph.cells.starts[block : block + 2], shuffled.receive(block)
    columns, position = np.unique(sent["rows"].indices, return_inverse=True)  # A product takes memory in the width.
    narrow = from_counts(sent["rows"].data, position, np.diff(sent["rows"].indptr), len(columns))
    total = _add_rows(narrow, sent["id"] - start, stop - start).sorted_indices()
    return {"matrix": from_counts(total.data, columns[total.indices], np.diff(total.indptr), graph.cells.n_rows)}
