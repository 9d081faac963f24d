"""`transform` and `inverse`, for every registered method."""

import numpy as np
import pytest

import mfpipe
from mfpipe.datasets import r_squared, swiss_roll
from mfpipe.methods import find_method
from tests.helpers import METHODS, brief

ROWS, TRUTH = swiss_roll(11_000, 20)
NEW, NEW_TRUTH = swiss_roll(1000, 20, part=1)


@pytest.fixture(scope="module", params=METHODS)
def result(request):
    return mfpipe.embed(np.vstack([ROWS, ROWS[0] + 2]), **brief(request.param))  # The last row is a stray.


@pytest.mark.slow
def test_held_out_rows_are_placed_as_well_as_fitted_ones(result):
    both = np.vstack([result.embedding[:-1], result.transform(NEW)])
    fit = np.linalg.lstsq(np.column_stack([both[:11_000], np.ones(11_000)]), TRUTH)[0]
    errors = (np.column_stack([both, np.ones(12_000)]) @ fit - np.vstack([TRUTH, NEW_TRUTH])) ** 2 / TRUTH.var(axis=0)
    good = errors[:11_000].mean(axis=0) < 0.1  # Elsewhere, the difference between two samples is larger than this.
    assert (errors[11_000:].mean(axis=0) < errors[:11_000].mean(axis=0) + np.where(good, 0.01, 0.1)).all()
    if result.summary["method"] in ("isomap", "lle"):
        assert r_squared(both[11_000:], NEW_TRUTH) >= r_squared(both[:11_000], TRUTH) - 0.01


def test_a_row_does_not_depend_on_its_batch(result):
    batch = result.transform(NEW)
    for row in (0, 500, 999):
        np.testing.assert_allclose(result.transform(NEW[[row]])[0], batch[row], atol=1e-9 * batch.std())


def test_fitted_rows_get_their_fitted_coordinates(result):
    again = result.transform(np.vstack([ROWS, ROWS[0] + 2]))
    np.testing.assert_allclose(again, result.embedding[:], atol=1e-9 * again.std())


def test_novelty_tells_far_rows_from_near_ones(result):
    assert 0.8 < np.median(result.novelty(NEW)) < 1.2
    # On a sheet, the distance to the k-th neighbour grows with the root of k.
    far = (result.settings["n_neighbors"] / 12) ** 0.5 if find_method(result.summary["method"]).searches else 8
    assert result.novelty(NEW).max() < 3 < result.novelty(NEW + far).min()


def test_the_inverse_comes_back_to_the_row(result):
    if result.summary["method"] not in ("isomap", "lle", "ltsa", "hessian-lle", "modified-lle"):
        placed = result.transform(NEW)  # Two axes of this method do not tell all rows apart.
        back = result.transform(result.inverse_transform(placed))
        assert np.median(np.linalg.norm(back - placed, axis=1)) < 0.2 * placed.std()
        return
    errors = np.linalg.norm(result.inverse_transform(result.transform(NEW)) - NEW, axis=1)
    assert np.linalg.norm(errors) < 0.02 * np.linalg.norm(NEW - NEW.mean(axis=0))
    assert np.quantile(errors / np.linalg.norm(NEW, axis=1), 0.95) < 0.02
