import os
import pickle
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from sklearn import manifold
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import mfpipe
from mfpipe import estimators

PAIRS = [
    (mfpipe.Isomap, manifold.Isomap),
    (mfpipe.LocallyLinearEmbedding, manifold.LocallyLinearEmbedding),
    (mfpipe.SpectralEmbedding, manifold.SpectralEmbedding),
]
every_estimator = pytest.mark.parametrize("estimator", [ours for ours, _ in PAIRS])


@pytest.mark.slow
@every_estimator
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_own_checks_pass(estimator):
    checks = [each for each in check_estimator(estimator(), on_fail=None, on_skip=None) if each["status"] != "skipped"]
    failed = {each["check_name"]: each["exception"] for each in checks if each["status"] == "failed"}
    assert failed == {}
    assert len(checks) > 40


@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
def test_every_parameter_and_small_attribute_is_there(ours, theirs, roll):
    assert set(theirs().get_params()) <= set(ours().get_params())
    rows = roll[0][:800].astype(float)
    options = theirs(n_neighbors=12).get_params()
    fitted, oracle = ours(**options).fit(rows), theirs(**options).fit(rows)
    square = {"dist_matrix_", "kernel_pca_", "affinity_matrix_"}
    assert all(hasattr(fitted, name) for name in vars(oracle) if name.endswith("_") and name not in square)
    if hasattr(oracle, "nbrs_"):
        np.testing.assert_array_equal(fitted.nbrs_.kneighbors()[1], oracle.nbrs_.kneighbors()[1])


@pytest.mark.parametrize(("n_jobs", "workers"), [(None, None), (3, 3), (-1, 8), (-2, 7), (-20, 1)])
def test_a_negative_n_jobs_counts_back_from_the_cores(n_jobs, workers, roll, monkeypatch):
    monkeypatch.setattr(estimators, "cpu_count", lambda: 8)
    monkeypatch.setattr(estimators, "embed", embed := mock.MagicMock())
    mfpipe.Isomap(n_jobs=n_jobs).fit(roll[0])
    assert embed.call_args.kwargs["workers"] == workers


def test_no_jobs_at_all_is_refused(roll):
    with pytest.raises(ValueError, match="n_jobs cannot be 0"):
        mfpipe.Isomap(n_jobs=0).fit(roll[0])


def test_the_reconstruction_error_is_scikit_learns(roll):
    rows = roll[0][:800].astype(float)
    expected = manifold.Isomap(n_neighbors=12).fit(rows).reconstruction_error()
    assert mfpipe.Isomap(n_landmarks="all").fit(rows).reconstruction_error() == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
@every_estimator
def test_a_grid_search_finds_the_k_that_unrolls(estimator, roll):
    step = estimator.__name__.lower()
    search = GridSearchCV(
        make_pipeline(estimator(n_components=1), KNeighborsRegressor()), {f"{step}__n_neighbors": [150, 10]}, cv=2
    )
    search.fit(roll[0], roll[1][:, 0])
    assert search.best_params_ == {f"{step}__n_neighbors": 10}
    assert search.best_score_ > 0.95
    assert not os.listdir()


@pytest.mark.slow
@every_estimator
def test_a_pickle_works_in_another_process_without_a_main_guard(estimator, roll):
    fitted = estimator().fit(roll[0][:2000])
    Path("model.pickle").write_bytes(pickle.dumps((fitted, roll[0][2000:])))
    Path("use.py").write_text(
        "import pickle, numpy\nmodel, rows = pickle.load(open('model.pickle', 'rb'))\n"
        "numpy.save('placed', model.transform(rows))\nmodel.fit(rows)\n"
    )
    subprocess.run([sys.executable, "use.py"], check=True)
    np.testing.assert_array_equal(np.load("placed.npy"), fitted.transform(roll[0][2000:]))
    assert sorted(os.listdir()) == ["model.pickle", "placed.npy", "use.py"]
