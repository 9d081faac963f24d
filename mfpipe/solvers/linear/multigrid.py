"""Products with a graph's matrix, and a rough inverse of it by aggregation multigrid (Vaněk, Mandel and Brezina, 1996).

PyAMG finds the aggregates. Its own cycle takes one vector at a time, on one thread.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from mfpipe.arrays import Array, Sparse, with_values
from mfpipe.execution.threads import Team
from mfpipe.kernels.linalg.sparse_matmul import multiply
from mfpipe.solvers.eigen.vectors import TINY, Operator

COARSEST = 400  # Rows. A level this small is inverted as a dense matrix.
WORTH_A_THREAD = 2**17  # Entries of the matrix for each thread that shares a product.
DAMPING = 1.8  # The Jacobi smoother's step, over a row's absolute sum. Up to 2 is stable.


def times(team: Team, matrix: Sparse, vectors: Array) -> Array:
    """`matrix @ vectors`, shared among threads by rows. `vectors` is (n, 2) or (n, 4), in C order."""
    n, products = matrix.shape[0], np.empty((matrix.shape[0], vectors.shape[1]))
    n_shares = min(team.size, matrix.nnz // WORTH_A_THREAD + 1)
    team.share(partial(multiply, matrix, vectors, products), n, math.ceil(n / n_shares))
    return products


@dataclass(frozen=True)
class _Level:
    matrix: Sparse
    damping: Array  # (n, width). Repeated in every column, since NumPy is slow to broadcast along so few.
    up: Sparse  # The prolongation, from the aggregates to the rows.
    down: Sparse  # The restriction: its transpose.


def multigrid(team: Team, matrix: Sparse, null: Array, width: int, blended: bool) -> Operator:
    """One multigrid cycle on (n, width) blocks, for a matrix that takes the (n,) vector `null` to about zero.

    `blended` asks for smoothed aggregation. That corrects far more in a cycle, but in many dimensions each aggregate
    would touch all the others.
    """
    from pyamg.aggregation import standard_aggregation

    levels = []
    while matrix.shape[0] > COARSEST:
        damping = DAMPING / (with_values(matrix, np.abs(matrix.data)).sum(axis=1) + TINY)
        up = sp.diags_array(null) @ standard_aggregation(matrix)[0]
        null = np.sqrt(up.power(2).sum(axis=0))
        up = up @ sp.diags_array(1 / null)
        if blended:
            up = up - sp.diags_array(damping) @ (matrix @ up)
        levels.append(level := _Level(matrix, np.repeat(damping[:, None], width, axis=1), up.tocsr(), up.T.tocsr()))
        matrix = level.down @ (matrix @ level.up)
    bottom = scipy.linalg.pinv(matrix.toarray(), atol=1e-13 / (levels[0].damping.mean() if levels else 1))

    def cycle(right: Array, depth: int = 0) -> Array:
        if depth == len(levels):
            return np.asarray(bottom @ right)
        level = levels[depth]

        def residual(guess: Array) -> Array:
            image = times(team, level.matrix, guess)
            return np.subtract(right, image, out=image)

        guess = level.damping * right
        for _ in range(
            2 if depth else 1
        ):  # Below the top, a W-cycle: the second visit is cheap and speeds convergence.
            guess += times(team, level.up, cycle(times(team, level.down, residual(guess)), depth + 1))
            guess += residual(guess) * level.damping
        return guess

    return cycle
