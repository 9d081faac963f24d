"""Intrinsic dimension from the ascending (m, k) distances of rows to their neighbours."""

import numpy as np

from mfpipe.arrays import Array


def maximum_likelihood(distances: Array) -> float:
    """Levina and Bickel (2004), pooled over the rows before it is inverted."""
    logs = np.log(distances[:, -1:] / distances[:, :-1])
    return float(1 / max(logs.mean(), 1e-3))


def two_nn(distances: Array) -> float:
    """Facco, d'Errico, Rodriguez and Laio (2017), with the largest tenth of the ratios censored.

    On a grid the two nearest tie, so the next one out stands in for the second.
    """
    second = np.maximum((distances > distances[:, :1]).argmax(axis=1), 1)
    logs = np.log(distances[np.arange(len(distances)), second] / distances[:, 0])
    return float(0.9 / max(np.minimum(logs, np.quantile(logs, 0.9)).mean(), 1e-3))


def steadiest(estimates: list[float]) -> int:
    """Which of the estimates, from fine scales to coarse, to believe.

    Noise inflates the fine scales, and folds and edges distort the coarse ones. So take the finest that the next one
    agrees with and that is not far above the lowest, or failing that the lowest.
    """
    agreed = (at for at in range(len(estimates) - 1) if abs(estimates[at + 1] / estimates[at] - 1) < 0.08)
    return next((at for at in agreed if estimates[at] < 1.35 * min(estimates)), int(np.argmin(estimates)))
