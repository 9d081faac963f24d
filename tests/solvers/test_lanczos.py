import numpy as np
import pytest

from mfpipe import ConvergenceError
from mfpipe.solvers import lanczos
from mfpipe.store import Step, Store

NULL = np.eye(500)[0]


def diagonal(values):
    return lambda block: np.append(0, values)[:, None] * block


def test_a_repeated_eigenvalue_is_found_twice_in_few_steps():
    pairs = lanczos.largest_eigenpairs(diagonal(1 / np.append(1, np.arange(1, 499)) ** 2), NULL, 3)
    np.testing.assert_allclose(pairs.values[:3], [1, 1, 0.25], rtol=1e-7)
    assert np.linalg.norm(pairs.vectors[4:]) < 3e-4
    assert pairs.steps <= 8


def test_a_solve_that_was_cut_off_repeats_no_product():
    operator, calls = diagonal(np.linspace(1, 0.01, 499) ** 8), []

    def counted(block):
        calls.append(1)
        if len(calls) == 15:
            raise KeyboardInterrupt
        return operator(block)

    whole, state = lanczos.largest_eigenpairs(operator, NULL, 2), Step(Store.at("store").files, "state")
    with pytest.raises(KeyboardInterrupt):
        lanczos.largest_eigenpairs(counted, NULL, 2, state)
    resumed = lanczos.largest_eigenpairs(counted, NULL, 2, state)
    assert len(calls) == whole.steps + 1
    np.testing.assert_allclose(resumed.vectors, whole.vectors, atol=1e-12)


def test_an_unconverged_solve_is_an_error(monkeypatch):
    monkeypatch.setattr(lanczos, "MOST_STEPS", 5)
    with pytest.raises(ConvergenceError):
        lanczos.largest_eigenpairs(diagonal(np.linspace(1, 0.5, 499)), NULL, 2)
