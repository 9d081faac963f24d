"""The rows out are the rows in, or there is a refusal that names the file and the cause."""

import os
import re
import tempfile
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from mfpipe.arrays import dense, tiles
from mfpipe.errors import InputError
from mfpipe.io.sources import open_source
from mfpipe.io.table import Stream
from mfpipe.settings import InputOptions

pytestmark = pytest.mark.filterwarnings("ignore:::anndata", "ignore:::zarr")

CAUSES = r"truncated|corrupt|never written|not a \.npy file"
SHARD_NAMES = ["success", "part-2", "part-10", "manifest", "checkpoints/rows", "deep/er/license"]


@st.composite
def arrays(draw):
    """No value is 0, so a lost chunk cannot pass for one that Zarr left out."""
    shape = draw(st.integers(4, 30)), draw(st.integers(1, 6))
    values = np.random.default_rng(draw(st.integers(0, 2**31))).integers(1, 100, shape)
    return values.astype(draw(st.sampled_from(["u1", "i8", "f4", "f8"])), order=draw(st.sampled_from("CF")))


def chunks(draw, x):
    return draw(st.integers(1, len(x) // 2)), draw(st.integers(1, x.shape[1]))


def npy(draw, x):
    np.save("x.npy", x)
    return "x.npy"


def npz(draw, x):
    if form := draw(st.sampled_from([None, "csr", "csc", "coo"])):
        sp.save_npz("x.npz", sp.coo_array(x).asformat(form), compressed=draw(st.booleans()))
    else:
        draw(st.sampled_from([np.savez, np.savez_compressed]))("x.npz", x)
    return "x.npz"


def hdf5(draw, x):
    with h5py.File("x.h5", "w", userblock_size=draw(st.sampled_from([0, 512]))) as file:
        file.create_dataset(
            "a/b", data=x, **{"chunks": chunks(draw, x), "compression": "gzip"} if draw(st.booleans()) else {}
        )
    return "x.h5"


def zarr_array(draw, x):
    height, width = chunks(draw, x)
    options = draw(st.sampled_from([{"zarr_format": 2}, {}, {"shards": (2 * height, width)}]))
    zarr.create_array("x.zarr", data=x, chunks=(height, width), **options)
    return "x.zarr"


def annotated(draw, x):
    matrix = draw(st.sampled_from([np.ascontiguousarray, sp.csr_matrix, sp.csc_matrix]))(x)
    cells = anndata.AnnData(matrix, pd.DataFrame(index=[f"cell{row}" for row in range(len(x))]))
    name = draw(st.sampled_from(["x.h5ad", "x.zarr"]))
    (cells.write_h5ad if name == "x.h5ad" else cells.write_zarr)(name)
    return name


def folder(draw, x):
    names = draw(st.lists(st.sampled_from(SHARD_NAMES), min_size=1, unique=True))
    for at, (name, rows) in enumerate(zip(names, np.array_split(x, len(names)), strict=True)):
        path = Path(f"x.parts/{4 * at}/{name}.npy")
        path.parent.mkdir(parents=True)
        np.save(path, rows)
    return "x.parts"


def damage(draw, name):
    """Cut a file short, or lose a chunk."""
    inside = sorted(path for path in Path(name).rglob("*") if path.is_file())
    if name.endswith(".zarr"):
        inside = [path for path in inside if path.name.replace(".", "").isdigit()]
    path = draw(st.sampled_from(inside or [Path(name)]))
    if name.endswith(".zarr") and draw(st.booleans()):
        path.unlink()
    else:
        os.truncate(path, draw(st.integers(0, path.stat().st_size - 1)))


def read(name, step):
    parts = []
    for shard in open_source(name, InputOptions()).shards:
        if isinstance(shard, Stream):
            parts += [batch.rows for batch in shard.batches()]
            continue
        for span in tiles(shard.n_rows, step):
            parts.append(rows := dense(shard.read(span.start, span.stop)))
            for row in span.start + np.flatnonzero(np.isnan(rows).any(axis=1)):
                raise InputError(f"{shard.locate(row)} {shard.fault(row)[1]}")
    return np.concatenate([dense(part) for part in parts])


@pytest.mark.slow
@pytest.mark.parametrize("write", [npy, npz, hdf5, zarr_array, annotated, folder])
@settings(max_examples=15)
@given(x=arrays(), step=st.integers(3, 30), data=st.data())
def test_rows_out_are_rows_in_or_a_refusal(write, x, step, data):
    os.chdir(tempfile.mkdtemp(dir=Path.cwd()))
    name = write(data.draw, x)
    np.testing.assert_array_equal(read(name, step), x)
    damage(data.draw, name)
    try:
        found = read(name, step)
    except InputError as error:
        assert name in str(error) and re.search(CAUSES, str(error))
    else:
        np.testing.assert_array_equal(found, x)
    os.chdir("..")


@pytest.mark.parametrize("name", ["x.npz", "x.h5", "x.zarr"])
@settings(max_examples=15)
@given(x=arrays(), form=st.sampled_from(["csr", "csc"]), fault=st.integers(0, 5))
def test_sparse_parts_that_disagree_are_refused(name, x, form, fault):
    matrix = sp.coo_array(x).asformat(form)
    ends = matrix.indptr
    parts = {"data": matrix.data, "indices": matrix.indices, "indptr": ends} | [
        {"indptr": ends[:-1]},
        {"indptr": np.minimum(ends, ends[-2])},
        {"indptr": np.maximum(ends, 1)},
        {"indptr": np.r_[ends, ends[-1]]},
        {"data": matrix.data[:-1]},
        {"indices": matrix.indices[:-1]},
    ][fault]
    marks = {"encoding-type": f"{form}_matrix", "shape": x.shape}
    if name == "x.npz":
        np.savez(name, format=form, shape=x.shape, **parts)
    elif name == "x.h5":
        with h5py.File(name, "w") as file:
            file.update(parts)
            file.attrs.update(marks)
    else:
        group = zarr.create_group(name, attributes=marks, overwrite=True)
        for part, values in parts.items():
            group.create_array(part, data=values)
    with pytest.raises(InputError, match=f"{name} is corrupt or truncated: its indptr"):
        read(name, 7)
