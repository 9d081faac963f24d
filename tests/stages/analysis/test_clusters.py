"""Clusters, against igraph's Leiden, known groups and scanpy's reader."""

import random
from pathlib import Path

import anndata
import igraph
import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.cluster import SpectralClustering
from sklearn.datasets import load_digits, make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score

import mfpipe
from mfpipe.execution import Monitor
from mfpipe.pipeline.update import update_result
from mfpipe.settings import UpdateOptions
from mfpipe.stages.analysis import clusters
from mfpipe.store import Store
from tests.helpers import cli, cli_json, statuses

DIGITS, LABELS = load_digits(return_X_y=True)
QUICK = {"method": "umap", "n_epochs": 20}


@pytest.fixture(scope="module")
def digits():
    return mfpipe.embed(DIGITS, **QUICK)


@pytest.mark.slow
def test_leiden_is_as_modular_as_igraphs_on_the_graph_that_scanpy_gets(digits):
    digits.export("digits.h5ad")
    weights = anndata.read_h5ad("digits.h5ad").obsp["connectivities"]
    graph = igraph.Graph.Weighted_Adjacency(weights, mode="undirected")
    random.seed(0)
    theirs, ours = graph.community_leiden("modularity", "weight").membership, digits.cluster()
    assert graph.modularity(ours, "weight") > graph.modularity(theirs, "weight") - 0.005
    assert adjusted_rand_score(ours, theirs) > 0.85


def test_more_resolution_gives_more_clusters_numbered_from_the_largest(digits):
    coarse, fine = digits.cluster(resolution=0.2), digits.cluster(resolution=3)
    assert adjusted_rand_score(coarse, LABELS) > 0.75
    assert fine.max() > coarse.max() + 5
    assert np.bincount(coarse).argmax() == 0


@pytest.mark.parametrize("how", ["leiden", "spectral", "labels"])
def test_a_graph_too_large_to_hold_is_clustered_by_cells_and_then_by_rows(how, monkeypatch):
    rows, truth = make_blobs([6000, 3000, 2000, 1000], 6, centers=5.5 * np.eye(4, 6), random_state=0)
    result = mfpipe.embed(rows, **QUICK | {"n_epochs": 1})
    monkeypatch.setattr(clusters, "MOST_EDGES", 1000)
    options = {"leiden": {"resolution": 0.2}, "spectral": {"n_clusters": 4}}
    found = result.cluster(**options.get(how, {"labels": np.where(np.arange(12_000) < 100, truth, -1)}))
    assert adjusted_rand_score(found, truth) > 0.99


def test_spectral_clustering_follows_shapes_and_gives_the_count_whatever_the_pieces():
    rows, truth = make_moons(1500, noise=0.09, random_state=0)
    theirs = SpectralClustering(2, affinity="nearest_neighbors", n_neighbors=16, random_state=0).fit_predict(rows)
    ours = mfpipe.embed(rows, **QUICK).cluster(n_clusters=2)
    assert adjusted_rand_score(ours, truth) >= adjusted_rand_score(theirs, truth) > 0.7
    rows, truth = make_blobs([500, 400, 300, 15], centers=[[0, 0], [100, 0], [0, 100], [0, 130]], random_state=0)
    result = mfpipe.embed(rows)
    assert adjusted_rand_score(result.cluster(n_clusters=4), truth) == 1
    assert adjusted_rand_score(result.cluster(n_clusters=3), np.minimum(truth, 2)) == 1
    assert [len(set(result.cluster(n_clusters=count).tolist())) for count in (2, 7)] == [2, 7]


def test_a_few_labels_spread_to_all_rows_and_known_ones_stay(digits):
    known = np.where(np.arange(len(LABELS)) < 60, np.char.add("digit ", LABELS.astype(str)), "")
    known[0] = "digit 5"
    found = digits.cluster(known)
    assert (found[:60] == known[:60]).all()
    assert np.mean(found == np.char.add("digit ", LABELS.astype(str))) > 0.9


def test_copies_invalid_rows_rows_outside_the_sample_and_new_rows_get_clusters():
    rows = np.vstack([DIGITS[:1500], DIGITS[:20], DIGITS[20:60] + 1e-5, np.full(64, np.nan)])
    for options in ({}, {"fit_rows": 1200}):
        result = mfpipe.embed(rows, invalid="skip", block_rows=400, **QUICK | options)
        found = result.cluster()
        assert found[-1] == -1 < found[:-1].min()
        assert (found[1500:1520] == found[:20]).all()
        assert np.mean(found[1520:1560] == found[20:60]) > 0.9
        np.testing.assert_array_equal(result.clusters_of(rows), found)
        digit = np.array([np.bincount(LABELS[:1500][found[:1500] == each]).argmax() for each in range(found.max() + 1)])
        assert np.mean(digit[result.clusters_of(DIGITS[1500:])] == LABELS[1500:]) > 0.85


def test_clusters_are_stored_and_reach_every_output():
    np.save("digits.npy", DIGITS[:600])
    found = mfpipe.embed("digits.npy", **QUICK).cluster()
    result = mfpipe.embed("digits.npy", **QUICK)  # Repeating the fit keeps them.
    for name in ("a.parquet", "a.csv", "a.h5ad", "a.zarr", "a.zarr"):
        result.export(name)
    result.transform("digits.npy", output="new.parquet")
    assert set(statuses(result.cluster(output="a.npy")).values()) == {"reused"}
    tables = (
        pd.read_parquet("a.parquet"),
        pd.read_csv("a.csv"),
        pd.read_parquet("new.parquet"),
        zarr.open_group("a.zarr"),
    )
    in_anndata = anndata.read_h5ad("a.h5ad").obs["cluster"].cat.codes
    for column in (*(table["cluster"][:] for table in tables), in_anndata, np.load("a.npy")):
        np.testing.assert_array_equal(column, found)
    assert len(result.plot().axes[0].get_legend().get_texts()) == found.max() + 1


def test_a_label_on_no_fitted_row_stays_and_its_file_is_not_replaced():
    np.save("known.npy", known := np.array([0, 1, *[-1] * 298, 7]))
    result = mfpipe.embed(np.vstack([DIGITS[:300], DIGITS[5] + 100]), **QUICK)
    assert result.cluster(known)[[0, 1, -1]].tolist() == ["0", "1", "7"]
    assert result.explain()["clusters"][-1]["n_rows"] == 1
    with pytest.raises(mfpipe.InputError, match=r"known\.npy"):
        result.cluster("known.npy", output="known.npy")


def test_a_run_that_clusters_repairs_its_clusters():
    options = {"store": "store", "output": "out.csv", "cluster": True, **QUICK}
    expected = mfpipe.embed(DIGITS[:300], **options).cluster()
    next(Path("store").glob("checkpoints/cluster_column-*/rows/cluster/c/0")).write_bytes(b"damaged")
    mfpipe.embed(DIGITS[:300], **options)
    np.testing.assert_array_equal(pd.read_csv("out.csv")["cluster"], expected)


def test_a_schedule_clusters_its_fit_and_the_shards_that_came_before_and_after():
    def update(number, **options):
        np.save(f"shards/{number}.npy", DIGITS[600 * number :][:600])
        update_result("shards", Store.at("store"), UpdateOptions(**QUICK | options), Monitor(), "all.parquet")
        return pd.read_parquet("all.parquet")

    Path("shards").mkdir()
    update(0)
    assert "cluster" not in update(1)
    found = update(2, resolution=0.5)["cluster"]
    np.testing.assert_array_equal(found, mfpipe.open("store").clusters_of(DIGITS))
    again = mfpipe.open("store").cluster(n_clusters=4)
    assert (len(again), set(again.tolist())) == (len(DIGITS), {0, 1, 2, 3})


@pytest.mark.parametrize(
    ("fit", "options", "message"),
    [
        ({"method": "pca"}, {}, "needs a neighbour graph"),
        (QUICK, {"resolution": 1, "n_clusters": 3}, "not both"),
        (QUICK, {"n_clusters": 150}, "too many"),
        (QUICK, {"labels": np.linspace(0, 1, 100)}, "only classes"),
        (QUICK, {"labels": np.full(100, -1)}, "No fitted row has a label"),
    ],
)
def test_what_cannot_be_clustered_is_refused(fit, options, message):
    with pytest.raises(mfpipe.InputError, match=message):
        mfpipe.embed(DIGITS[:100], **fit).cluster(**options)


@pytest.mark.slow
def test_the_commands_cluster_explain_and_find_a_path():
    frame = pd.DataFrame(DIGITS).add_prefix("pixel")
    frame.assign(id=[f"image {at}" for at in frame.index], known=np.where(frame.index < 99, LABELS, np.nan)).to_csv(
        "digits.csv", index=False
    )
    assert cli_json("run", "digits.csv", "--labels", "known", "--n-clusters", 5)["n_clusters"] == 5
    found = cli_json("cluster", "--labels", "known", "-o", "out.csv")
    assert sorted(found["names"]) == list("0123456789")
    assert np.mean(pd.read_csv("out.csv")["cluster"] == LABELS) > 0.9
    assert "columns: pixel" in cli("explain").stdout
    assert cli("path", "image 1", "image 2", "-o", "path.csv").stdout.split()[:3] == ["0", "image", "1"]
    assert pd.read_csv("path.csv")["row"].iloc[-1] == 2
