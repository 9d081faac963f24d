"""Each test of the search runs on PyTorch's CPU device, and on a CUDA GPU if there is one."""

import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
import torch

import mfpipe
from mfpipe.errors import InputError
from mfpipe.execution import Monitor, devices
from mfpipe.pipeline.fit import neighbor_graph
from mfpipe.settings import GraphOptions
from mfpipe.stages.neighbors import gpu_knn
from mfpipe.stages.neural.networks import one_thread
from mfpipe.store import Store
from tests.helpers import interrupted, statuses, true_recall

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
ROWS = np.random.default_rng(0).normal(size=(600, 20)).astype(np.float32)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def device(request, monkeypatch):
    monkeypatch.setattr(devices, "NOT_GPUS", ("auto",))
    with one_thread():
        yield request.param


def graph(rows, **options):
    summary = neighbor_graph(rows, Store.at("store"), GraphOptions(**options), Monitor(), "graph.npz")
    return sp.load_npz("graph.npz"), summary


def assert_same_as_on_the_cpu(found, rows, **options):
    expected, _ = graph(rows, **options)
    np.testing.assert_array_equal(found.indices, expected.indices)
    np.testing.assert_allclose(found.data, expected.data, rtol=1e-6)


def with_tight_clusters(n):
    """Half of the rows are in two clusters that half precision cannot see into."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(n, 6))
    rows[::2] = 1e-5 * rows[::2] + rng.normal(size=(2, 6))[rng.integers(2, size=n // 2)]
    return rows


def test_hamming_distances_are_those_of_the_cpu_whichever_ties_are_kept(device):
    found, _ = graph(ROWS > 0, metric="hamming", device=device)
    np.testing.assert_allclose(found.data, graph(ROWS > 0, metric="hamming")[0].data, rtol=1e-6)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
def test_the_graph_is_that_of_the_exact_cpu_search(metric, device):
    rows = np.vstack([ROWS, ROWS[:30]])
    found, summary = graph(rows, metric=metric, device=device)
    assert (summary["search_device"], summary["n_searched_on_cpu"], summary["exact"]) == (device, 0, True)
    assert_same_as_on_the_cpu(found, rows, metric=metric)


def test_queries_in_doubt_are_settled_on_the_cpu(device):
    rows = with_tight_clusters(600)
    found, summary = graph(rows, device=device)
    assert 300 <= summary["n_searched_on_cpu"] < 400
    assert_same_as_on_the_cpu(found, rows)


def test_near_ties_are_settled_by_more_candidates(device):
    rows = ROWS.copy()
    rows[:50] = rows[0] + 1e-4 * rows[:50]
    found, summary = graph(rows, device=device)
    assert summary["n_searched_on_cpu"] == 0
    assert_same_as_on_the_cpu(found, rows)


@pytest.mark.slow
def test_rows_that_do_not_fit_the_device_are_streamed(device, monkeypatch):
    passes, one_pass = [], gpu_knn.StreamedChunks.__iter__
    monkeypatch.setattr(gpu_knn, "_host_room", lambda size: 100_000)
    monkeypatch.setattr(gpu_knn.StreamedChunks, "__iter__", lambda self: passes.append(self) or one_pass(self))
    found, _ = graph(ROWS, device=device, block_rows=200)
    assert len(passes) > 1
    assert_same_as_on_the_cpu(found, ROWS, block_rows=200)


@pytest.mark.parametrize("rows", [ROWS[:2], np.ones((5, 3)), np.repeat(ROWS[:2], 3, axis=0)], ids=len)
def test_the_fewest_distinct_rows_are_searched(rows, device):
    found, _ = graph(rows, device=device, n_neighbors=len(rows) - 1)
    assert_same_as_on_the_cpu(found, rows, n_neighbors=len(rows) - 1)


@pytest.mark.slow
def test_recall_is_measured_and_new_rows_are_placed_without_pytorch(device, monkeypatch):
    rows = with_tight_clusters(10_400)
    found, summary = graph(rows, device=device)
    assert not summary["exact"]
    assert min(summary["recall"], true_recall(rows, found)) >= 0.95
    result = mfpipe.embed(rows, store="store", device=device, n_landmarks=8)
    assert statuses(result.summary)["neighbors"] == "reused"
    monkeypatch.setitem(sys.modules, "torch", None)
    assert np.isfinite(result.transform(rows[:5] * 1.001)).all()


@pytest.mark.slow
def test_an_interrupted_search_resumes(device):
    resumed, attempts = interrupted(ROWS, 2, "search-0", device=device, block_rows=150)
    assert attempts > 1
    np.testing.assert_array_equal(resumed, mfpipe.embed(ROWS, device=device, block_rows=150).embedding[:])


@pytest.mark.parametrize(
    ("rows", "metric", "reason"), [(sp.csr_array(ROWS), "cosine", "sparse rows"), (ROWS, "manhattan", "manhattan")]
)
def test_what_the_gpu_cannot_search_goes_to_the_cpu_with_a_note(rows, metric, reason, device):
    found, summary = graph(rows, metric=metric, device=device)
    assert "search_device" not in summary
    assert reason in summary["notes"][-1]
    assert_same_as_on_the_cpu(found, rows, metric=metric)


def test_pytorch_counts_against_the_budget(device):
    with pytest.raises(InputError, match="but the budget is 600"):
        graph(ROWS, device=device, memory="600MiB")
    graph(ROWS, memory="600MiB")


@pytest.mark.slow
def test_compare_searches_on_the_device(device):
    found = mfpipe.compare(ROWS, method="laplacian", n_neighbors=[8, 12], seed=0, device=device)
    assert found["search_device"] == device
    assert not any("error" in row for row in found["results"])


def test_auto_and_cpu_share_the_cpu_search():
    graph(ROWS)
    _, summary = graph(ROWS, device="cpu")
    assert statuses(summary)["neighbors"] == "reused"
    assert "search_device" not in summary


def test_a_missing_gpu_is_named_before_anything_is_stored():
    with pytest.raises(InputError, match="finds no --device cuda:99"):
        graph(ROWS, device="cuda:99")
    assert not Path("store").exists()


def test_without_pytorch_the_error_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r'pip install "mfpipe\[neural\]"'):
        graph(ROWS, device="cuda")


def test_a_device_that_nothing_would_use_is_refused():
    with pytest.raises(InputError, match="--device has no effect on the graph with --radius"):
        graph(ROWS, device="cuda", radius=1)
