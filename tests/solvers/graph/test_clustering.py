import numpy as np
import pytest
import scipy.sparse as sp

from mfpipe.solvers.graph.clustering import leiden


@pytest.mark.parametrize("within", [0, 3, 30])
def test_leiden_counts_the_weight_within_each_node(within):
    """On a ring, the best clusters are arcs of one length."""
    step = np.roll(np.eye(120), 1, axis=1)
    links = step + step.T + within * np.eye(120)

    def modularity(cluster):
        same, degrees = cluster[:, None] == cluster, links.sum(axis=1)
        return (links - np.outer(degrees, degrees) / links.sum())[same].sum() / links.sum()

    best = max(modularity(np.arange(120) // length) for length in range(1, 60))
    assert modularity(leiden(sp.csr_array(links), 1.0, seed=0)) > best - 0.01
