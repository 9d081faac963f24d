"""Clusters keep their own rows and their places, and nothing far is drawn among rows that it does not resemble."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial import KDTree
from sklearn.datasets import load_digits

import mfpipe
from benchmarks.truth import centre_correlation, frame_filled, own_share
from mfpipe.datasets import nested_clusters, r_squared, rare_groups, swiss_roll
from tests.helpers import GRAPH_METHODS, disparity, embed


def outside(points, others):
    return ((points < others.min(axis=0)) | (points > others.max(axis=0))).any(axis=1)


@pytest.mark.parametrize("method", ["isomap", "umap", "tsne", "lle"])
@pytest.mark.slow
def test_rare_groups_keep_to_themselves_and_take_in_their_new_rows(method):
    rows, labels = rare_groups((2000, 200, 50, 25, 18))
    new = np.concatenate([np.flatnonzero(labels == group)[:3] for group in range(5)])
    result = mfpipe.embed(np.delete(rows, new, axis=0), method=method)
    found, fitted = result.to_numpy(), np.delete(labels, new)
    assert own_share(found, fitted) >= 0.9
    assert result.summary["findings"] == []
    np.testing.assert_array_equal(fitted[KDTree(found).query(result.transform(rows[new]))[1]], labels[new])


@pytest.mark.parametrize(("method", "least"), [("isomap", 0.9), ("umap", 0.8), ("tsne", 0.7)])
@pytest.mark.slow
def test_pieces_lie_as_they_do_in_the_data(method, least):
    rows, labels = nested_clusters(rows_each=50)
    found = embed(rows, method=method)
    assert centre_correlation(rows, found, labels) >= least
    assert own_share(found, labels) >= 0.9


def test_isomap_keeps_flat_pieces_to_scale_and_facing_the_right_way():
    rng = np.random.default_rng(0)
    strips = [
        rng.random((900, 2)) * [10, 3],
        rng.random((700, 2)) * [3, 8] + [30, 5],
        rng.random((500, 2)) * [6, 2] - 20,
    ]
    truth = np.concatenate(strips)
    found = embed(truth @ np.linalg.qr(rng.normal(size=(6, 2)))[0].T)
    assert disparity(found, truth) < 1e-3
    assert np.linalg.norm(found.std(axis=0)) == pytest.approx(np.linalg.norm(truth.std(axis=0)), rel=0.03)


@pytest.mark.parametrize("method", [*GRAPH_METHODS, "umap"])
def test_a_piece_with_fewer_rows_than_axes_is_embedded_too(method):
    rows, labels = rare_groups((400, 14))
    many = 3 if method == "hessian-lle" else 15
    found = embed(rows, method=method, n_components=many, n_neighbors=12 if many == 3 else 17)
    assert np.isfinite(found).all()
    assert own_share(found, labels) >= 0.9


@pytest.mark.parametrize("method", ["isomap", "lle", "umap"])
def test_lone_far_rows_are_drawn_outside_whether_fitted_or_new(method):
    rows, truth = swiss_roll(2000, 10)
    off_the_sheet = np.linalg.svd(rows[:50] - rows[0])[2][3:8]
    far = (rows[:5] + 30 * off_the_sheet).astype(np.float32)
    result = mfpipe.embed(np.vstack([rows, far]), method=method)
    found = result.to_numpy()
    assert result.summary["n_far"] == 5
    assert outside(found[2000:], found[:2000]).all()
    with pytest.warns(UserWarning, match="100% are novel"):
        np.testing.assert_allclose(result.transform(far), found[2000:], atol=1e-9 * found.std())
    assert method == "umap" or r_squared(found[:2000], truth) > 0.95


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("method", ["isomap", "umap"])
def test_sparse_rows_that_share_no_column_are_drawn_outside_the_topics(method, metric):
    rng = np.random.default_rng(0)
    topics, mixtures = rng.dirichlet(np.full(500, 0.05), 4), rng.dirichlet(np.full(4, 0.3), 1000)
    documents = sp.csr_array(rng.poisson(30 * mixtures @ topics).astype(np.float32))
    orphans = sp.kron(sp.eye_array(20), np.ones((1, 3), np.float32))
    result = mfpipe.embed(sp.block_diag([documents, orphans], format="csr"), method=method, metric=metric)
    found = result.to_numpy()
    assert outside(found[1000:], found[:1000]).all()
    assert result.summary["n_attached"] < 30


def test_umap_keeps_a_loosely_tied_cluster_near_the_rest():
    rows = load_digits().data
    clump = rows[0] + 9 + np.random.default_rng(0).normal(size=(15, 64)) * 4
    result = mfpipe.embed(np.vstack([rows, clump]), method="umap")
    found = result.to_numpy()
    assert result.summary["n_pieces"] == 1
    assert frame_filled(found) >= 0.7
    assert own_share(found, np.arange(len(found)) >= len(rows)) >= 0.9
