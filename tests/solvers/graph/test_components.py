import numpy as np
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from mfpipe.solvers.graph.components import find_components
from tests.jobs import blocked, scratch_job


@given(st.integers(0, 1000), st.integers(1, 7), st.floats(0.3, 3), st.sampled_from(["weak", "strong"]))
def test_components_by_blocks_are_scipys(seed, n_blocks, degree, connection):
    graph = sp.random_array((80, 80), density=degree / 80, format="csr", rng=seed)
    expected = connected_components(graph, connection=connection)[1]
    with scratch_job() as job:
        found = find_components(job, "components", blocked(job, graph, n_blocks), connection)
        labels = found.of_rows(np.arange(80))
        np.testing.assert_array_equal(labels[:, None] == labels, expected[:, None] == expected)
        np.testing.assert_array_equal(found.sizes, np.sort(np.bincount(expected))[::-1])
        i, j = graph.nonzero()
        assert set(np.flatnonzero(~found.closed)) == set(labels[i][labels[i] != labels[j]])
