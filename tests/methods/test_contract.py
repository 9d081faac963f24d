"""What every registered method must do."""

from typing import get_args

import numpy as np
import pytest

from mfpipe.settings import MethodName
from tests.helpers import embed

pytestmark = pytest.mark.parametrize("method", get_args(MethodName))


def test_six_points_on_an_arc_come_in_order(method):
    angles = np.linspace(0, np.pi / 2, 6)
    line = embed(np.column_stack([np.cos(angles), np.sin(angles)]), method=method, n_neighbors=2, n_components=1)
    steps = np.diff(line[:, 0])
    assert (steps > 0).all() or (steps < 0).all()


def test_workers_change_nothing_and_blocks_only_the_rounding(method, roll):
    expected = embed(roll[0], method=method, workers=1)
    np.testing.assert_array_equal(embed(roll[0], method=method, workers=3), expected)
    np.testing.assert_allclose(embed(roll[0], method=method, block_rows=300), expected, atol=1e-3 * expected.std())


def test_identical_rows_share_coordinates_and_change_no_others(method, roll):
    copies = np.random.default_rng(0).integers(3000, size=4000)
    found = embed(np.concatenate([roll[0], roll[0][copies]]), method=method, block_rows=500)
    np.testing.assert_array_equal(found[3000:], found[copies])
    np.testing.assert_allclose(found[:3000], embed(roll[0], method=method), atol=1e-3 * found.std())
