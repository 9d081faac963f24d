"""Eigensolves whose matrix, factor and vectors stay in the store, against those in one task."""

from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import mfpipe
from mfpipe.kernels.linalg import multifrontal
from tests.helpers import angle, embed, interrupted
from tests.jobs import solves_in_parts

BLOB = np.random.default_rng(0).standard_normal((700, 12)) * np.geomspace(3, 1, 12)


@given(st.integers(0, 2**31), st.integers(1, 60), st.floats(0, 1), st.booleans())
def test_fronts_leave_the_schur_complement_and_solve_both_ways(seed, n, share, symmetric):
    rng, count = np.random.default_rng(seed), round(share * n)
    matrix = sp.random_array((n, n), density=min(1, 2 / n), rng=rng, format="csr") + 8 * sp.eye_array(n, format="csr")
    matrix = sp.csr_array(matrix + matrix.T if symmetric else matrix)
    found, full = multifrontal.find_fronts(sp.csr_array(matrix + matrix.T), count), matrix.toarray()
    inverses, upper, lower, left = multifrontal.factor_sparse(matrix, found, symmetric)
    sides = (upper if symmetric else lower), upper
    for transposed in (False, True):
        right = rng.standard_normal((2, n))
        vectors = right.copy()
        multifrontal.sweep_up(*found, sides[transposed], vectors)
        vectors[:, count:] = np.linalg.solve(left.T if transposed else left, vectors[:, count:].T).T
        multifrontal.sweep_down(*found, sides[not transposed], inverses, transposed, vectors)
        np.testing.assert_allclose(vectors @ (full if transposed else full.T), right, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["lle", "ltsa", "diffusion"])
def test_a_factor_in_parts_gives_the_eigenvectors_of_one(method, roll):
    with solves_in_parts(5000):
        found = mfpipe.embed(roll[0], method=method, block_rows=160)
    whole = mfpipe.embed(roll[0], method=method, block_rows=160)
    assert found.summary["solver_parts"] >= 8 > whole.summary["solver_parts"]
    assert found.summary["lanczos_steps"] <= whole.summary["lanczos_steps"] + 2
    np.testing.assert_allclose(found.summary["eigenvalues"], whole.summary["eigenvalues"], rtol=1e-4)
    np.testing.assert_allclose(found.embedding[:], whole.embedding[:], atol=1e-3 * whole.embedding[:].std())


@pytest.mark.slow
@pytest.mark.parametrize(("method", "solver"), [("lle", "iterative"), ("laplacian", "iterative"), ("lle", "direct")])
def test_a_thick_directed_graph_in_parts_gives_the_same(method, solver):
    with solves_in_parts(5000):
        found = mfpipe.embed(BLOB, method=method, solver=solver, block_rows=100, store="store")
    assert found.summary["solver_parts"] > 1
    assert angle(found.embedding[:], embed(BLOB, method=method, solver="direct")) < 2e-3


@pytest.mark.slow
def test_large_pieces_are_split_and_small_ones_bundled(roll):
    rows = np.vstack([roll[0], *(roll[0][:300] + 100 * shift for shift in range(1, 6)), roll[0][:1200] - 100])
    with solves_in_parts(9000):
        found = mfpipe.embed(rows, method="laplacian", block_rows=300)
    assert found.summary["n_pieces"] == 7
    expected = embed(rows, method="laplacian", block_rows=300)
    np.testing.assert_allclose(found.embedding[:], expected, atol=1e-3 * expected.std())


@pytest.mark.slow
def test_a_split_solve_that_is_cut_off_or_damaged_ends_in_the_same_bits(roll):
    def damage(attempt):
        if attempt == 3:
            next(Path("store").glob("checkpoints/eigensolve-*/factor.*/upper/0/c/0")).write_bytes(b"lost")

    with solves_in_parts(15_000):
        expected = embed(roll[0], method="lle", block_rows=300)
        found, attempts = interrupted(roll[0], 45, "solve", damage, method="lle", block_rows=300)
    assert attempts > 3
    np.testing.assert_array_equal(found, expected)
