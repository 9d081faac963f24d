"""A multigrid cycle for a graph Laplacian, on the levels that PyAMG's smoothed aggregation builds."""

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from mfpipe.arrays import Array, Sparse
from mfpipe.solvers.vectors import Operator


def multigrid(matrix: Sparse, null: Array) -> Operator:
    """A rough inverse of a positive semidefinite matrix with one null vector.

    PyAMG's own cycle takes one vector at a time. This one takes a block in one pass over each matrix.
    """
    from pyamg import smoothed_aggregation_solver

    levels = smoothed_aggregation_solver(
        matrix,
        null,
        strength=None,
        smooth=("jacobi", {"weighting": "local", "omega": 1.8}),
        improve_candidates=None,
        presmoother=None,
        postsmoother=None,
        max_coarse=400,
        max_levels=20,
    ).levels
    bottom = scipy.linalg.pinvh(levels[-1].A.toarray(), rtol=1e-11)
    matrices, prolongations = ([sp.csr_array(getattr(level, name)) for level in levels[:-1]] for name in "AP")
    dampings = [1.8 / abs(each).sum(axis=1)[:, None] for each in matrices]

    def cycle(right: Array, depth: int = 0) -> Array:
        if depth == len(matrices):
            return np.asarray(bottom @ right)
        own, up, damping = matrices[depth], prolongations[depth], dampings[depth]
        guess = damping * right
        for _ in range(2 if depth else 1):  # Below the top, a second visit costs little and keeps the cycle sharp.
            guess += up @ cycle(up.T @ (right - own @ guess), depth + 1)
            guess += damping * (right - own @ guess)
        return guess

    return lambda block: np.asfortranarray(cycle(np.ascontiguousarray(block)))
