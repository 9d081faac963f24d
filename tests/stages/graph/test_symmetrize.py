import numpy as np
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from mfpipe.stages.graph.symmetrize import both_ways
from tests.jobs import blocked, scratch_job


@given(st.integers(0, 1000), st.integers(1, 7))
def test_every_edge_gets_its_reverse_across_blocks_and_the_shorter_length_stays(seed, n_blocks):
    graph = sp.random_array((40, 40), density=0.2, format="csr", dtype=np.float32, rng=seed)
    lengths = np.where(graph.toarray() > 0, graph.toarray(), np.inf)
    with scratch_job() as job:
        found = both_ways(job, "both", blocked(job, graph, n_blocks)).whole().toarray()
    np.testing.assert_array_equal(np.where(found > 0, found, np.inf), np.minimum(lengths, lengths.T))
