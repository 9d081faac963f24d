"""Shortest paths on a graph that is cut into parts."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import dijkstra

import mfpipe
from mfpipe.solvers.graph import shortest_paths as paths
from tests.helpers import embed, interrupted
from tests.jobs import blocked, paths_in_parts, scratch_job


@given(st.integers(0, 2**31), st.integers(1, 9), st.sampled_from([None, 1, 30, 200]), st.sampled_from([0.01, 0.05]))
def test_any_cut_of_any_graph_gives_scipys_distances(seed, n_blocks, rows, density):
    rng = np.random.default_rng(seed)
    graph = sp.random_array((90, 90), density=density, rng=rng, format="csr", dtype=np.float32)
    ids = rng.choice(90, 7, replace=False)
    with scratch_job() as job, paths_in_parts(rows):
        sources = paths.Sources(job.once("sources", lambda: {"ids": ids, "bounds": np.array([0, 7])}), 6)
        found = paths.shortest_paths(job, "paths", blocked(job, graph, n_blocks), sources)
        blocks = [np.vstack([batch for _, batch in found.to_block(block)]) for block in range(n_blocks)]
        between = found.to_sources(7)
    expected = dijkstra(graph, indices=ids[:6])
    np.testing.assert_allclose(np.hstack(blocks), expected, rtol=1e-5)
    np.testing.assert_allclose(between, expected[:, ids], rtol=1e-5)


@pytest.mark.slow
def test_isomap_its_new_rows_and_its_scores_are_the_same_bits_in_parts(roll):
    rows, options = np.vstack([roll[0], roll[0][:900] + 100]), {"block_rows": 300, "n_landmarks": 20}
    whole = mfpipe.embed(rows, **options)
    with paths_in_parts(500, 32):
        split = mfpipe.embed(rows, **options)
        scores = split.evaluate()
    assert split.summary["path_parts"] > 5 > whole.summary["path_parts"]
    np.testing.assert_array_equal(split.embedding[:], whole.embedding[:])
    np.testing.assert_array_equal(split.transform(rows[:50] + 0.1), whole.transform(rows[:50] + 0.1))
    assert scores["residual_variance"] == whole.evaluate()["residual_variance"]


@pytest.mark.slow
def test_rounds_that_are_cut_off_resume(roll):
    with paths_in_parts(800, 32):
        found, attempts = interrupted(roll[0], 9, "paths", block_rows=400, n_landmarks=40)
    assert attempts > 3
    np.testing.assert_array_equal(found, embed(roll[0], block_rows=400, n_landmarks=40))
