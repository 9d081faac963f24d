import pickle
from pathlib import Path

import anndata
import dask.array
import fsspec
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
import zarr

from mfpipe.errors import InputError
from mfpipe.io import sources
from mfpipe.io.labels import read_labels
from mfpipe.io.readers import hdf5_zarr as groups
from mfpipe.io.shards import find_shards
from mfpipe.io.sources import address_of, open_source
from mfpipe.settings import InputOptions
from tests.helpers import embed, statuses
from tests.io.reading import taken

pytestmark = pytest.mark.filterwarnings("ignore:::anndata", "ignore:::zarr")

N = 300
NAMES = [f"cell{row}" for row in range(N)]


@pytest.fixture(scope="module")
def x(roll):
    rows = np.column_stack([roll[0][:N], np.arange(N) % 3 / 7]).astype(np.float64)
    rows.flags.writeable = False
    return rows


@pytest.fixture(scope="module")
def expected(x):
    return embed(x)


def frame(x):
    return pd.DataFrame(x, columns=list("abcd"))


def annotated(x):
    obs = pd.DataFrame({"kind": pd.Categorical(["t", "b", None] * (N // 3))}, index=NAMES)
    return anndata.AnnData(x, obs, pd.DataFrame(index=list("abcd")), obsm={"X_pca": np.ones((N, 2))})


def hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def shards(path, x):
    Path(path).mkdir()
    Path(path, "_SUCCESS").touch()
    frame(x)[:0].to_parquet(f"{path}/part-0.parquet")
    for part, rows in enumerate(np.array_split(x, 11), 1):
        frame(rows)[list("abcd" if part % 2 else "dcba")].to_parquet(f"{path}/part-{part}.parquet")


def uploaded(write):
    def upload(url, x):
        write(name := url.rpartition("/")[2], x)
        fsspec.filesystem("memory").put(name, url, recursive=True)

    return upload


FILES = {
    "x.h5": lambda path, x: hdf5(path, **{"deep/images": x.reshape(N, 2, 2), "labels": np.arange(N)}),
    "x.zarr": lambda path, x: zarr.open_group(path).create_array("rows", data=x),
    "dense.h5ad": lambda path, x: annotated(x).write_h5ad(path),
    "csr.h5ad": lambda path, x: annotated(sp.csr_matrix(x)).write_h5ad(path, compression="gzip"),
    "csc.zarr": lambda path, x: annotated(sp.csc_matrix(x)).write_zarr(path),
    "x.parquet": lambda path, x: frame(x).assign(note="text").set_axis(np.arange(N) * 3).to_parquet(path),
    "list.parquet": lambda path, x: pd.DataFrame({"name": NAMES, "year": 2020, "v": list(x)}).to_parquet(path),
    "x.CSV": lambda path, x: frame(x).to_csv(path, encoding="utf-8-sig", lineterminator="\r\n"),
    "commas.csv": lambda path, x: frame(x).to_csv(path, sep=";", decimal=",", index=False),
    "x.tsv.gz": lambda path, x: pd.DataFrame(x).to_csv(path, sep="\t", index=False),
    "x.txt": lambda path, x: np.savetxt(path, x, "%28.18e"),
    "csr.npz": lambda path, x: sp.save_npz(path, sp.csr_array(x)),
    "csc.npz": lambda path, x: sp.save_npz(path, sp.csc_array(x)),
    "coo.npz": lambda path, x: sp.save_npz(path, sp.coo_array(x), compressed=False),
    "dense.npz": lambda path, x: np.savez(path, x=np.asfortranarray(x.reshape(N, 2, 2)), y=np.arange(N)),
    "shards": shards,
}
FILES |= {f"memory://in/{name}": uploaded(FILES[name]) for name in ("x.h5", "x.zarr", "x.tsv.gz", "csr.npz", "shards")}
FILES["memory://in/x.npy"] = uploaded(np.save)
OBJECTS = {
    "frame": lambda x: frame(x).set_axis(NAMES),
    "arrow": lambda x: pa.table(frame(x)),
    "dask": lambda x: dask.array.from_array(x, chunks=(70, 3)),
    "zarr": zarr.array,
    "sparse": sp.csc_matrix,
    "lists": np.ndarray.tolist,
}


@pytest.mark.parametrize("name", [*FILES, *OBJECTS])
@pytest.mark.slow
def test_same_numbers_give_the_same_embedding(x, expected, name):
    source = OBJECTS[name](x) if name in OBJECTS else name
    if name in FILES:
        FILES[name](name, x)
    table = pickle.loads(pickle.dumps(taken(source).table))
    np.testing.assert_array_equal(sp.csr_array(table.read(17, 211)).toarray(), x[17:211])
    np.testing.assert_allclose(embed(source), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["x.h5", "x.parquet", "x.tsv.gz", "csr.npz"])
def test_truncated_file_is_an_input_error(x, name):
    FILES[name](name, x)
    Path(name).write_bytes(Path(name).read_bytes()[:-900])
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        taken(name)


def test_parse_is_reused_repaired_and_keyed_by_bytes(x):
    frame(x).to_csv("x.csv")
    assert [statuses(vars(taken("x.csv")))["parse"] for _ in range(2)] == ["computed", "reused"]
    next(Path("store.zarr").glob("checkpoints/parse-*/shard0/rows/0/c/0/0")).write_bytes(b"damaged")
    np.testing.assert_array_equal(taken("x.csv").rows, x)
    frame(x + 1).to_csv("x.csv")
    np.testing.assert_array_equal(taken("x.csv").rows, x + 1)


def test_file_that_changes_while_read_is_refused(x, monkeypatch):
    frame(x).to_csv("x.csv")
    open_file = sources.open_file
    monkeypatch.setattr(sources, "open_file", lambda *given: (open_file(*given), frame(x[:99]).to_csv("x.csv"))[0])
    with pytest.raises(InputError, match="changed while it was read"):
        taken("x.csv")


def test_keys_are_listed_when_several_fit(x):
    hdf5("x.h5", train=x, test=x[:5], names=np.array(NAMES, "S"))
    with pytest.raises(InputError, match=r"--key with one of: test \(5, 4\), train \(300, 4\)"):
        taken("x.h5")
    assert taken("x.h5", key="train", id_column="names").ids == NAMES


@pytest.mark.parametrize("name", ["csr.h5ad", "csc.zarr"])
def test_anndata_names_keys_and_labels(x, name):
    FILES[name](name, x)
    found = taken(name, columns="c,a")
    assert (found.ids, found.columns) == (NAMES, ["c", "a"])
    np.testing.assert_array_equal(found.rows, x[:, [2, 0]])
    assert taken(name, key="obsm/X_pca").rows.shape == (N, 2)
    assert np.concatenate(list(read_labels(name, "kind", InputOptions())))[:3].tolist() == ["t", "b", ""]
    with pytest.raises(InputError, match='no column "e"'):
        taken(name, columns="a,e")


def test_labels_come_from_a_column_or_a_file(x):
    labels = ["t", "b", "t"] * (N // 3)
    frame(x).assign(kind=labels).to_csv("x.csv")
    pd.Series(labels, name="kind").to_csv("labels.csv", index=False)
    np.save("labels.npy", labels)
    for spec in ("kind", "labels.csv", "labels.npy"):
        assert np.concatenate(list(read_labels("x.csv", spec, InputOptions()))).tolist() == labels


@pytest.mark.parametrize("chunks", [(N, 1), (200, 4)])
def test_tall_chunks_are_reordered_once(x, monkeypatch, chunks):
    monkeypatch.setattr(groups, "TALL_VALUES", 500)
    monkeypatch.setattr(groups, "PIECE_VALUES", 10)
    zarr.create_array("x.zarr", data=x, chunks=chunks)
    assert open_source("x.zarr", InputOptions()).estimate() == sources.Estimate(N, 4, None, True)
    np.testing.assert_array_equal(taken("x.zarr").rows, x)


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_stored_zeros_survive(form):
    matrix = sp.coo_array(([0.0, 2.0, 0.0], ([0, 1, 2], [1, 2, 0])), shape=(3, 3)).asformat(form)
    sp.save_npz("x.npz", matrix)
    assert taken("x.npz").stored.data.tolist() == taken(matrix).stored.data.tolist() == [0, 2, 0]


def test_list_column_is_chosen_by_element_and_may_not_be_ragged(x):
    FILES["list.parquet"]("x.parquet", x)
    np.testing.assert_array_equal(taken("x.parquet", columns="v[3],v[1]").rows, x[:, [3, 1]])
    pd.DataFrame({"v": [*x[:7], x[7, :3], None, *x[9:]]}).to_parquet("x.parquet")
    with pytest.raises(InputError, match=r'x.parquet: row 7 has 3 values in column "v".*\(2 such rows\)'):
        taken("x.parquet")
    assert np.flatnonzero(np.isnan(taken("x.parquet", invalid="skip").rows[:, 0])).tolist() == [7, 8]


def test_shards_are_ordered_and_named(x):
    shards("parts", x)
    assert [Path(file.name).stem for file in find_shards("parts/*")] == [f"part-{part}" for part in range(12)]
    frame(x).assign(b=np.where(np.arange(N) == 4, np.inf, 1)).to_parquet("parts/part-10.parquet")
    with pytest.raises(InputError, match=r'part-10.parquet: row 4, column "b" is infinite'):
        taken("parts")
    frame(x).rename(columns={"b": "e"}).to_parquet("parts/part-10.parquet")
    with pytest.raises(InputError, match=r'part-10.parquet does not match .* lacks "b" and adds "e"'):
        taken("parts")


def test_stray_word_in_a_frame_is_named(x):
    with pytest.raises(InputError, match='row 5, column "b" holds "oops"'):
        taken(frame(x).assign(b=[*x[:5, 1], "oops", *x[6:, 1]]))


def test_credentials_are_never_shown():
    for url, shown in {
        "memory://me:hunter2@in/none.csv?token=sesame": "memory://in/none.csv",
        "unheard://me:hunter2@in/none.csv?token=sesame": "unheard://in/none.csv",
    }.items():
        with pytest.raises(InputError) as caught:
            taken(url)
        assert address_of(url) == shown
        assert "hunter2" not in str(caught.value) and "sesame" not in str(caught.value)


def test_dropped_connection_is_not_blamed_on_the_input(x, monkeypatch):
    FILES["memory://in/x.npy"]("memory://in/x.npy", x)

    def drop(*_, **__):
        raise ConnectionResetError("reset by peer")

    monkeypatch.setattr(type(fsspec.filesystem("memory")), "cat_file", drop)
    with pytest.raises(OSError, match="reset by peer"):
        open_source("memory://in/x.npy", InputOptions())
