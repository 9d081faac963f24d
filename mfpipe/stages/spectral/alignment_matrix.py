"""Add up one small matrix for each patch, as LTSA, Hessian LLE and modified LLE all do."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, Sparse, from_counts, run_of, stack
from mfpipe.errors import InputError
from mfpipe.execution import Cost, Facts, Job, Size
from mfpipe.execution.shuffle import Columns, Shuffled, shuffle
from mfpipe.kernels.linalg.local_means import Scale
from mfpipe.solvers.eigen.driver import matrix_entries
from mfpipe.stages.graph.build import Graph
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


def alignment_cost(size: Size) -> Cost:
    matrix = 12 * matrix_entries(size, "alignment")
    task = patches_cost(size).task + 40 * size.block * matrix / 12 / size.n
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
    n_blocks = graph.cells.n_blocks
    shuffled = shuffle(job, "patches", n_blocks, n_blocks, partial(_penalise, graph, space, penalty, least))
    return matrix_facts(graph, job.map("rows", n_blocks, _add_up, graph, shuffled)) | {"space": space}


def of_grams(penalty: Penalty, scale: Scale) -> Array:
    """The same penalty on the patches of local means."""
    return penalty(scale.grams)


def place(model: Model, new_rows: NewRows) -> Array:
    """A new row keeps its place among its neighbours, along as many directions as the embedding has."""
    ridge, rank = np.full(len(new_rows.piece), PLACING_RIDGE), model["fit"]["n_components"]
    return model.mixed(
        barycentric(model.cells, new_rows.points, new_rows.neighbors, model["weights"]["space"], ridge, rank)
    )


def _penalise(graph: Graph, space: str, penalty: Penalty, least: int, block: int) -> tuple[Array, Columns]:
    lists, start = graph.lists.block(block), graph.cells.starts[block]
    touched = np.unique(np.concatenate([np.arange(start, start + lists.shape[0]), lists.indices]))
    sums = [sp.csr_array((len(touched), len(touched)))]
    for batch in patches(graph.cells, graph.cells.points(block), lists, space):
        members = np.searchsorted(touched, np.column_stack([start + batch.rows, lists.indices[batch.entries]]))
        m, size = members.shape
        local = (
            penalty(batch.grams)
            if size > least
            else np.broadcast_to(LOOSE * (np.eye(size) - 1 / size), (m, size, size))
        )
        spread = from_counts(
            local.ravel(), np.repeat(members, size, axis=0).ravel(), np.full(m * size, size), len(touched)
        )
        sums.append(_add_rows(spread, members.ravel(), len(touched)))
    total = _add_rows(stack(sums), np.tile(np.arange(len(touched)), len(sums)), len(touched))
    rows = from_counts(total.data, touched[total.indices], np.diff(total.indptr), graph.cells.n_rows)
    return run_of(graph.cells.starts, touched), {"rows": rows, "id": touched}


def _add_rows(rows: Sparse, targets: Array, n_targets: int) -> Sparse:
    return from_counts(np.ones(len(targets)), targets, np.ones(len(targets), int), n_targets).T.tocsr() @ rows


def _add_up(graph: Graph, shuffled: Shuffled, block: int) -> Outputs:
    (start, stop), sent = graph.cells.starts[block : block + 2], shuffled.receive(block)
    columns, position = np.unique(sent["rows"].indices, return_inverse=True)  # A product takes memory in the width.
    narrow = from_counts(sent["rows"].data, position, np.diff(sent["rows"].indptr), len(columns))
    total = _add_rows(narrow, sent["id"] - start, stop - start).sorted_indices()
    return {"matrix": from_counts(total.data, columns[total.indices], np.diff(total.indptr), graph.cells.n_rows)}
