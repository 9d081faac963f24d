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
from mfpipe.solvers.eigen.vectors import Operator

COARSEST = 400  # Rows.
WORTH_A_THREAD = 2**17  # Entries.
DAMPING = 1.8  # Over a row's absolute sum. Up to 2 is stable.


def times(team: Team, matrix: Sparse, lanes: Array) -> Array:
    n, products = matrix.shape[0], np.empty((matrix.shape[0], lanes.shape[1]))
    n_shares = min(team.size, matrix.nnz // WORTH_A_THREAD + 1)
    team.share(partial(multiply, matrix, lanes, products), n, math.ceil(n / n_shares))
    return products


@dataclass(frozen=True)
class _Level:
    matrix: Sparse
    damping: Array  # Repeated in every lane, since NumPy is slow to broadcast along so few.
    up: Sparse  # From the aggregates to the rows.
    down: Sparse


def multigrid(team: Team, matrix: Sparse, null: Array, n_lanes: int, blended: bool) -> Operator:
    """For a matrix that takes the `null` vector to about zero.

    Aggregates that are `blended` into each other correct far more, but in many dimensions each would touch all others.
    """
    from pyamg.aggregation import standard_aggregation

    levels = []
    while matrix.shape[0] > COARSEST:
        damping = DAMPING / (with_values(matrix, np.abs(matrix.data)).sum(axis=1) + 1e-300)
        up = sp.diags_array(null) @ standard_aggregation(matrix)[0]
        null = np.sqrt(up.power(2).sum(axis=0))
        up = up @ sp.diags_array(1 / null)
        if blended:
            up = up - sp.diags_array(damping) @ (matrix @ up)
        levels.append(level := _Level(matrix, np.repeat(damping[:, None], n_lanes, axis=1), up.tocsr(), up.T.tocsr()))
        matrix = level.down @ (matrix @ level.up)
    bottom = scipy.linalg.pinv(matrix.toarray(), atol=1e-13 / (levels[0].damping.mean() if levels else 1))

    def cycle(right: Array, depth: int = 0) -> Array:
        if depth == len(levels):
            return np.asarray(bottom @ right)
        level = levels[depth]

        def left(guess: Array) -> Array:
            image = times(team, level.matrix, guess)
            return np.subtract(right, image, out=image)

        guess = level.damping * right
        for _ in range(2 if depth else 1):  # Below the top, a second visit costs little and keeps the cycle sharp.
            guess += times(team, level.up, cycle(times(team, level.down, left(guess)), depth + 1))
            guess += left(guess) * level.damping
        return guess

    return cycle
