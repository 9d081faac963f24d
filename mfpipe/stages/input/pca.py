"""Principal components of rows that are read a block at a time. Sparse rows stay sparse."""

import hashlib
from collections.abc import Callable, Iterable

import numpy as np
import scipy.linalg

from mfpipe.arrays import Array, Rows, Sparse, dense, tiles
from mfpipe.execution import MIB, Cost, Job
from mfpipe.execution.threads import single_threaded
from mfpipe.kernels.linalg.moments import Moments, SparseProducts
from mfpipe.kernels.linalg.projection import Projection
from mfpipe.solvers.eigen.lanczos import Accuracy, Eigenproblem, largest_eigenpairs
from mfpipe.solvers.eigen.vectors import InMemory
from mfpipe.store import Outputs, Step

type Read = Callable[[int], Rows]

NARROW = 2048  # Up to this many columns, one pass builds the whole covariance.
DENSEST = 0.2  # Of sparse rows whose covariance is summed entry by entry.
MOST_TASKS = 32  # In a pass. Each stores a matrix of its own.

# The last axes usually lie among many of nearly equal variance, where no mixture is better than another.
ACCURACY = Accuracy(angle=3e-3, tie=1, floor=1e-6)


def principal_cost(block_bytes: float, n_columns: int, count: int) -> Cost:
    narrow = _is_narrow(n_columns, count)
    matrix = 8 * n_columns * (n_columns if narrow else count)  # The covariance, or one block of Lanczos vectors.
    return Cost(
        task=4 * block_bytes + 5 * matrix + 24 * MIB,
        shared=0 if narrow else 16 * matrix,
        scratch=MOST_TASKS * matrix * (1 if narrow else 10),
    )


def _is_narrow(n_columns: int, count: int) -> bool:
    """Whether to build the covariance whole. Otherwise Lanczos multiplies by it, in a pass over the rows each time."""
    return n_columns <= max(NARROW, 15 * count + 1)


def fit_principal_axes(job: Job, read: Read, n_blocks: int, n_columns: int, count: int) -> Step:
    """A step with the `centre`, the `axes` and their `variances`, and the `total` variance."""
    n_tasks, narrow = min(n_blocks, MOST_TASKS), _is_narrow(n_columns, count)
    sums = job.map("moments", n_tasks, _moments, read, n_blocks, n_tasks, narrow, keep=False)
    total = job.once("total", _add_up, sums, n_tasks, keep=False)
    if narrow:
        return job.once("principal", _from_covariance, total, count)

    def scatter_times(block: Array) -> Array:
        name = hashlib.sha256(block.tobytes()).hexdigest()[:16]  # A resumed solve finds the passes that it had made.
        given = job.checkpoint.step(f"given-{name}")
        given.write(0, {"block": block})
        parts = job.map(f"pass.{name}", n_tasks, _product, read, n_blocks, n_tasks, total, given, keep=False)
        return sum((parts.read_once(task, "product") for task in range(n_tasks)), np.zeros_like(block))

    with single_threaded():
        pairs = largest_eigenpairs(
            Eigenproblem(InMemory(n_columns), scatter_times, np.zeros((n_columns, 1)), ACCURACY), count
        )
    return job.once("principal", _outputs, total, pairs.values, pairs.vectors)


def projection(principal: Step) -> Projection:
    return Projection(principal.read(0, "centre"), principal.read(0, "axes"))


def moments_of_blocks(blocks: Iterable[Rows], diagonal: bool) -> Outputs:
    """One task's part of the moments, for `total_moments`."""
    total, products = None, None
    for rows in (rows for rows in blocks if rows.shape[0]):
        is_sparse = not isinstance(rows, np.ndarray)
        if is_sparse and not diagonal and _is_thin(rows):
            products = products or SparseProducts(rows.shape[1])
            products.add(rows)
            continue
        is_whole = is_sparse and diagonal
        for tile in tiles(rows.shape[0], rows.shape[0] if is_whole else max(2**19 // rows.shape[1], 512)):
            part = Moments.of(rows if is_whole else dense(rows[tile]), diagonal)
            total = total + part if total else part
    if products:
        total = total + products.moments() if total else products.moments()
    return vars(total) if total else {}


def total_moments(parts: Step, n_tasks: int) -> Moments:
    tasks = (task for task in range(n_tasks) if parts.read(task, "count"))
    each = (
        Moments(parts.read(task, "count"), parts.read(task, "mean"), parts.read_once(task, "scatter")) for task in tasks
    )
    return sum(each, next(each))


def _is_thin(rows: Sparse) -> bool:
    """Whether multiplying the entries alone is quicker than BLAS, and no column is so steady that its digits cancel."""
    if not rows.has_sorted_indices or rows.nnz >= DENSEST * rows.shape[0] * rows.shape[1]:
        return False
    columns = Moments.of(rows, diagonal=True)
    return bool((columns.count * columns.mean**2 <= 1e6 * columns.scatter).all())


def _moments(read: Read, n_blocks: int, n_tasks: int, narrow: bool, task: int) -> Outputs:
    return moments_of_blocks(map(read, range(task, n_blocks, n_tasks)), diagonal=not narrow)


def _add_up(sums: Step, n_tasks: int) -> Outputs:
    return vars(total_moments(sums, n_tasks))


def _from_covariance(total: Step, count: int) -> Outputs:
    scatter = total.read(0, "scatter")
    values, vectors = scipy.linalg.eigh(scatter, subset_by_index=(max(len(scatter) - count, 0), len(scatter) - 1))
    return _outputs(total, values[::-1], vectors[:, ::-1])


def _product(read: Read, n_blocks: int, n_tasks: int, total: Step, given: Step, task: int) -> Outputs:
    """This task's share of the scatter matrix times a block of vectors."""
    block, mean = given.read(0, "block"), total.read(0, "mean")
    product = np.zeros_like(block)
    for rows in map(read, range(task, n_blocks, n_tasks)):
        scores = rows @ block - mean @ block
        product += rows.T @ scores - np.outer(mean, scores.sum(axis=0))
    return {"product": product}


def _outputs(total: Step, values: Array, vectors: Array) -> Outputs:
    scatter, freedom = total.read(0, "scatter"), max(total.read(0, "count") - 1, 1)
    signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(len(values))])
    return {
        "centre": total.read(0, "mean"),
        "axes": (vectors * signs).T,
        "variances": np.maximum(values, 0) / freedom,
        "total": float((np.trace(scatter) if scatter.ndim == 2 else scatter.sum()) / freedom),
    }
