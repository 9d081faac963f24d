import gzip
from pathlib import Path

import fsspec
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp

from mfpipe.errors import InputError
from mfpipe.io.shards import find_shards
from mfpipe.io.sources import open_like, open_source
from mfpipe.settings import InputOptions
from mfpipe.store import Store
from tests.io.reading import streamed, taken

X = np.random.default_rng(0).random((12, 3))


def save(*paths):
    for path, rows in zip(paths, np.array_split(X, len(paths)), strict=True):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        if path.endswith(".csv"):
            pd.DataFrame(rows, columns=list("abc")).to_csv(path, index=False)
        else:
            np.save(path, rows)


def names(address):
    return [file.name for file in find_shards(address)]


@pytest.mark.parametrize("suffix", ["npy", "csv"])
@pytest.mark.parametrize("source", ["in", "in/*", "in/**"])
def test_no_ordinary_name_hides_a_shard(suffix, source):
    save(*(f"in/{name}.{suffix}" for name in ("license", "manifest", "run/rows", "success")))
    Path("in/run/checkpoints").mkdir()
    np.testing.assert_array_equal(taken(source).rows, X)


def test_what_is_passed_over_is_named_unless_it_cannot_be_data():
    save("in/a.csv", "in/b.csv", "in/_old.csv")
    for name in ("manifest.csv", "c.csv.bak", "c.json", "README.md", ".DS_Store", "_SUCCESS", ".a.csv.crc"):
        Path("in", name).write_text("file,size\n")
    found = taken("in")
    np.testing.assert_array_equal(found.rows, X[:8])
    assert 'shards: "_old.csv", "c.csv.bak", "c.json", "manifest.csv". Rename' in " ".join(found.notes)


@pytest.mark.parametrize("source", ["in", "in/*"])
def test_links_to_folders_bring_no_rows_twice(source):
    save("in/run/a.npy", "elsewhere/b.npy")
    for link, target in {"in/latest": "run", "in/run/self": ".", "in/zoo": "../elsewhere"}.items():
        Path(link).symlink_to(target)
    assert names(source) == ["in/run/a.npy", "in/zoo/b.npy"]


@pytest.mark.parametrize("store", ["in/mfpipe.zarr", "in/deep/work"])
@pytest.mark.parametrize("source", ["in", "in/*", "in/**", "in/**/*.npy"])
@pytest.mark.parametrize("damaged", [False, True])
def test_store_among_the_shards_is_none_of_them(store, source, damaged):
    save("in/a.npy", "in/b.npy")
    Store.at(store).create()
    save(f"{store}/checkpoints/ingest-{'0' * 24}/rows.npy")
    if damaged:
        Path(store, "zarr.json").write_text("{")
    assert names(source) == ["in/a.npy", "in/b.npy"]


@pytest.mark.parametrize("source", ["", "/", "/*", "/**"])
@pytest.mark.slow
def test_folder_markers_on_s3_are_not_shards(s3, source):
    save("a.npy", "b.npy")
    fs = fsspec.filesystem("s3")
    fs.put(["a.npy", "b.npy"], ["bucket/marked/a.npy", "bucket/marked/sub/b.npy"])
    for key in ("", "sub/", "sub", "empty/", "empty.npy/", "sub_$folder$"):
        fs.call_s3("put_object", Bucket="bucket", Key=f"marked/{key}", Body=b"")
    found = taken(f"s3://bucket/marked{source}")
    np.testing.assert_array_equal(found.rows, X)
    assert not found.notes


@pytest.mark.parametrize("name", ["x.mtx", "x.mtx.gz", "x.txt", "x.csv.gz", "x.npy", "x"])
def test_matrix_market_is_read_under_any_name(name):
    scipy.io.mmwrite("made.mtx", sp.coo_array(X))
    content = Path("made.mtx").read_bytes()
    Path(name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    np.testing.assert_array_equal(streamed(name).rows, X)


@pytest.mark.parametrize("name", ["x.loom", "x.h5", "x.csv", "x", "x.loom.gz", "x.h5.gz"])
def test_loom_is_known_under_any_name(name):
    with h5py.File(name, "w") as file:
        file.update({"matrix": X, "row_attrs/Gene": np.arange(12), "col_attrs/Cell": np.arange(3)})
    if name.endswith("gz"):
        Path(name).write_bytes(gzip.compress(Path(name).read_bytes()))
        with pytest.raises(InputError, match="gzipped HDF5 or loom file"):
            open_source(name, InputOptions())
    else:
        np.testing.assert_array_equal(streamed(name).rows, X.T)


@pytest.mark.parametrize("source", ["in/t/year=1", "in/*/*/*.parquet", "in/t/**/*.parquet"])
def test_part_of_a_delta_table_is_refused(source):
    for folder in ("in/t/_delta_log", "in/t/year=1"):
        Path(folder).mkdir(parents=True)
    pd.DataFrame(X, columns=list("abc")).to_parquet("in/t/year=1/part-0.parquet")
    with pytest.raises(InputError, match=r"in/t is a Delta table.*Pass that folder"):
        open_source(source, InputOptions())


@pytest.mark.parametrize("option", [{"delimiter": ";"}, {"header": "no"}])
def test_text_options_are_for_text_and_are_inherited_by_it(option):
    save("x.npy")
    np.savetxt("x.csv", X, delimiter=";")
    for source in ("x.npy", X):
        with pytest.raises(InputError, match=f"--{next(iter(option))} has no effect"):
            open_source(source, InputOptions(**option))
        assert open_like(source, InputOptions(), option).reading == InputOptions()
    assert open_like("x.csv", InputOptions(), option).reading == InputOptions(**option)
    assert open_like("x.csv", InputOptions(header="yes"), option).reading.header == "yes"


def test_too_many_columns_are_refused():
    wide = sp.csr_array(([1.0, 2.0], [0, 2**32 - 1], [0, 1, 2]), shape=(2, 2**32))
    sp.save_npz("x.npz", wide)
    for source in ("x.npz", wide):
        with pytest.raises(InputError, match="4,294,967,296 columns, and the limit is 67,108,864"):
            open_source(source, InputOptions(columns="0"))
