"""What every registered method must do. test_placing.py and test_untidy.py hold more of it."""

from typing import get_args

import numpy as np
import pytest
import scipy.sparse as sp

import mfpipe
from mfpipe.execution import Monitor
from mfpipe.pipeline.plan import plan
from mfpipe.settings import MethodName, Settings
from mfpipe.store import Store
from tests.helpers import GRAPH_METHODS, disparity, embed, interrupted, statuses

pytestmark = pytest.mark.parametrize("method", get_args(MethodName))


def test_six_points_on_an_arc_come_in_order(method):
    angles = np.linspace(0, np.pi / 2, 6)
    options = {"n_neighbors": 3 if method == "hessian-lle" else 2} if method in GRAPH_METHODS else {}
    line = embed(np.column_stack([np.cos(angles), np.sin(angles)]), method=method, n_components=1, **options)
    steps = np.diff(line[:, 0]) * np.sign(line[-1, 0])
    assert (steps > 0).all()


def test_workers_change_nothing_and_blocks_or_sparse_storage_only_the_rounding(method, roll):
    expected = embed(roll[0], method=method, workers=1)
    np.testing.assert_array_equal(embed(roll[0], method=method, workers=3), expected)
    for other in (embed(roll[0], method=method, block_rows=300), embed(sp.csr_array(roll[0]), method=method)):
        np.testing.assert_allclose(other, expected, atol=1e-3 * expected.std())


def test_identical_rows_share_coordinates(method, roll):
    copies = np.random.default_rng(0).integers(3000, size=4000)
    found = embed(np.concatenate([roll[0], roll[0][copies]]), method=method, block_rows=500)
    np.testing.assert_allclose(found[3000:], found[copies], atol=0 if method in GRAPH_METHODS else 1e-12)
    if method in GRAPH_METHODS:
        np.testing.assert_allclose(found[:3000], embed(roll[0], method=method), atol=1e-3 * found.std())


def test_a_run_cut_off_again_and_again_ends_in_the_same_bits(method, roll):
    (found, attempts), settings = (
        interrupted(roll[0], 15, method=method, block_rows=600),
        Settings(method=method, block_rows=600),
    )
    assert attempts > 2
    np.testing.assert_array_equal(found, embed(roll[0], method=method, block_rows=600))
    assert set(statuses(plan(roll[0], Store.at("store"), settings, Monitor())).values()) == {"reused"}


def test_a_sample_gives_nearly_the_embedding_of_all_rows(method, roll):
    assert disparity(embed(roll[0], method=method, fit_rows=2800), embed(roll[0], method=method)) < 0.1


def test_too_little_memory_is_refused(method, roll):
    with pytest.raises(mfpipe.InputError, match="pass --memory"):
        embed(roll[0], method=method, memory="250MiB", store="store")
