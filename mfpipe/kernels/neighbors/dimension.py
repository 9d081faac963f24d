"""Intrinsic dimension from the ascending (m, k) distances of rows to their neighbours."""

import numpy as np

from mfpipe.arrays import Array

LEAST_LOG_RATIO = 1e-3  # Keeps an estimate finite where all the distances tie.
CENSORED_AT = 0.9  # The quantile of the ratios above which TwoNN censors them.
AGREEMENT = 0.08  # The relative difference below which the estimates at two scales agree.
MOST_INFLATION = 1.35  # An estimate this many times the lowest is put down to noise.


def maximum_likelihood(distances: Array) -> float:
    """Levina and Bickel (2004), pooled over the rows before it is inverted."""
    logs = np.log(distances[:, -1:] / distances[:, :-1])
    return float(1 / max(logs.mean(), LEAST_LOG_RATIO))


def two_nn(distances: Array) -> float:
    """Facco, d'Errico, Rodriguez and Laio (2017), with the largest tenth of the ratios censored.

    On a grid the two nearest tie, so the next one out stands in for the second.
    """
    second = np.maximum((distances > distances[:, :1]).argmax(axis=1), 1)
    logs = np.log(distances[np.arange(len(distances)), second] / distances[:, 0])
    return float(CENSORED_AT / max(np.minimum(logs, np.quantile(logs, CENSORED_AT)).mean(), LEAST_LOG_RATIO))


def steadiest(estimates: list[float]) -> int:
    """Which of the estimates, from fine scales to coarse, to believe.

    Noise inflates the fine scales, and folds and edges distort the coarse ones. So take the finest that the next one
    agrees with and that is not far above the lowest, or failing that the lowest.
    """
    agreed = (at for at in range(len(estimates) - 1) if abs(estimates[at + 1] / estimates[at] - 1) < AGREEMENT)
    return next((at for at in agreed if estimates[at] < MOST_INFLATION * min(estimates)), int(np.argmin(estimates)))
