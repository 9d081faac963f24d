import numpy as np
import pytest

from mfpipe import ConvergenceError
from mfpipe.solvers.eigen import lanczos, solver_state
from mfpipe.solvers.eigen.vectors import InMemory
from mfpipe.store import Step, Store

NULL = np.eye(500, 1)


def diagonal(values):
    return lambda block: np.append(0, values)[:, None] * block


def solve(operator, count, state=None, precondition=None, **accuracy):
    return lanczos.largest_eigenpairs(
        lanczos.Eigenproblem(InMemory(500), operator, NULL, lanczos.Accuracy(**accuracy), precondition), count, state
    )


def test_a_repeated_eigenvalue_is_found_twice_in_few_steps():
    pairs = solve(diagonal(1 / np.append(1, np.arange(1, 499)) ** 2), 3)
    np.testing.assert_allclose(pairs.values, [1, 1, 0.25], rtol=1e-7)
    assert np.linalg.norm(pairs.vectors[4:]) < 3e-4
    assert pairs.steps <= 8


@pytest.mark.parametrize("gap", [0.5, 0.003])
def test_the_true_angle_is_as_small_as_reported_whatever_the_gap(gap):
    pairs = solve(diagonal(np.append([1, 0.9], np.linspace(0.9 - gap, 0, 497))), 2)
    assert np.linalg.norm(pairs.vectors[3:], axis=0).max() <= 1.1 * pairs.angle <= 1.1e-4


def test_davidson_converges_like_conjugate_gradients_in_spite_of_restarts():
    values = np.linspace(0.01, 1, 499) ** 2
    pairs = solve(diagonal(-values), 1, precondition=np.copy, most_steps=10_000)
    np.testing.assert_allclose(pairs.values, -values[:1], rtol=1e-6)
    assert pairs.steps < 5 * (values[1] - values[0]) ** -0.5


@pytest.mark.parametrize("precondition", [None, np.copy])
def test_a_solve_that_was_cut_off_goes_on_from_its_state(monkeypatch, precondition):
    monkeypatch.setattr(solver_state, "WORK_PER_SAVE", 0)
    operator, calls = diagonal(np.linspace(1, 0.01, 499) ** 8), []

    def counted(block):
        calls.append(1)
        if len(calls) == 15:
            raise KeyboardInterrupt
        return operator(block)

    whole, state = solve(operator, 2, None, precondition), Step(Store.at("store").files, "state")
    with pytest.raises(KeyboardInterrupt):
        solve(counted, 2, state, precondition)
    np.testing.assert_array_equal(solve(counted, 2, state, precondition).vectors, whole.vectors)
    assert len(calls) == whole.steps + 1


def test_an_unconverged_solve_is_an_error():
    with pytest.raises(ConvergenceError):
        solve(diagonal(np.linspace(1, 0.5, 499)), 2, most_steps=5)
