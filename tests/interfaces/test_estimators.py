import os
import pickle
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from sklearn import manifold
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import mfpipe
from mfpipe.estimators import base

PAIRS = [
    (mfpipe.Isomap, manifold.Isomap),
    (mfpipe.LocallyLinearEmbedding, manifold.LocallyLinearEmbedding),
    (mfpipe.SpectralEmbedding, manifold.SpectralEmbedding),
]
every_estimator = pytest.mark.parametrize("estimator", [ours for ours, _ in PAIRS])


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator", [*(ours() for ours, _ in PAIRS), mfpipe.UMAP(n_epochs=30), mfpipe.TSNE(max_iter=30)], ids=repr
)
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_own_checks_pass(estimator):
    checks = [each for each in check_estimator(estimator, on_fail=None, on_skip=None) if each["status"] != "skipped"]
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
    monkeypatch.setattr(base, "cpu_count", lambda: 8)
    monkeypatch.setattr(base, "embed", embed := mock.MagicMock())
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


@pytest.mark.slow
def test_tsne_takes_scikit_learns_parameters_and_reaches_its_divergence():
    rows, options = load_digits().data[:300], manifold.TSNE(max_iter=400, random_state=0).get_params()
    ours, theirs = (estimator(**options).fit(rows) for estimator in (mfpipe.TSNE, manifold.TSNE))
    assert ours.kl_divergence_ == pytest.approx(theirs.kl_divergence_, rel=0.1)


def test_a_perplexity_just_below_the_number_of_rows_is_lowered_with_a_warning(roll):
    with pytest.warns(UserWarning, match="only 20 distinct rows"):
        assert mfpipe.TSNE(perplexity=19, max_iter=10).fit_transform(roll[0][:20]).shape == (20, 2)


def test_umap_in_a_pipeline_is_supervised_and_counts_each_row_among_its_neighbours():
    rows, labels = load_digits(return_X_y=True)
    pipeline = make_pipeline(mfpipe.UMAP(10, n_epochs=100), KNeighborsClassifier()).fit(rows[::2], labels[::2])
    assert pipeline.score(rows[1::2], labels[1::2]) > 0.95
    assert pipeline[0].result_.settings["n_neighbors"] == 9
    assert pipeline[0].result_.settings["supervise"]


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (mfpipe.UMAP(output_metric="haversine"), "output_metric='haversine'"),
        (mfpipe.UMAP(a=1.0), "a=1.0"),
        (mfpipe.UMAP(n_neighbors=1), "n_neighbors cannot be 1"),
        (mfpipe.UMAP(repulsion_strength=0), "repulsion_strength cannot be 0"),
        (mfpipe.UMAP(metric="canberra"), "metric cannot be 'canberra'"),
        (mfpipe.TSNE(method="exact"), "method='exact'"),
        (mfpipe.TSNE(max_iter=0), "max_iter cannot be 0"),
    ],
)
def test_a_parameter_that_is_not_supported_is_refused_by_name(estimator, message, roll):
    with pytest.raises(ValueError, match=message):
        estimator.fit(roll[0])
