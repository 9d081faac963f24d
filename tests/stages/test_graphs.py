"""Sparse rows, --pca, --radius and precomputed graphs."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.manifold import Isomap
from sklearn.neighbors import kneighbors_graph, radius_neighbors_graph

import mfpipe
from tests.helpers import disparity, embed, true_recall


def counts(n, n_columns, seed=0):
    """Sparse counts from eight overlapping topics."""
    rng = np.random.default_rng(seed)
    topics, mixtures = rng.dirichlet(np.full(n_columns, 0.02), 8), rng.dirichlet(np.full(8, 0.5), n)
    return sp.csr_array(rng.poisson(80 * mixtures @ topics).astype(np.float32))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "correlation"])
@pytest.mark.parametrize("n", [1500, 11_000])
def test_recall_holds_on_sparse_rows(metric, n):
    rows = counts(n, 400)
    graph = mfpipe.graph(rows, metric=metric)
    assert true_recall(rows.toarray(), graph, metric.replace("manhattan", "cityblock"), 300) >= 0.95


def test_sparse_rows_too_wide_to_be_dense_embed_like_their_used_columns(roll):
    columns = np.tile([5, 700_000, 4_999_999], 3000)
    wide = sp.csr_array((roll[0].ravel(), columns, np.arange(3001) * 3), shape=(3000, 5_000_000))
    assert disparity(embed(wide), embed(roll[0])) < 1e-8


@pytest.mark.parametrize("n_columns", [300, 3000])
@pytest.mark.parametrize("form", [sp.csr_array, lambda rows: rows.toarray() + 1000])
def test_pca_is_scikit_learns(n_columns, form):
    rows = counts(2000, n_columns)
    oracle = PCA(7, svd_solver="arpack").fit(rows.toarray().astype(float))
    graph = mfpipe.graph(form(rows), pca=7, block_rows=600)
    scores = oracle.transform(rows.toarray())
    ids = graph.indices.reshape(2000, 12)
    np.testing.assert_allclose(graph.data, np.linalg.norm(scores[ids] - scores[:, None], axis=2).ravel(), atol=0.02)
    kept = mfpipe.embed(form(rows), pca=7).summary["pca_variance_kept"]
    assert kept == pytest.approx(oracle.explained_variance_ratio_.sum(), rel=1e-4)


def test_a_radius_gives_scikit_learns_graph_and_isomap(roll):
    rows = roll[0][:1500].astype(float)
    expected = radius_neighbors_graph(rows, 3.0, mode="distance")
    np.testing.assert_allclose(mfpipe.graph(rows, radius=3.0, block_rows=200).toarray(), expected.toarray(), rtol=1e-6)
    theirs = Isomap(n_neighbors=None, radius=3.0).fit_transform(rows)
    assert disparity(embed(rows, radius=3.0, n_landmarks="all"), theirs) < 1e-5
    assert np.isfinite(embed(rows, radius=2.0, method="lle")).all()


@pytest.mark.parametrize(("radius", "message"), [(100, "over 1,000 neighbours"), (0.01, "hardly any neighbours")])
def test_a_radius_far_off_is_refused(roll, radius, message):
    with pytest.raises(mfpipe.InputError, match=message):
        embed(roll[0], radius=radius)


@pytest.mark.parametrize("form", ["nearest", "both ways", "with self", "dense"])
def test_precomputed_distances_embed_like_their_rows(roll, form):
    rows = np.vstack([roll[0][:1500], [0, 10, 0]]).astype(float)  # The last is a stray.
    graph = kneighbors_graph(rows, 12 + (form == "with self"), mode="distance", include_self=form == "with self")
    given = {"both ways": graph.maximum(graph.T), "dense": cdist(rows, rows)}.get(form, graph)
    assert disparity(embed(given, metric="precomputed", block_rows=400), embed(rows)) < 1e-5


@pytest.mark.parametrize(
    ("matrix", "options", "message"),
    [
        (np.ones((30, 20)), {}, "needs it square"),
        (-np.eye(30, k=2), {}, "row 0, column 2 is negative"),
        (np.eye(30), {"method": "lle"}, "needs the rows"),
    ],
)
def test_a_matrix_that_is_no_graph_is_refused(matrix, options, message):
    with pytest.raises(mfpipe.InputError, match=message):
        embed(matrix, metric="precomputed", **options)
