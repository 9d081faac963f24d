"""A store that an earlier version wrote must open, whole. Never make the fixture again: add one for a new format.

format-1.zip holds these methods' results for `swiss_roll(160)`, and what they gave for 20 rows of its part 1.
format-1-pieces.zip, written by 343f1d9, holds results for two far rolls and a stray, and what they gave for `new` rows.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import mfpipe
from mfpipe.datasets import swiss_roll
from mfpipe.pipeline import maintenance
from mfpipe.store import Store


@pytest.mark.parametrize("method", ["isomap", "lle", "ltsa", "diffusion", "pca", "umap", "normalizing-flow"])
def test_a_store_of_format_1_gives_what_it_gave(method):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"))
    result, expected = mfpipe.open("store.zarr", method), np.load("expected.npz")[method]
    assert maintenance.verify(Store.at("store.zarr"))["ok"]
    np.testing.assert_array_equal(result.embedding[:], expected[:160])
    np.testing.assert_allclose(result.transform(swiss_roll(20, part=1)[0]), expected[160:], atol=1e-4 * expected.std())
    assert 0.5 < result.evaluate()["trustworthiness"] <= 1


@pytest.mark.parametrize("method", ["isomap", "lle", "ltsa", "laplacian", "umap"])
def test_pieces_stored_in_format_1_keep_their_places(method):
    shutil.unpack_archive(Path(__file__).with_name("format-1-pieces.zip"))
    result, expected = mfpipe.open("store.zarr", method), np.load("expected.npz")
    result.export("out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), expected[method])
    placed = result.transform(expected["new"])
    np.testing.assert_allclose(placed, expected[f"{method}-new"], atol=1e-4 * placed.std())
    np.testing.assert_allclose(result.novelty(expected["new"]), expected[f"{method}-novelty"], rtol=1e-5)


def test_a_result_of_format_1_can_be_clustered_walked_and_started_from():
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"))
    result = mfpipe.open("store.zarr", "umap")
    assert set(result.cluster(n_clusters=3).tolist()) == {0, 1, 2}
    assert result.path_between(0, 1)["length"] > 0
    assert mfpipe.embed(swiss_roll(200)[0], method="umap", n_epochs=5, init=result).embedding.shape == (200, 2)
    assert maintenance.verify(Store.at("store.zarr"))["ok"]
