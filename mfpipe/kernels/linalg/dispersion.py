"""How variable each gene is for its level of expression (Satija and others, 2015), as scanpy measures it."""

import numpy as np

from mfpipe.arrays import Array, groups
from mfpipe.kernels.linalg.moments import Moments

N_BINS = 20


def normalized_dispersions(counts: Moments) -> Array:
    """For columns of counts at equal row totals: log(variance / mean), as a z-score among those of like mean.

    A column that never varies gets -inf.
    """
    variances, levels = counts.scatter / max(counts.count - 1, 1), np.log1p(counts.mean)
    varying = np.flatnonzero((variances > 0) & (counts.mean > 0))
    edges = np.linspace(levels.min(), levels.max(), N_BINS + 1)[1:-1]
    scores = np.full(len(levels), -np.inf)
    for _, at in groups(np.searchsorted(edges, levels[varying])):
        dispersions = np.log(variances[varying[at]] / counts.mean[varying[at]])
        deviation = dispersions.std(ddof=1) if len(at) > 1 else 0
        scores[varying[at]] = (dispersions - dispersions.mean()) / deviation if deviation else 1
    return scores
