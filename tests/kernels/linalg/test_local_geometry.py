import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mfpipe.kernels.linalg.local_geometry import barycentric_weights, leading_directions, local_grams


@given(st.integers(0, 1000), st.integers(2, 16), st.integers(1, 6), st.floats(0, 6))
def test_leading_directions_are_lapacks_however_flat_the_patch(seed, k, count, decades):
    count, rng = min(count, k), np.random.default_rng(seed)
    points = rng.normal(size=(40, k, 20)) * np.where(np.arange(20) < count, 1, 10**-decades)
    grams = points @ points.mT
    values, vectors = leading_directions(grams, count)
    np.testing.assert_allclose(values, np.linalg.eigvalsh(grams)[:, ::-1][:, :count], rtol=1e-7, atol=1e-12)
    np.testing.assert_allclose(grams @ vectors, vectors * values[:, None], atol=1e-6)


def test_weights_are_those_of_the_textbook():
    rows = np.random.default_rng(0).normal(size=(9, 4))
    steps = rows[1:] - rows[0]
    expected = np.linalg.solve(steps @ steps.T + 1e-3 * np.sum(steps**2) * np.eye(8), np.ones(8))
    grams = local_grams(rows, np.array([0]), rows, np.arange(1, 9)[None])
    np.testing.assert_allclose(barycentric_weights(grams, np.array([1e-3]))[0], expected / expected.sum())
