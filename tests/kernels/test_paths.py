import numpy as np
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import dijkstra

from mfpipe.kernels.paths import merge_edges, relax


@given(st.integers(0, 1000), st.integers(2, 400), st.floats(0.5, 30), st.floats(0, 8))
def test_distances_are_dijkstras_whatever_the_spread_of_lengths(seed, n, degree, decades):
    rng = np.random.default_rng(seed)
    graph = sp.random_array((n, n), density=min(1, degree / n), format="csr", dtype=np.float32, rng=rng)
    graph.data = (10 ** (decades * graph.data)).astype(np.float32)
    sources = rng.choice(n, 2, replace=False)
    distances = np.full(n, np.inf, np.float32)
    distances[sources] = 0
    relax(graph, distances, sources)
    np.testing.assert_allclose(distances, dijkstra(graph, indices=sources, min_only=True), rtol=1e-5)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 6), st.integers(0, 3)), min_size=1))
def test_merged_edges_keep_the_shortest_of_each_pair_and_zero_lengths(edges):
    rows, columns, lengths = np.array(edges).T
    merged = merge_edges(5, 7, rows, columns, lengths.astype(np.float32)).tocoo()
    shortest = {(i, j): min(w for a, b, w in edges if (a, b) == (i, j)) for i, j, _ in edges}
    assert list(zip(merged.row, merged.col, merged.data, strict=True)) == [
        (*pair, w) for pair, w in sorted(shortest.items())
    ]
