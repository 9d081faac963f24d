"""The kernels of UMAP and t-SNE, against their formulas in float64."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy
from sklearn.neighbors import kneighbors_graph

from mfpipe.arrays import with_values
from mfpipe.kernels.layout import affinities, forces
from mfpipe.kernels.layout.fft_repulsion import Mesh
from mfpipe.kernels.layout.spectral_init import rough_eigenmap


def steps_between(points):
    steps = points[:, None, :].astype(float) - points[:, :, None]
    return steps, np.sum(steps**2, axis=0)


@given(st.integers(0, 2**31), st.integers(1, 4), st.sampled_from([0.8, 1.0, 1.9]), st.sampled_from([0.01, 1, 100]))
def test_the_pull_is_the_gradient_however_the_rows_are_shared(seed, d, b, scale):
    rng = np.random.default_rng(seed)
    points, found = scale * rng.standard_normal((d, 300), np.float32), np.empty((2, d, 300), np.float32)
    weights = sp.random_array((300, 300), density=0.03, rng=rng, format="csr", dtype=np.float32)
    args = weights.indptr, weights.indices.view("u4"), weights.data, points, np.float32(1.5), np.float32(b)
    for into, first, last in ((0, 0, 300), (1, 0, forces.RUN), (1, forces.RUN, 300)):
        forces.pull(*args, found[into], first, last)
    steps, squares = steps_between(points)
    squares += 1e-12
    terms = weights.toarray() * 1.5 * b * squares ** (b - 1) / (1 + 1.5 * squares**b) * steps
    assert (np.abs(found[0] - terms.sum(axis=2)) <= 4e-3 * np.abs(terms).sum(axis=2) + 1e-20).all()
    np.testing.assert_array_equal(found[0], found[1])


@pytest.mark.parametrize(
    ("d", "n", "scale"), [(1, 2000, 30), (2, 300, 30), (2, 4000, 1e-3), (2, 4000, 12), (3, 4000, 2)]
)
def test_the_mesh_gives_the_repulsion_of_all_pairs(d, n, scale):
    rng = np.random.default_rng(d)
    points = (scale * (rng.standard_normal((d, 20))[:, rng.integers(20, size=n)] + rng.random((d, n)))).astype(
        np.float32
    )
    total, (steps, squares) = Mesh().push(points, found := np.empty_like(points)), steps_between(points)
    expected = -np.sum(steps / (1 + squares) ** 2, axis=2)
    assert total == pytest.approx(np.sum(1 / (1 + squares)) - n, rel=2e-3)
    assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)


@given(st.integers(0, 2**31), st.integers(2, 60), st.sampled_from([1e-6, 1, 1e6]))
def test_each_row_reaches_its_total_or_its_perplexity(seed, width, scale):
    rows = scale * np.random.default_rng(seed).standard_normal((80, width))
    lists = sp.csr_array(kneighbors_graph(rows, 15, mode="distance"))
    fuzzy = with_values(lists, affinities.memberships(lists))
    np.testing.assert_allclose(fuzzy.sum(axis=1), 4, rtol=1e-3)
    np.testing.assert_allclose(fuzzy.max(axis=1).toarray(), 1)
    chances = affinities.conditionals(lists, 5).reshape(80, 15)
    np.testing.assert_allclose(chances.sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_allclose(np.exp(entropy(chances, axis=1)), 5, rtol=1e-3)


def test_the_rough_eigenmap_finds_both_sides_of_a_rectangle():
    rows = np.random.default_rng(0).random((8000, 2)) * [1.5, 1]
    graph = kneighbors_graph(rows, 10)
    found = rough_eigenmap(sp.csr_array(graph + graph.T, dtype=np.float32), 2)
    assert (np.abs(np.diag(np.corrcoef(found.T, rows.T), 2)) > 0.95).all()
