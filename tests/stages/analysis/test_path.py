"""Paths, against SciPy's Dijkstra."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import dijkstra

import mfpipe


@pytest.fixture(scope="module")
def fitted(roll):
    rows = 1e9 * roll[0]
    return mfpipe.embed(rows, method="umap", n_epochs=1, block_rows=500), mfpipe.graph(rows, n_neighbors=15)


@settings(max_examples=10)
@given(st.integers(0, 2999), st.integers(0, 2999))
def test_a_path_follows_edges_and_has_dijkstras_length(fitted, start, end):
    found, graph = fitted[0].path_between(start, end), fitted[1].maximum(fitted[1].T).toarray()
    rows = np.array(found["rows"])
    assert (rows[0], rows[-1]) == (start, end)
    assert found["length"] == pytest.approx(dijkstra(fitted[1], directed=False, indices=start)[end], rel=1e-6)
    np.testing.assert_allclose(np.diff(found["distances"]), graph[rows[:-1], rows[1:]], rtol=1e-6)


def test_ends_may_be_copies_or_strays_but_not_in_other_pieces(roll):
    rows = np.vstack([roll[0], roll[0][:1], [0, 60, 0], roll[0][:100] / 9 + 500])
    ids = [f"r{at}" for at in range(len(rows))]
    result = mfpipe.embed(pd.DataFrame(rows, index=[*ids[:-1], "r7"]))
    assert result.path_between("r0", "r3000")["length"] == 0
    assert result.path_between("r3000", "r5")["ids"][1:] == result.path_between("r0", "r5")["ids"][1:]
    there, back = result.path_between("r3001", "r5"), result.path_between("r5", "r3001")
    assert there["ids"] == back["ids"][::-1]
    assert there["length"] == pytest.approx(
        np.linalg.norm(np.diff(rows[there["rows"]], axis=0), axis=1).sum(), rel=1e-5
    )
    for end, message in (("r3050", "separate pieces"), ("r7", "2 rows have the id"), ("x", "No fitted row has")):
        with pytest.raises(mfpipe.InputError, match=message):
            result.path_between("r0", end)
