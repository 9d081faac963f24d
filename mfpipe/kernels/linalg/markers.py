"""The columns that set a group of rows apart."""

import numpy as np

from mfpipe.arrays import Array
from mfpipe.kernels.linalg.moments import Moments


def against_the_rest(own: Moments, everyone: Moments) -> tuple[Array, Array]:
    """For each column, Welch's t between some rows and all the others, as scanpy ranks genes, and the others' mean."""
    n_others = max(everyone.count - own.count, 1)
    mean = everyone.mean + (everyone.mean - own.mean) * (own.count / n_others)
    between = (own.mean - mean) ** 2 * (own.count * n_others / everyone.count)
    scatter = np.maximum(everyone.scatter - own.scatter - between, 0)
    variance = own.scatter / (own.count * max(own.count - 1, 1)) + scatter / (n_others * max(n_others - 1, 1))
    floor = 1e-12 * everyone.scatter / everyone.count + 1e-300  # For a column that is constant on either side.
    return np.where(varies(everyone), (own.mean - mean) / np.sqrt(np.maximum(variance, floor)), 0), mean


def varies(moments: Moments) -> Array:
    """Whether each column differs by more than the rounding of its mean."""
    return np.asarray(moments.scatter > moments.count * (1e-12 * moments.mean) ** 2)


def leading(scores: Array, count: int) -> Array:
    """Where the highest positive scores are, best first."""
    order = np.argsort(-scores, kind="stable")[:count]
    return order[scores[order] > 0]
