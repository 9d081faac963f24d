import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import mfpipe
from mfpipe.datasets import swiss_roll
from tests.helpers import cli_json, true_recall

N = 15_000  # Enough to be searched approximately.


def curved(rng):
    return np.tanh(rng.normal(size=(N, 12)) @ rng.normal(size=(12, 200)) / 3).astype(np.float32)


def tight_clusters(rng, dtype, apart):
    return (apart * rng.normal(size=(12, 64))[rng.integers(12, size=2 * N)] + rng.normal(size=(2 * N, 64))).astype(
        dtype
    )


DATA = {
    "noisy roll": lambda rng: swiss_roll(N, 40, noise=0.3)[0],
    "curved": curved,
    "no structure": lambda rng: rng.normal(size=(N, 48)).astype(np.float32),
    "far from the origin": lambda rng: curved(rng) + 1000,
    "tight clusters": lambda rng: tight_clusters(rng, np.float32, 1e4),
    "tight clusters beyond float32": lambda rng: tight_clusters(rng, np.float64, 1e9),
    "heavy tails": lambda rng: rng.standard_cauchy(size=(N, 20)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", DATA)
def test_recall_holds_against_brute_force(name):
    rows = DATA[name](np.random.default_rng(0))
    assert true_recall(rows, mfpipe.graph(rows)) >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["cosine", "correlation", "manhattan"])
def test_recall_holds_under_other_metrics(metric):
    rows = curved(np.random.default_rng(0)) + 0.3
    assert true_recall(rows, mfpipe.graph(rows, metric=metric), metric.replace("manhattan", "cityblock")) >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize("recall", [0.7, 0.99, 1])
def test_the_reported_recall_is_the_true_one(recall):
    import scipy.sparse as sp

    rows = curved(np.random.default_rng(0))
    np.save("rows.npy", rows)
    reported = cli_json("graph", "rows.npy", "-o", "graph.npz", "--recall", recall)["recall"]
    actual = true_recall(rows, sp.load_npz("graph.npz"), n_queries=1500)
    assert actual >= recall
    assert reported == pytest.approx(actual, abs=0.03 if recall < 0.9 else 0.005)


@given(st.integers(0, 1000), st.integers(2, 300), st.integers(1, 20), st.integers(1, 40), st.integers(1, 5))
def test_small_graphs_are_exact_with_copies_as_stored_zeros(seed, n, width, k, levels):
    rows = np.random.default_rng(seed).integers(levels, size=(n, width))
    k = min(k, n - 1)
    graph = mfpipe.graph(rows, n_neighbors=k, block_rows=64)
    distances = cdist(rows, rows) + np.diag(np.full(n, np.inf))
    ids, found = graph.indices.reshape(n, k), graph.data.reshape(n, k)
    np.testing.assert_allclose(found, np.sort(distances)[:, :k], rtol=1e-6)
    np.testing.assert_allclose(found, np.take_along_axis(distances, ids, axis=1), rtol=1e-6)
    assert (np.diff(np.sort(ids)) > 0).all()
