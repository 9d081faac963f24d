import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from mfpipe.kernels.neighbors.half_precision import Frame, HalfSearch
from mfpipe.stages.neural.networks import one_thread

N, K = 700, 5
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


def clusters(rng, apart):
    return apart * rng.normal(size=(4, 16))[rng.integers(4, size=N)] + rng.normal(size=(N, 16))


EASY = {
    "no structure": lambda rng: rng.normal(size=(N, 30)).astype(np.float32),
    "far from the origin": lambda rng: rng.normal(size=(N, 30)) + 1e9,
    "tiny units": lambda rng: 1e-20 * rng.normal(size=(N, 30)),
    "wide": lambda rng: rng.normal(size=(N, 8)) @ rng.normal(size=(8, 300)),
    "one wild row": lambda rng: np.vstack([rng.normal(size=(N - 1, 30)), np.full((1, 30), 1e12)]),
}
HARD = {
    "clusters at the limit of half precision": lambda rng: clusters(rng, 100),
    "clusters beyond it": lambda rng: clusters(rng, 1e4),
    "a line": lambda rng: np.linspace(0, 1, N)[:, None] ** 8,
    "heavy tails": lambda rng: rng.standard_cauchy(size=(N, 6)) ** 3,
    "ties": lambda rng: rng.integers(2, size=(N, 12)).astype(np.float32),
}


def searched(rows, device, chunk_rows=N, n_candidates=4 * K):
    search = HalfSearch(torch.device(device), Frame.around(rows), work_bytes=2**20)
    runs = {start: rows[start : start + chunk_rows] for start in range(0, len(rows), chunk_rows)}
    chunks = (search.chunk(start, len(run), np.array_split(run, 3)) for start, run in runs.items())
    with one_thread():
        return search.nearest(rows, np.arange(len(rows)), chunks, K, n_candidates)


def assert_exact_unless_in_doubt(rows, ids, distances, in_doubt):
    every = cdist(rows, rows) + np.diag(np.full(len(rows), np.inf))
    nearest = np.argsort(every, kind="stable")[:, :K]
    np.testing.assert_array_equal(ids[~in_doubt], nearest[~in_doubt])
    np.testing.assert_allclose(distances[~in_doubt], np.take_along_axis(every, ids, axis=1)[~in_doubt], rtol=1e-12)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", EASY)
def test_ordinary_rows_are_exact_and_seldom_in_doubt(name, device):
    rows = EASY[name](np.random.default_rng(0))
    ids, distances, in_doubt = searched(rows, device)
    assert in_doubt.sum() <= 1
    assert_exact_unless_in_doubt(rows, ids, distances, in_doubt)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", HARD)
def test_a_query_that_rounding_could_mislead_is_in_doubt(name, device):
    rows = HARD[name](np.random.default_rng(0))
    ids, distances, in_doubt = searched(rows, device, n_candidates=K + 3)
    assert in_doubt.any()
    assert_exact_unless_in_doubt(rows, ids, distances, in_doubt)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("chunk_rows", [697, 256, 100])
def test_the_answer_ignores_the_chunks(chunk_rows, device):
    rows = EASY["no structure"](np.random.default_rng(0))
    for chunked, whole in zip(searched(rows, device, chunk_rows), searched(rows, device), strict=True):
        np.testing.assert_array_equal(chunked, whole)


@pytest.mark.parametrize("device", DEVICES)
def test_ranking_only_the_best_groups_loses_no_neighbour(device):
    rows = np.random.default_rng(0).normal(size=(1500, 4))  # 12 groups, of which 8 are ranked.
    ids, distances, in_doubt = searched(rows, device, len(rows), n_candidates=K + 3)
    assert in_doubt.mean() < 0.05
    assert_exact_unless_in_doubt(rows, ids, distances, in_doubt)
