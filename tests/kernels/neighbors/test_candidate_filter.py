"""Shortlists miss no pair that float64 brute force finds, and add few."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from mfpipe.kernels.neighbors.candidate_filter import cells_to_probe, nearest_row, within_reach
from mfpipe.kernels.neighbors.lifting import BYTE_WIDTHS

cases = (
    st.integers(0, 2**31),
    st.integers(1, 150),
    st.sampled_from([1, 2, 7, 33, 40, 41, 70, 387]),
    st.sampled_from([1e-3, 1, 1e9]),
)


def marked(pairs, shape):
    found = np.zeros(shape, int)
    np.add.at(found, pairs, 1)
    assert found.max() <= 1
    return found > 0


@given(*cases, st.sampled_from([0, 1000, "sparse"]))
def test_every_pair_within_reach_is_listed_once(seed, n, width, scale, offset):
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((40 + n, width))
    rows = (scale * (rows * (rows > 0.5) if offset == "sparse" else rows + offset)).astype(np.float32)
    distances, which = cdist(rows[:40], rows[40:]), np.flatnonzero(rng.random(40) < 0.7)
    reach = np.where(np.arange(40) % 9, distances[np.arange(40), rng.integers(n, size=40)], np.inf)  # Exact ties.
    stored = sp.csr_array(rows) if offset == "sparse" else rows
    found = marked(within_reach(stored[:40], which, reach, stored[40:]), (40, n))
    assert found[which][(distances <= reach[:, None])[which]].all()
    in_bytes = offset != "sparse" and width >= BYTE_WIDTHS[0]
    assert not found[distances > reach[:, None] + scale * (0.05 * np.sqrt(width) if in_bytes else 0.05)].any()
    assert not np.delete(found, which, axis=0).any()


@given(*cases, st.sampled_from([0.3, np.inf]))
def test_a_cell_is_probed_if_its_ball_and_its_wall_are_near_enough(seed, n, width, scale, depth):
    rng = np.random.default_rng(seed)
    centroids, queries = (
        scale * (rng.standard_normal((n + 3, width)) + 50),
        scale * (rng.standard_normal((60, width)) + 50),
    )
    queries = queries[np.argsort(cdist(queries, centroids).argmin(axis=1))]
    distances = cdist(queries, centroids)
    homes, to_home, radii = distances.argmin(axis=1), distances.min(axis=1), scale * rng.random(n)
    reach, depths = np.median(distances, axis=1), np.full(60, depth * scale)
    found = marked(
        cells_to_probe(queries, np.arange(60), homes, to_home, reach, depths, centroids, 3, radii), (n, 60)
    ).T
    walls = ((distances**2 - to_home[:, None] ** 2) / (2 * cdist(centroids[homes], centroids) + 1e-300))[:, 3:]
    in_reach = distances[:, 3:] <= radii + reach[:, None]
    assert found[in_reach & (walls <= depth * scale)].all()
    assert not found[(distances[:, 3:] > 1.001 * (radii + reach[:, None])) | (walls > 1.2 * depth * scale)].any()


@given(*cases, st.sampled_from([0, 1e4]), st.sampled_from([0, 1e30]))
def test_the_nearest_row_is_found_among_tight_clusters_and_wild_rows(seed, n, width, scale, apart, wild):
    rng = np.random.default_rng(seed)
    rows = scale * (rng.standard_normal((40 + n, width)) + apart * rng.integers(3, size=(40 + n, 1)))
    rows[rng.integers(len(rows), size=3), 0] += wild
    rows = rows.astype(np.float32)
    distances = cdist(rows[:40], rows[40:])
    np.testing.assert_allclose(distances[np.arange(40), nearest_row(rows[:40], rows[40:])], distances.min(axis=1))


@pytest.mark.parametrize("width", [64, 128, 387])
def test_rounding_errors_and_products_that_all_point_one_way_lose_no_pair(width):
    base = np.full((2, width), 100.499, np.float32) * np.float32([[1], [-1]])
    base[:, 0] = 127, -127
    reach = cdist(1.5 * base, base).min(axis=1)
    assert marked(within_reach(1.5 * base, np.arange(2), reach, base), (2, 2)).diagonal().all()
