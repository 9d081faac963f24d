import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist, squareform

from mfpipe.kernels.layout.packing import pack, scale_by_stress


@given(st.integers(0, 2**31), st.integers(1, 40), st.sampled_from([1, 2]), st.sampled_from([0, 1, 1000]))
def test_packed_boxes_never_overlap_and_stay_put_if_they_can(seed, n, d, spread):
    rng = np.random.default_rng(seed)
    targets, half_sides = spread * rng.normal(size=(n, d)), rng.lognormal(size=(n, d))
    centres = pack(targets, half_sides)
    for box in range(n):
        now, wanted = (
            (np.abs(each[box] - centres[:box]) < half_sides[box] + half_sides[:box] - 1e-9).all(axis=1).any()
            for each in (centres, targets)
        )
        assert not now
        assert wanted or (centres[box] == targets[box]).all()


def test_stress_scaling_recovers_points_in_a_plane():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(30, 2))
    found = scale_by_stress(squareform(pdist(points)), points + 0.3 * rng.normal(size=(30, 2)), rng.random(30) + 1)
    np.testing.assert_allclose(pdist(found), pdist(points), atol=1e-4)
