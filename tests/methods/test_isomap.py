import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.manifold import Isomap

from benchmarks.workloads import FASHION, fashion_mnist
from mfpipe.datasets import r_squared, swiss_roll
from tests.helpers import disparity, embed


@pytest.mark.parametrize("n", [300, 1500])
def test_exact_isomap_is_scikit_learns(roll, n):
    ours, theirs = (
        embed(roll[0][:n], n_landmarks="all"),
        Isomap(n_neighbors=12).fit_transform(roll[0][:n].astype(float)),
    )
    assert disparity(ours, theirs) <= 1e-5
    np.testing.assert_allclose(np.abs(ours), np.abs(theirs), atol=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["digits", "fashion"])
def test_landmarks_stay_close_to_exact_isomap_on_real_data(name):
    if name == "fashion" and not FASHION.exists():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    rows = load_digits().data if name == "digits" else fashion_mnist()[0][:3000].astype(float)
    exact = Isomap(n_neighbors=12).fit_transform(rows)
    assert max(disparity(embed(rows, seed=seed, store="store"), exact) for seed in range(5)) <= 0.01


@pytest.mark.slow
def test_a_large_roll_is_unrolled():
    rows, truth = swiss_roll(100_000)
    assert r_squared(embed(rows), truth) >= 0.995
