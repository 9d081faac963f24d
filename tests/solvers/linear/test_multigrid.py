"""Solves without a factor, on data of three dimensions."""

import numpy as np
import pytest

import mfpipe
from mfpipe.solvers.eigen.solver_choice import Shape
from mfpipe.solvers.linear import multigrid
from tests.helpers import angle, embed

RNG = np.random.default_rng(0)
BAR = np.hstack([RNG.random((6000, 3)) * [9, 1.5, 1], 0.03 * RNG.standard_normal((6000, 20))])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["hessian-lle", "laplacian", "lle"])
def test_few_steps_give_the_factors_answer_in_the_same_bits_on_any_threads(method, monkeypatch):
    monkeypatch.setattr(multigrid, "WORTH_A_THREAD", 1000)
    found = mfpipe.embed(BAR, method=method, solver="iterative", workers=3)
    assert found.summary["lanczos_steps"] < 100
    assert angle(found.embedding[:], embed(BAR, method=method, solver="direct")) < 2e-3
    np.testing.assert_array_equal(found.embedding[:], embed(BAR, method=method, solver="iterative", workers=1))


def test_exact_weights_are_factored_where_others_would_be_iterated():
    cube = 300_000, 4.4e6, 7700, 85
    assert Shape(*cube, flat=True).paths("normal", "auto", 0) == ["direct"]
    assert Shape(*cube).paths("normal", "auto", 0) == ["iterative"]
