"""What every registered method must do. test_placing.py and test_untidy.py hold more of it."""

from typing import get_args

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.manifold import trustworthiness

import mfpipe
from mfpipe.execution import Monitor
from mfpipe.methods import find_method
from mfpipe.pipeline.plan import plan
from mfpipe.settings import MethodName, Settings
from mfpipe.store import Store
from tests.helpers import GRAPH_METHODS, METHODS, OPTIMISED, brief, disparity, embed, interrupted, statuses

every_method = pytest.mark.parametrize("method", METHODS)


@pytest.fixture(scope="module")
def usual(roll):
    """Each method's embedding of the roll, made once."""
    found = {}

    def of(method):
        if method not in found:
            found[method] = embed(roll[0], workers=1, **brief(method))
        return found[method]

    return of


def as_good(rows, found, expected):
    """An optimiser turns a change in rounding into another picture, which must then be as faithful."""
    return trustworthiness(rows[::4], found[::4]) > trustworthiness(rows[::4], expected[::4]) - 0.03


@pytest.mark.slow
@every_method
def test_six_points_on_an_arc_come_in_order(method):
    angles = np.linspace(0, np.pi / 2, 6)
    options = {"n_neighbors": 3 if method == "hessian-lle" else 2} if find_method(method).searches else {}
    line = embed(np.column_stack([np.cos(angles), np.sin(angles)]), n_components=1, **brief(method) | options)
    steps = np.diff(line[:, 0]) * np.sign(line[-1, 0] - line[0, 0])
    if method in ("umap", "contrastive"):  # These push neighbours apart too, when most rows are neighbours.
        assert line[:3].max() < line[3:].min() or line[3:].max() < line[:3].min()
    else:
        assert (steps > 0).all()


@pytest.mark.slow
@every_method
def test_workers_change_nothing_and_blocks_or_sparse_storage_only_the_rounding(method, roll, usual):
    expected = usual(method)
    np.testing.assert_array_equal(embed(roll[0], workers=3, **brief(method)), expected)
    for other in (embed(roll[0], block_rows=300, **brief(method)), embed(sp.csr_array(roll[0]), **brief(method))):
        if method in OPTIMISED:
            assert as_good(roll[0], other, expected)
        else:
            np.testing.assert_allclose(other, expected, atol=1e-3 * expected.std())


@every_method
def test_identical_rows_share_coordinates(method, roll, usual):
    copies = np.random.default_rng(0).integers(3000, size=4000)
    found = embed(np.concatenate([roll[0], roll[0][copies]]), block_rows=500, **brief(method))
    np.testing.assert_allclose(found[3000:], found[copies], atol=0 if find_method(method).searches else 1e-12)
    if method in GRAPH_METHODS:
        np.testing.assert_allclose(found[:3000], usual(method), atol=1e-3 * found.std())


@pytest.mark.slow
@every_method
def test_a_run_cut_off_again_and_again_ends_in_the_same_bits(method, roll):
    options = brief(method) | {"block_rows": 600}
    found, attempts = interrupted(roll[0], 15, **options)
    assert attempts > 2
    np.testing.assert_array_equal(found, embed(roll[0], **options))
    assert set(statuses(plan(roll[0], Store.at("store"), Settings(**options), Monitor())).values()) == {"reused"}


@pytest.mark.slow
@every_method
def test_a_sample_gives_nearly_the_embedding_of_all_rows(method, roll, usual):
    found = embed(roll[0], fit_rows=2800, **brief(method))
    assert as_good(roll[0], found, usual(method)) if method in OPTIMISED else disparity(found, usual(method)) < 0.1


@every_method
def test_too_little_memory_is_refused(method, roll):
    with pytest.raises(mfpipe.InputError, match="pass memory="):
        embed(roll[0], method=method, memory="250MiB", store="store")


@pytest.mark.slow
def test_methods_that_share_a_store_keep_their_own_answers(roll, usual):
    for method in get_args(MethodName):
        np.testing.assert_array_equal(embed(roll[0], store="store", **brief(method)), usual(method), method)
