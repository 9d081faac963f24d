import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist

from mfpipe.kernels.linalg.moments import add_up, moments_by_piece
from mfpipe.kernels.linalg.projection import Projection
from mfpipe.kernels.neighbors.distances import pair_distances
from mfpipe.kernels.neighbors.hashing import first_copies

small_rows = arrays(np.float32, (30, 3), elements=st.sampled_from([0.0, -0.0, 1.0, -1.0, 2.5]))


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@given(small_rows, st.sampled_from(["euclidean", "manhattan"]))
def test_pair_distances_match_scipy(form, rows, metric):
    i, j = np.indices((30, 30)).reshape(2, -1)
    expected = cdist(rows, rows, metric.replace("manhattan", "cityblock")).ravel()
    np.testing.assert_allclose(pair_distances(form(rows), form(rows), i, j, metric), expected)


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@given(small_rows)
def test_each_row_points_to_its_first_copy(form, rows):
    np.testing.assert_array_equal(first_copies(form(rows)), (rows[:, None] == rows).all(axis=2).argmax(axis=1))


def test_a_row_projects_to_the_same_bits_wherever_it_stands():
    rng = np.random.default_rng(0)
    project = Projection(rng.normal(size=101), rng.normal(size=(7, 101)))
    row = rng.normal(size=101).astype(np.float32)
    projected = project(np.tile(row, (11, 1)))
    assert len(np.unique(projected, axis=0)) == 1
    np.testing.assert_allclose(projected[0], project.axes @ (row - project.centre), rtol=1e-4)


def test_moments_add_up_far_from_the_origin():
    rng = np.random.default_rng(0)
    points, piece = rng.normal(size=(900, 3)) + 1e9, rng.integers(-1, 2, 900)
    totals = add_up((moments_by_piece(points[part::4], piece[part::4]) for part in range(4)), 3)
    assert len(totals) == 2
    for number, total in enumerate(totals):
        np.testing.assert_allclose(total.scatter / (total.count - 1), np.cov(points[piece == number].T), atol=1e-6)
