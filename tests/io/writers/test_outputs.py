import csv
import os
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr

import mfpipe
from mfpipe.io.writers import formats as writers
from mfpipe.io.writers.destination import check_output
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


@pytest.mark.slow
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


@pytest.mark.slow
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
    def fail(path, table):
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


@pytest.fixture
def runs(roll):
    """runs/r0/rows.npy and runs/r1/rows.npy. The test must leave them as they are, wherever it moves them."""
    for number in range(2):
        os.makedirs(f"runs/r{number}")
        np.save(f"runs/r{number}/rows.npy", roll[0][100 * number : 100 * number + 100])
    with open("runs/r0/rows.npy", "rb") as file:
        yield
        assert os.fstat(file.fileno()).st_nlink


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("runs/*", "runs/r0/rows.npy"),
        ("runs/*", "runs/r0/new.npy"),
        ("runs/r?", "runs/r2/new.npy"),
        ("**/rows.npy", "runs/r0/rows.npy"),
        ("runs", "links/file.npy"),
        ("links/file.npy", "runs/r0/rows.npy"),
        ("links", "runs/r0/rows.npy"),
        ("links/*.npy", "runs/r0/rows.npy"),
        ("links/f*", "runs/r1/new.npy"),
        ("links/folder/*.npy", "runs/r1/rows.npy"),
    ],
)
def test_an_input_is_protected_through_globs_and_links(runs, source, output):
    os.mkdir("links")
    os.symlink("../runs/r0/rows.npy", "links/file.npy"), os.symlink("../runs/r1", "links/folder")
    with pytest.raises(mfpipe.InputError, match="would change"):
        mfpipe.embed(source, output=output, method="pca")


def test_an_input_is_protected_after_it_has_moved(runs):
    np.save("labels.npy", np.arange(200) % 2)
    result = mfpipe.embed("runs", method="pca", labels="labels.npy")
    os.rename("runs/r0/rows.npy", "moved.npy"), os.rename("labels.npy", "kinds.npy")
    for output in ("moved.npy", "kinds.npy"):
        with pytest.raises(mfpipe.InputError, match="would change an input"):
            result.export(output)
    result.export("out.npy"), result.export("out.npy")


def test_an_input_is_protected_after_it_has_moved_with_the_store(runs):
    mfpipe.embed("runs", method="pca")
    os.renames("runs", "new/runs"), os.rename("mfpipe.zarr", "new/mfpipe.zarr")
    with pytest.raises(mfpipe.InputError, match="would change"):
        mfpipe.open("new/mfpipe.zarr").export("new/runs/more.npy")


def test_a_remote_input_is_protected_through_a_glob():
    with pytest.raises(mfpipe.InputError, match="would change"):
        check_output("memory://runs/r0/rows.npy", [".npy"], ["memory://runs/*"])


def test_only_an_h5ad_just_as_mfpipe_left_it_is_replaced(roll):
    result = mfpipe.embed(roll[0][:100], method="pca")
    for name in ("ours", "ours", "saved", "added"):
        result.export(f"{name}.h5ad")
    anndata.AnnData(np.eye(3)).write_h5ad("own.h5ad")
    data = anndata.read_h5ad("saved.h5ad")
    data.obs["cluster"] = 1
    data.write_h5ad("saved.h5ad")
    with h5py.File("added.h5ad", "r+") as file:
        file["uns/note"] = 1
    for path in map(Path, ("own.h5ad", "saved.h5ad", "added.h5ad")):
        before = path.read_bytes()
        with pytest.raises(mfpipe.InputError, match="holds data that mfpipe did not write"):
            result.export(path)
        assert path.read_bytes() == before


@pytest.mark.parametrize("name", ["out.npy", "out.zarr"])
def test_an_output_is_synced_before_it_takes_its_name(roll, monkeypatch, name):
    result, named_when_synced = mfpipe.embed(roll[0][:100], method="pca"), {}
    monkeypatch.setattr(
        os, "fsync", lambda file: named_when_synced.update({os.fstat(file).st_ino: Path(name).exists()})
    )
    result.export(name)
    assert not any(named_when_synced[path.stat().st_ino] for path in (Path(name), *Path(name).rglob("*")))
    assert named_when_synced[Path().stat().st_ino]
