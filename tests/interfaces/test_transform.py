import os

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.manifold import Isomap, LocallyLinearEmbedding

import mfpipe
from mfpipe.datasets import swiss_roll
from mfpipe.store import Step
from tests.helpers import cli, cli_json, statuses

NEW = swiss_roll(200, part=1)[0]


@pytest.mark.parametrize(
    ("options", "oracle"),
    [
        ({"n_landmarks": "all"}, Isomap(n_neighbors=12)),
        ({"method": "lle", "reg": 1e-3}, LocallyLinearEmbedding(n_neighbors=12, eigen_solver="dense")),
    ],
)
def test_new_rows_land_where_scikit_learn_puts_them(roll, options, oracle):
    rows = roll[0][:1500].astype(float)
    result, fitted = mfpipe.embed(rows, **options), oracle.fit_transform(rows)
    signs = np.sign(np.sum(result.embedding[:] * fitted, axis=0))
    np.testing.assert_allclose(
        result.transform(NEW) * signs, oracle.transform(NEW.astype(float)), atol=2e-3 * fitted.std()
    )


@pytest.mark.slow
def test_columns_go_by_name_and_ids_come_along_with_the_original_gone(roll):
    pd.DataFrame(roll[0], columns=list("xyz")).assign(key=np.arange(3000) * 7, age=1.5).to_parquet("fit.parquet")
    cli_json("run", "fit.parquet", "--columns", "x,y,z", "--id-column", "key")
    os.remove("fit.parquet")
    new = pd.DataFrame(NEW, columns=list("xyz")).assign(other=2.5, key=np.arange(200) + 50)
    new[["z", "other", "key", "x", "y"]].to_csv("new.csv", index=False)
    assert statuses(cli_json("transform", "new.csv", "-o", "placed.csv"))["place"] == "computed"
    assert set(statuses(cli_json("transform", "new.csv", "-o", "placed.parquet")).values()) == {"reused"}
    placed = pd.read_parquet("placed.parquet")
    assert list(placed) == ["key", "isomap_1", "isomap_2", "novelty"]
    np.testing.assert_array_equal(placed[["isomap_1", "isomap_2"]], mfpipe.open().transform(NEW))

    cli_json("inverse", "placed.csv", "-o", "back.parquet")
    back = pd.read_parquet("back.parquet").set_index("key")
    assert (list(back), back.index.tolist()) == (list("xyz"), new["key"].tolist())
    assert np.linalg.norm(back - NEW) < 0.02 * np.linalg.norm(NEW)

    new.drop(columns="y").to_csv("lacking.csv", index=False)
    np.save("narrow.npy", NEW[:, :2])
    for name, message in {
        "lacking.csv": 'no column "y"',
        "narrow.npy": "has 2 columns, but the result 'isomap' was fitted on 3",
    }.items():
        done = cli("transform", name, "-o", "x.npy")
        assert (done.returncode, message in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(
    "options", [{"pca": 3}, {"metric": "cosine"}, {"metric": "manhattan"}, {"radius": 2.0}, {"columns": [4, 0, 2]}]
)
@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_the_fits_preparation_applies_to_new_rows(options, form):
    rows = swiss_roll(2000, 20)[0] + 3
    result = mfpipe.embed(form(rows), **options)
    for other in (np.array, sp.csr_array):
        np.testing.assert_allclose(
            result.transform(other(rows[:50])), result.embedding[:50], atol=1e-4 * result.embedding[:].std()
        )
    if "pca" in options:
        np.testing.assert_allclose(result.inverse_transform(result.embedding[:50]), rows[:50], atol=0.02)


def test_precomputed_distances_place_new_rows_too(roll):
    rows = roll[0][:1200].astype(float)
    placed = mfpipe.embed(cdist(rows, rows), metric="precomputed").transform(cdist(NEW, rows))
    np.testing.assert_allclose(placed, mfpipe.embed(rows).transform(NEW), atol=1e-3)


def test_skipped_rows_keep_their_places(roll):
    rows = np.vstack([np.full((70, 3), np.nan), NEW])
    for method in ("isomap", "lle"):
        result = mfpipe.embed(roll[0], method=method)
        placed = result.transform(rows, invalid="skip", block_rows=64)
        assert np.isnan(placed).all(axis=1).tolist() == [True] * 70 + [False] * 200
        assert np.isnan(result.inverse_transform(placed, invalid="skip", block_rows=64)).all(axis=1).sum() == 70


def test_a_few_rows_read_only_the_blocks_that_they_need(monkeypatch):
    rows = swiss_roll(20_000)[0]
    result, decode, read = mfpipe.embed(rows, block_rows=500), Step._decode, set()

    def spy(step, receipt, name, segment):
        read.add(
            (step.path.split("/")[1].split("-")[0], receipt["arrays"][name][0]["path"] if name == "rows" else segment)
        )
        return decode(step, receipt, name, segment)

    monkeypatch.setattr(Step, "_decode", spy)
    result.transform(rows[:1] + 0.01)
    assert all(1 <= sum(stage == each for each, _ in read) <= 5 for stage in ("partition", "geodesics"))
