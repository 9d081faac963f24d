"""The other methods against scikit-learn, or against slow and obvious dense references."""

import numpy as np
import pytest
import scipy.linalg
from scipy.spatial.distance import cdist
from sklearn import manifold
from sklearn.decomposition import PCA
from sklearn.neighbors import kneighbors_graph

import mfpipe
from mfpipe.datasets import r_squared, swiss_roll
from tests.helpers import angle, disparity, embed

ROWS = swiss_roll(1200, seed=3)[0].astype(float)
WIDE = np.random.default_rng(0).normal(size=(700, 30)) * np.linspace(2, 0.7, 30)
both_solvers = pytest.mark.parametrize("solver", ["direct", "iterative"])


def heat(rows, bandwidth):
    linked = kneighbors_graph(rows, 12).toarray() > 0
    return (linked | linked.T) * np.exp(-((cdist(rows, rows) / bandwidth) ** 2))


def same_axes(ours, theirs, share=2e-3):
    np.testing.assert_allclose(ours * np.sign(np.sum(ours * theirs, axis=0)), theirs, atol=share * theirs.std())


@both_solvers
@pytest.mark.parametrize("rows", [ROWS, WIDE])
def test_laplacian_is_scikit_learns(rows, solver):
    theirs = manifold.SpectralEmbedding(3, n_neighbors=13, random_state=0).fit_transform(rows)
    result = mfpipe.embed(rows, method="laplacian", n_components=3, solver=solver)
    same_axes(result.embedding[:], theirs, 1e-2)
    assert (result.summary["solver"], result.summary["residual_over_gap"] <= 1e-3) == (solver, True)


def test_heat_weights_solve_the_generalised_problem():
    weights = heat(ROWS, 2.0)
    degrees = np.diag(weights.sum(axis=1))
    expected = scipy.linalg.eigh(degrees - weights, degrees, subset_by_index=(1, 2))[1]
    same_axes(embed(ROWS, method="laplacian", weights="heat", bandwidth=2.0), expected)


@pytest.mark.parametrize(("alpha", "time"), [(1, 1), (0.5, 40)])
def test_diffusion_maps_are_the_walks_eigenvectors(alpha, time):
    kernel = heat(ROWS, 2.0) + np.eye(len(ROWS))
    kernel /= np.outer(kernel.sum(axis=1), kernel.sum(axis=1)) ** alpha
    values, vectors = scipy.linalg.eigh(kernel / kernel.sum(), np.diag(kernel.sum(axis=1) / kernel.sum()))
    expected = (vectors * values.clip(0) ** time)[:, [-2, -3]]
    same_axes(embed(ROWS, method="diffusion", bandwidth=2.0, alpha=alpha, diffusion_time=time), expected)


def aligned(rows, penalty):
    """The two smallest eigenvectors, after the constant, of a sum over patches that hold their own row."""
    total = np.zeros((len(rows), len(rows)))
    for patch in np.argsort(cdist(rows, rows))[:, :13]:
        total[np.ix_(patch, patch)] += penalty(np.linalg.svd(rows[patch] - rows[patch].mean(axis=0))[0][:, :2])
    return scipy.linalg.eigh(total, subset_by_index=(1, 2))[1]


def hessian_form(tangent):
    """Donoho and Grimes: orthonormalise 1, the tangent coordinates and their products, and keep the products."""
    u, v = tangent.T
    columns = []
    for column in (np.ones(len(u)), u, v, u * u, u * v, v * v):
        column = column - sum((column @ earlier) * earlier for earlier in columns)
        columns.append(column / np.linalg.norm(column))
    return np.transpose(columns[3:]) @ np.array(columns[3:])


def test_hessian_lle_follows_its_definition_and_is_not_ltsa():
    noisy = ROWS + 0.05 * np.random.default_rng(0).normal(size=ROWS.shape)
    found = embed(noisy, method="hessian-lle")
    assert angle(found, aligned(noisy, hessian_form)) < 1e-4 < 1e-3 < angle(found, embed(noisy, method="ltsa"))


@pytest.mark.parametrize(("rows", "solver"), [(ROWS, "direct"), (ROWS, "iterative"), (WIDE, "iterative")])
def test_ltsa_follows_its_definition(rows, solver):
    expected = aligned(rows, lambda tangent: np.eye(13) - 1 / 13 - tangent @ tangent.T)
    assert angle(embed(rows, method="ltsa", solver=solver, reg=1e-3), expected) < 2e-3


@pytest.mark.parametrize(("method", "bound"), [("modified", 1e-3), ("ltsa", 0.02)])
def test_the_estimator_spans_scikit_learns_subspace(method, bound):
    options = {"n_neighbors": 12, "method": method, "reg": 1e-3, "eigen_solver": "dense"}
    theirs = manifold.LocallyLinearEmbedding(**options).fit_transform(ROWS)
    assert angle(mfpipe.LocallyLinearEmbedding(**options).fit_transform(ROWS), theirs) < bound


@pytest.mark.parametrize("method", ["ltsa", "hessian-lle", "modified-lle"])
@pytest.mark.parametrize("shape", ["whole", "with a hole", "with an outlier"])
def test_the_roll_is_unrolled(method, shape):
    rows, truth = swiss_roll(20_000)
    kept = (np.abs(truth - [55, 10.5]) > [12, 4]).any(axis=1) | (shape != "with a hole")
    found = embed(np.vstack([rows[kept], *[[500, 500, 500]] * (shape == "with an outlier")]), method=method)
    assert np.isfinite(found).all()
    assert r_squared(found[: kept.sum()], truth[kept]) >= 0.99


@pytest.mark.parametrize(("method", "least"), [("ltsa", 3), ("modified-lle", 3), ("hessian-lle", 6)])
def test_too_few_neighbours_get_the_least_that_works(method, least):
    with pytest.raises(mfpipe.InputError, match=f"n_neighbors={least} or more"):
        embed(ROWS, method=method, n_neighbors=least - 1)
    assert np.isfinite(embed(ROWS, method=method, n_neighbors=least)).all()


@pytest.mark.slow
def test_multigrid_keeps_the_steps_few_on_a_large_sheet():
    rows, truth = swiss_roll(100_000)
    result = mfpipe.embed(rows, method="laplacian")
    assert (result.summary["solver"], result.summary["lanczos_steps"] <= 30) == ("iterative", True)
    assert r_squared(result.embedding[:], truth[:, :1]) >= 0.98


def test_pca_is_scikit_learns_with_repeats_counted():
    rows = np.vstack([WIDE, np.tile(WIDE[0], (200, 1))]) + 1e6
    result, oracle = (
        mfpipe.embed(rows, method="pca", n_components=4, block_rows=128),
        PCA(4, svd_solver="full").fit(rows),
    )
    same_axes(result.embedding[:], oracle.transform(rows), 1e-6)
    np.testing.assert_allclose(
        result.inverse_transform(result.embedding[:]),
        oracle.inverse_transform(oracle.transform(rows)),
        atol=1e-6,
        rtol=0,
    )


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "precomputed"])
def test_classical_mds_is_scikit_learns(metric):
    given = cdist(WIDE, WIDE, "chebyshev") if metric == "precomputed" else WIDE
    theirs = manifold.ClassicalMDS(metric=metric).fit_transform(given)
    same_axes(embed(given, method="classical-mds", metric=metric, n_landmarks="all"), theirs)


def test_landmark_mds_is_close_to_pca():
    assert disparity(embed(ROWS, method="classical-mds"), PCA(2).fit_transform(ROWS)) < 1e-6
