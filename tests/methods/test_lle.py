import numpy as np
import pytest
from sklearn.manifold import LocallyLinearEmbedding

import mfpipe
from benchmarks.workloads import FASHION, fashion_mnist
from mfpipe.datasets import r_squared, swiss_roll
from tests.helpers import angle, embed


@pytest.mark.parametrize("solver", ["direct", "iterative"])
def test_it_spans_scikit_learns_subspace(roll, solver):
    rows = roll[0][:1500].astype(float)
    theirs = LocallyLinearEmbedding(n_neighbors=12, reg=1e-3, eigen_solver="dense").fit(rows)
    ours = mfpipe.embed(rows, method="lle", reg=1e-3, solver=solver)
    assert ours.summary["solver"] == solver
    assert angle(ours.embedding[:], theirs.embedding_) <= 0.01
    assert sum(ours.summary["eigenvalues"]) == pytest.approx(theirs.reconstruction_error_, rel=1e-3)


@pytest.mark.slow
def test_the_solver_suits_the_graph():
    rows = np.random.default_rng(0).normal(size=(12_000, 16))
    chosen = mfpipe.embed(rows, method="lle", store="store")
    assert chosen.summary["solver"] == "iterative"
    assert mfpipe.embed(swiss_roll(12_000)[0], method="lle").summary["solver"] == "direct"


@pytest.mark.slow
def test_a_large_roll_is_unrolled():
    rows, truth = swiss_roll(100_000)
    assert r_squared(embed(rows, method="lle"), truth) >= 0.95


@pytest.mark.slow
@pytest.mark.skipif(not FASHION.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_the_quick_krylov_solve_holds_up_on_real_data(monkeypatch):
    monkeypatch.delattr("scipy.sparse.linalg.lsqr")
    result = mfpipe.embed(fashion_mnist()[0][:20_000], method="lle", solver="iterative", seed=1)
    assert result.summary["residual_over_gap"] <= 1e-4
