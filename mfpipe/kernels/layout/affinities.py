"""Weights on each row's neighbours, with a bandwidth of the row's own."""

import math

import numpy as np

from mfpipe.arrays import Array, Sparse, entry_rows
from mfpipe.kernels.jit import compiled


def memberships(lists: Sparse) -> Array:
    """UMAP's membership strengths, one for each entry of the neighbour lists.

    They are 1 up to the nearest row that is not a copy, and decay beyond it so that k neighbours add up to log₂(k + 1).
    As in umap-learn, the bandwidth is at least a thousandth of the mean distance.
    """
    distances, counts, rows = lists.data.astype(np.float64), np.diff(lists.indptr), entry_rows(lists)
    nearest = np.full(len(counts), np.inf)
    np.minimum.at(nearest, rows, np.where(distances > 0, distances, np.inf))
    narrowest = 1e-3 * np.bincount(rows, distances, len(counts)) / (counts + 1)
    return _calibrate(lists.indptr, np.maximum(distances - nearest[rows], 0), np.log2(counts + 1.0), narrowest, False)


def either(outgoing: Sparse, incoming: Sparse) -> Sparse:
    """The fuzzy union of the memberships in the two directions of each edge."""
    return outgoing + incoming - outgoing * incoming


def conditionals(lists: Sparse, perplexity: float) -> Array:
    """t-SNE's probabilities p(j | i), one for each entry: a Gaussian on each row's list with this perplexity."""
    goals = np.full(lists.shape[0], math.log(perplexity))
    return _calibrate(lists.indptr, lists.data.astype(np.float64) ** 2, goals, np.zeros(len(goals)), True)


@compiled
def _calibrate(starts: Array, costs: Array, goals: Array, narrowest: Array, by_entropy: bool) -> Array:
    """exp(-(cost - least cost) / bandwidth), with each row's bandwidth found by Newton's method within a bracket.

    The goal is the sum of a row's weights, or their entropy. `rate` is the mean excess cost over the bandwidth.
    """
    weights = np.empty(len(costs), np.float32)
    for row in range(len(goals)):
        entries, least, summed = range(starts[row], starts[row + 1]), np.inf, 0.0
        for entry in entries:
            least, summed = min(least, costs[entry]), summed + costs[entry]
        mean = max(summed / max(len(entries), 1) - least, 1e-9 * least) + 1e-300
        low, high, total = 0.0, mean / narrowest[row] if narrowest[row] else 1e3, 1.0
        rate = min(2.0, high / 2)
        for _ in range(40):
            total = first = second = 0.0
            for entry in entries:
                excess = (costs[entry] - least) / mean
                weights[entry] = weight = math.exp(-rate * excess)
                total, first, second = total + weight, first + weight * excess, second + weight * excess**2
            value, slope = total, first  # The slope is minus the value's derivative by the rate.
            if by_entropy:
                value, slope = math.log(total) + rate * first / total, rate * (second / total - (first / total) ** 2)
            if not abs(value - goals[row]) > 1e-5:
                break
            low, high = (rate, high) if value > goals[row] else (low, rate)
            rate += (value - goals[row]) / slope
            rate = rate if low < rate < high else (low + high) / 2
        for entry in entries:
            weights[entry] = max(weights[entry] / (total if by_entropy else 1), 1e-12)
    return weights
