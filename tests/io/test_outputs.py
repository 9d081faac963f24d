import csv
import os
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import zarr

import mfpipe
from mfpipe.io import writers
from tests.helpers import cli

IDS = ["007", '=HYPERLINK("x")', "-1", "@a", 'a,"b"\nc', "é", *(f"cell{row}" for row in range(6, 900))]


@pytest.fixture
def result(roll):
    frame = pd.DataFrame(roll[0][:900], columns=list("xyz")).assign(barcode=IDS)
    return mfpipe.embed(frame, id_column="barcode", store="mfpipe.zarr", block_rows=250)


READERS = {
    "npy": np.load,
    "zarr": lambda path: zarr.open(path, mode="r")[:],
    "parquet": lambda path: pd.read_parquet(path)[["isomap_1", "isomap_2"]],
    "CSV": lambda path: pd.read_csv(path)[["isomap_1", "isomap_2"]],
    "h5ad": lambda path: anndata.read_h5ad(path).obsm["X_isomap"],
}


@pytest.mark.parametrize("suffix", READERS)
def test_every_format_holds_the_same_coordinates(result, suffix):
    assert cli("export", "-o", f"new/out.{suffix}").returncode == 0
    np.testing.assert_array_equal(READERS[suffix](f"new/out.{suffix}"), result.embedding[:])
    assert os.listdir("new") == [f"out.{suffix}"]


def test_ids_come_through_and_no_spreadsheet_would_run_them(result):
    result.export("out.parquet"), result.export("out.csv")
    assert pd.read_parquet("out.parquet")["barcode"].tolist() == IDS
    with open("out.csv", newline="", encoding="utf-8") as file:
        written = [row[0] for row in csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)]
    assert written[:7] == ["barcode", "007", *(f"'{each}" for each in IDS[1:4]), *IDS[4:6]]


def test_h5ad_has_the_graph_where_scanpy_looks(result, roll):
    result.export("out.h5ad")
    data = anndata.read_h5ad("out.h5ad")
    assert data.obs_names.tolist() == IDS
    distances, weights = (data.obsp[data.uns["neighbors"][f"{key}_key"]] for key in ("distances", "connectivities"))
    assert (distances != mfpipe.graph(roll[0][:900])).nnz == 0
    assert (weights != weights.T).nnz == 0
    assert ((weights > 0) != (distances + distances.T > 0)).nnz == 0
    assert weights.max() == 1


def test_h5ad_has_umap_learns_weights_even_among_copies(roll):
    from umap.umap_ import fuzzy_simplicial_set

    rows = np.vstack([roll[0][:500], roll[0][:40], np.tile(roll[0][99], (5, 1)), np.tile(roll[0][77], (20, 1))])
    mfpipe.embed(rows, output="out.h5ad")
    data, n = anndata.read_h5ad("out.h5ad"), len(rows)
    lists = data.obsp["distances"]
    ids = np.column_stack([np.arange(n), lists.indices.reshape(n, 12)])
    lengths = np.column_stack([np.zeros(n), lists.data.reshape(n, 12)])
    order = np.argsort(lengths, axis=1, kind="stable")
    given = {"knn_indices": np.take_along_axis(ids, order, 1), "knn_dists": np.take_along_axis(lengths, order, 1)}
    expected = fuzzy_simplicial_set(rows, 13, None, "euclidean", **given)[0]
    assert abs(data.obsp["connectivities"] - expected).max() < 1e-4


def test_a_failed_write_leaves_the_earlier_output(result, monkeypatch):
    def fail(path, sheet):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    Path("out.npy").write_bytes(b"earlier")
    monkeypatch.setitem(writers.WRITERS, ".npy", fail)
    with pytest.raises(OSError, match="No space"):
        result.export("out.npy")
    assert Path("out.npy").read_bytes() == b"earlier"
    assert sorted(os.listdir()) == ["mfpipe.zarr", "out.npy"]


@pytest.mark.parametrize(
    ("source", "output"),
    [("shards", "shards/y.npy"), ("shards/*.npy", "shards/a.npy"), ("shards/*.npy", "shards/y.npy")],
)
def test_an_output_never_lands_among_the_shards(roll, source, output):
    os.mkdir("shards")
    np.save("shards/a.npy", roll[0])
    with pytest.raises(mfpipe.InputError, match="would change"):
        mfpipe.embed(source, output=output)
