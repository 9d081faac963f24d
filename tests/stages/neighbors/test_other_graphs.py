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
@pytest.mark.slow
def test_recall_holds_on_sparse_rows(metric, n):
    rows = counts(n, 400)
    graph = mfpipe.graph(rows, metric=metric)
    assert true_recall(rows.toarray(), graph, metric.replace("manhattan", "cityblock"), 300) >= 0.95


@pytest.mark.slow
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


SHEET = np.random.default_rng(0).random((400, 2))
DISTANCES = cdist(SHEET, SHEET)
WEIGHTS = kneighbors_graph(SHEET, 12, mode="distance")
WEIGHTS.data = np.exp(WEIGHTS.data[::12].repeat(12) - WEIGHTS.data)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.tril(DISTANCES), "only its lower triangle"),
        (sp.csr_array(np.triu(DISTANCES)), "only its upper triangle"),
        (np.exp(-DISTANCES), "similarities"),
        (np.exp(-DISTANCES) - np.eye(400), "similarities"),
        (1 - DISTANCES / 100, "similarities"),
        (WEIGHTS, "similarities"),
        (kneighbors_graph(SHEET, 12, mode="distance").toarray(), "mostly zeros"),
    ],
)
def test_what_only_looks_like_distances_is_refused(matrix, message):
    with pytest.raises(mfpipe.InputError, match=message):
        embed(matrix, metric="precomputed", block_rows=150)


@pytest.mark.parametrize("diagonal", [-1e-16, 1e-8, 99])
def test_the_diagonal_is_ignored(diagonal):
    found = embed(DISTANCES + diagonal * np.eye(400), metric="precomputed")
    np.testing.assert_allclose(found, embed(DISTANCES, metric="precomputed"), atol=1e-6)


@pytest.mark.parametrize("form", ["dense", "sparse"])
def test_copies_among_precomputed_distances_do_not_tear_the_graph(form):
    originals = np.r_[np.arange(400), np.repeat(np.arange(40), 14)]
    rows = SHEET[originals]
    matrix = cdist(rows, rows) if form == "dense" else kneighbors_graph(rows, 60, mode="distance")
    result = mfpipe.embed(matrix, metric="precomputed", block_rows=300)
    found = result.to_numpy()
    assert (result.summary["n_pieces"], result.summary["n_near_duplicates"]) == (1, 560)
    np.testing.assert_array_equal(found, found[originals])
    assert disparity(found, embed(rows)) < (1e-6 if form == "dense" else 0.01)
