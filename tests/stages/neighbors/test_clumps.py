import numpy as np
import pytest
from scipy.spatial.distance import cdist

import mfpipe
from mfpipe.kernels.neighbors import top_k
from mfpipe.stages.neighbors.ivf_search import EXACT, SearchParams
from tests.helpers import true_recall

WIDTH, N_ORDINARY = 32, 3000
LONGEST_SCAN = 1024  # In place of the real limit, so that small clumps count as huge.


@pytest.fixture(autouse=True)
def scanned(monkeypatch):
    """The pairs in each scan of a cell."""
    pairs, scan = [], top_k.NearestLists._scan

    def counted(lists, which, cell):
        pairs.append(len(which) * len(cell.ids))
        scan(lists, which, cell)

    monkeypatch.setattr(top_k.NearestLists, "_scan", counted)
    monkeypatch.setattr(top_k, "LONGEST_SCAN", LONGEST_SCAN)
    return pairs


def with_clumps(n, n_clumps=1, dimension=WIDTH):
    """Ordinary rows, and then n that differ from one of the first few by noise in some directions."""
    rng = np.random.default_rng(0)
    ordinary = np.tanh(rng.normal(size=(N_ORDINARY, 6)) @ rng.normal(size=(6, WIDTH)) / 3)
    directions = np.linalg.qr(rng.normal(size=(WIDTH, dimension)))[0].T
    noise = 1e-5 * rng.normal(size=(n, dimension)) @ directions
    return np.vstack([ordinary, ordinary[rng.integers(n_clumps, size=n)] + noise])


@pytest.mark.slow
@pytest.mark.parametrize(("job", "n_clumps"), [(mfpipe.graph, 3), (mfpipe.embed, 1)])
def test_a_clump_twice_as_large_costs_about_twice_the_pairs(scanned, job, n_clumps):
    totals = []
    for n in (10_000, 20_000):
        found = job(with_clumps(n, n_clumps), workers=1)
        totals.append(sum(scanned))
        scanned.clear()
    assert totals[1] < 2.5 * totals[0]
    assert totals[1] < 0.15 * 20_000**2
    if job is mfpipe.embed:
        assert found.summary["n_near_duplicates"] == 20_000
        assert any("clump" in note for note in found.summary["notes"])


@pytest.mark.slow
def test_rows_in_and_outside_a_clump_get_their_neighbours_on_any_number_of_workers():
    rows = with_clumps(12_000)
    graph = mfpipe.graph(rows, workers=1)
    np.testing.assert_array_equal(graph.indices, mfpipe.graph(rows, workers=2).indices)
    assert graph[N_ORDINARY:].data.max() < 1e-3
    kth = np.partition(cdist(rows[:200], rows), 12)[:, 12:13]
    assert np.mean(graph[:200].data.reshape(-1, 12) <= kth * (1 + 1e-6)) >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize(("dimension", "recall"), [(5, 0.95), (WIDTH, 1)])
def test_a_dense_cluster_with_a_shape_or_an_exact_search_is_not_cut_short(dimension, recall):
    rows = with_clumps(8000, dimension=dimension)
    assert true_recall(rows, mfpipe.graph(rows, recall=recall), n_queries=200) >= recall


def test_an_effort_that_was_stored_without_a_tolerance_has_none():
    assert SearchParams(probe=None, widen=None) == EXACT
    assert not EXACT.tolerance
