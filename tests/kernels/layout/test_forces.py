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
    points = scale * rng.standard_normal((d, 300), np.float32)
    weights = sp.random_array((300, 300), density=0.03, rng=rng, format="csr", dtype=np.float32)

    def pull(first, last):
        edges = weights.indptr[first : last + 1], weights.indices.view("u4"), weights.data
        return forces.pull(*edges, points, first, np.float32(1.5), np.float32(b))

    found = pull(0, 300), np.hstack([pull(0, forces.RUN), pull(forces.RUN, 300)])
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


def test_densmaps_force_is_the_gradient_of_the_local_radii():
    rng, a, b = np.random.default_rng(0), np.float32(1.5), np.float32(0.9)
    points, gains = rng.standard_normal((2, 40), np.float32), 1e-3 * rng.standard_normal(40)
    linked = np.triu(rng.random((40, 40)) < 0.3, 1)
    weights = sp.csr_array(linked | linked.T, dtype=np.float32)

    def sums(points):
        squares = steps_between(points)[1]
        similarities = weights.toarray() / (1 + a * squares**b)
        return np.array([similarities.sum(axis=1), (similarities * squares).sum(axis=1)])

    def gain(points):
        return gains @ np.diff(np.log(sums(points)), axis=0)[0]

    edges, found = (weights.indptr, weights.indices.view("u4"), weights.data), np.zeros_like(points)
    measured = forces.pull_to_density(*edges, points, 0, a, b, (gains / sums(points)).astype(np.float32), found)
    np.testing.assert_allclose(measured, sums(points), rtol=5e-3)
    nudges = 1e-5 * np.eye(80).reshape(80, 2, 40)
    expected = np.reshape([(gain(points + each) - gain(points - each)) / 2e-5 for each in nudges], (2, 40))
    np.testing.assert_allclose(2 * found, expected, atol=0.02 * np.abs(expected).max())
