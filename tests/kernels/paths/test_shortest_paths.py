import numpy as np
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import dijkstra

from mfpipe.kernels.paths.bellman_ford import sweep
from mfpipe.kernels.paths.delta_stepping import from_each, merge_edges, relax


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


@given(st.integers(0, 1000), st.integers(2, 400), st.floats(0.5, 30), st.integers(1, 40))
def test_many_sources_at_once_give_the_bits_of_one_at_a_time(seed, n, degree, n_searches):
    rng = np.random.default_rng(seed)
    graph = sp.random_array((n, n), density=min(1, degree / n), format="csr", dtype=np.float32, rng=rng)
    graph, sources = graph.maximum(graph.T), list(rng.integers(n, size=(n_searches, 2)))
    alone = [next(from_each(graph, [seeds])) for seeds in sources]
    np.testing.assert_allclose(alone, [dijkstra(graph, indices=seeds, min_only=True) for seeds in sources], rtol=1e-5)
    np.testing.assert_array_equal(list(from_each(graph, sources)), alone)
    np.testing.assert_array_equal(sweep(graph, sources[:16]).T[:n_searches], alone[:16])


def test_sweeps_give_up_on_a_long_chain_that_looks_short():
    order, lengths = np.random.default_rng(0).permutation(4501), np.float32([1e-3] * 2000 + [1] * 2500)
    ends = np.r_[order[:2000], np.full(2500, order[0])], np.r_[order[1:2001], order[2001:]]  # A chain, and a star.
    graph = sp.csr_array((lengths, ends), (4501, 4501))
    graph, sources = graph + graph.T, list(order[:17, None])
    assert sweep(graph, sources[1:]) is None
    np.testing.assert_allclose(list(from_each(graph, sources)), dijkstra(graph, indices=order[:17]), rtol=1e-4)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 6), st.integers(0, 3)), min_size=1))
def test_merged_edges_keep_the_shortest_of_each_pair_and_zero_lengths(edges):
    rows, columns, lengths = np.array(edges).T
    merged = merge_edges(5, 7, rows, columns, lengths.astype(np.float32)).tocoo()
    shortest = {(i, j): min(w for a, b, w in edges if (a, b) == (i, j)) for i, j, _ in edges}
    assert list(zip(merged.row, merged.col, merged.data, strict=True)) == [
        (*pair, w) for pair, w in sorted(shortest.items())
    ]
