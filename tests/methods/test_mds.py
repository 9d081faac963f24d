"""Metric MDS, against scikit-learn's SMACOF."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform
from sklearn.datasets import load_digits
from sklearn.manifold import MDS

import mfpipe
from tests.helpers import embed

DIGITS = load_digits().data


def stress(rows, found):
    return np.sum((pdist(rows) - pdist(found)) ** 2)


def test_the_stress_is_as_low_as_scikit_learns_and_is_reported():
    rows, result = DIGITS[:300], mfpipe.embed(DIGITS[:300], method="mds")
    theirs = MDS(n_init=1, init="classical_mds", random_state=0).fit_transform(rows)
    assert (found := stress(rows, result.to_numpy())) < 1.005 * stress(rows, theirs)
    assert result.summary["stress"] == pytest.approx(np.sqrt(found / np.sum(pdist(rows) ** 2)), rel=0.01)


def test_new_rows_have_about_the_stress_of_fitted_ones():
    placed = mfpipe.embed(DIGITS[::2], method="mds").transform(DIGITS[1::2])
    assert stress(DIGITS[1::2], placed) < 1.05 * stress(DIGITS[1::2], embed(DIGITS[1::2], method="mds"))


@pytest.mark.parametrize("d", [1, 2, 3])
def test_flat_data_keeps_its_distances_through_a_few_landmarks(d):
    rng = np.random.default_rng(d)
    rows = 1e3 * rng.standard_normal((500, d)) @ rng.standard_normal((d, 6))
    found = embed(squareform(pdist(rows)), method="mds", metric="precomputed", n_components=d, n_landmarks=30)
    np.testing.assert_allclose(pdist(found), pdist(rows), atol=1e-3 * rows.std())
