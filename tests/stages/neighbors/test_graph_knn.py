"""The graph search, which is forced here on fewer rows than would call for it."""

import dataclasses

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist

import mfpipe
from mfpipe.execution import Monitor
from mfpipe.execution.cost import Limits
from mfpipe.pipeline.fit import neighbor_graph
from mfpipe.settings import GraphOptions
from mfpipe.stages.neighbors import graph_knn, knn
from mfpipe.stages.neighbors.graph_search import GraphIndex, GraphSearch, search_for
from mfpipe.store import Store
from tests.helpers import interrupted, true_recall

N = 11_000  # Enough to be searched approximately.


def token_means(n, width=96, seed=0):
    """Like embeddings of short texts, with their hubs: means of a few vectors that are drawn by Zipf's law."""
    vectors, odds = np.random.default_rng(0).normal(size=(2000, width)), 1 / np.arange(3, 2003)
    tokens = np.random.default_rng(seed).choice(2000, (n, 6), p=odds / odds.sum())
    return vectors[tokens].mean(axis=1).astype(np.float32)


@pytest.fixture(autouse=True)
def by_graph(monkeypatch):
    monkeypatch.setattr(knn, "graph_work", lambda *_: -np.inf)


def graph(rows, store="store", **options):
    summary = neighbor_graph(rows, Store.at(store), GraphOptions(**options), Monitor(), "graph.npz")
    assert summary["search"] == "graph"
    return sp.load_npz("graph.npz"), summary


@pytest.mark.parametrize(
    ("change", "options"),
    [
        pytest.param(lambda rows: rows, {"metric": "cosine"}, id="cosine"),
        pytest.param(lambda rows: rows, {"recall": 0.99, "n_neighbors": 30}, id="many", marks=pytest.mark.slow),
        pytest.param(lambda rows: 1e9 + rows.astype(float), {}, id="far from the origin", marks=pytest.mark.slow),
        pytest.param(
            lambda rows: np.vstack([rows[1000:], 3 + 1e-3 * rows[:1000]]), {}, id="tight group", marks=pytest.mark.slow
        ),
    ],
)
def test_recall_holds_against_brute_force_and_is_reported_truly(change, options):
    rows = change(token_means(N))
    found, summary = graph(rows, **options)
    actual = true_recall(rows, found, options.get("metric", "euclidean"), 1000)
    assert actual >= options.get("recall", 0.95)
    assert summary["recall"] == pytest.approx(actual, abs=0.015)


@pytest.mark.slow
def test_an_index_that_is_read_in_parts_on_one_thread_gives_the_same_bits(monkeypatch):
    rows, within = token_means(N), Limits.within
    whole, _ = graph(rows, workers=2)
    monkeypatch.setattr(Limits, "within", lambda *given: dataclasses.replace(within(*given), index=0))
    monkeypatch.setattr(graph_knn, "window_bytes", lambda _: 2**19)
    in_parts, _ = graph(rows, "other", workers=1)
    np.testing.assert_array_equal(in_parts.indices, whole.indices)
    np.testing.assert_array_equal(in_parts.data, whole.data)


@pytest.mark.slow
def test_an_interrupted_search_resumes_to_the_same_bits():
    rows = token_means(N)
    resumed, attempts = interrupted(rows, 9, n_landmarks=16)
    assert attempts > 8
    np.testing.assert_array_equal(resumed, mfpipe.embed(rows, n_landmarks=16).to_numpy())


@pytest.mark.slow
def test_new_rows_are_searched_through_the_stored_graph(monkeypatch):
    rows, new = token_means(N), token_means(500, seed=1)
    rows[-200:] = rows[:200] + 1e-6  # Near-duplicates, so that the rows around them are searched for again.
    result = mfpipe.embed(rows, n_landmarks=16, store="store")
    model = result._fitted.model
    points, homes = model.cells.locate(new)
    order = np.argsort(homes, kind="stable")
    search = search_for(model["graph"], model.cells)
    assert isinstance(search, GraphSearch)
    found = search.nearest(points[order], homes[order], 12).data.reshape(-1, 12)
    assert (found <= np.sort(cdist(new[order], rows))[:, 11:12] * (1 + 1e-6)).mean() > 0.93
    assert result.summary["n_near_duplicates"] == 200

    fitted, reads, window = result.to_numpy(), [], GraphIndex._window
    monkeypatch.setattr(GraphIndex, "_window", lambda *given: reads.append(1) or window(*given))
    np.testing.assert_allclose(result.transform(rows[:300]), fitted[:300], atol=1e-4 * fitted.std())
    assert len(reads) == 1  # The index is held, and not read again for each wave.
