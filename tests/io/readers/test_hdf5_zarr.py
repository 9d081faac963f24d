import base64
import errno
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse as sp
import zarr

from mfpipe.arrays import dense
from mfpipe.errors import InputError
from mfpipe.io.labels import read_labels
from mfpipe.io.readers import hdf5_zarr as groups
from mfpipe.io.sources import open_source
from mfpipe.settings import InputOptions
from tests.io.reading import taken

pytestmark = pytest.mark.filterwarnings("ignore:::zarr")

X = np.random.default_rng(0).random((40, 4)) + 1
NAMES = [f"cell{row}" for row in range(40)]
CODES, KINDS = np.int8([1, 0, -1, 1] * 10), ["T", "B", "", "T"] * 10


def opened(name, **options):
    return open_source(name, InputOptions(**options)).first


def rows(name, **options):
    table = opened(name, **options)
    return dense(table.read(0, table.n_rows))


def labels(name, column):
    return np.concatenate(list(read_labels(name, column, InputOptions()))).tolist()


def test_anndata_of_records_keeps_names_and_categories():
    raw = sp.csr_array(X[:, :2])
    with h5py.File("x.h5ad", "w") as file:
        file["X"], file["uns/kind_categories"] = X, np.array(["B", "T"], "S")
        file["obs"] = np.rec.fromarrays([np.array(NAMES, "S"), CODES], names="index,kind")
        file["var"] = np.rec.fromarrays([np.array(list("abcd"), "S")], names="index")
        file["obsm"] = np.array([(row[:3],) for row in X], [("X_pca", "f8", (3,))])
        file["raw.var"] = np.rec.fromarrays([np.array(list("yz"), "S")], names="index")
        file.update({f"raw.X/{part}": getattr(raw, part) for part in ("data", "indices", "indptr")})
        file["raw.X"].attrs.update(h5sparse_format="csr", h5sparse_shape=raw.shape)
    for key, width, columns in [(None, 4, list("abcd")), ("obsm/X_pca", 3, None), ("raw/X", 2, list("yz"))]:
        found = taken("x.h5ad", key=key)
        assert (found.ids, found.columns) == (NAMES, columns)
        np.testing.assert_array_equal(found.rows, X[:, :width])
    assert labels("x.h5ad", "kind") == KINDS


def test_anndata_whose_codes_point_to_categories_keeps_them():
    with h5py.File("x.h5ad", "w") as file:
        file.update({"X": X, "obs/_index": NAMES, "var/_index": list("abcd")})
        file.update({"obs/kind": CODES, "obs/__categories/kind": ["B", "T"]})
        file["obs"].attrs["_index"] = file["var"].attrs["_index"] = "_index"
        file["obs/kind"].attrs["categories"] = file["obs/__categories/kind"].ref
    assert labels("x.h5ad", "kind") == taken("x.h5ad", id_column="kind").ids == KINDS


@pytest.mark.parametrize(("name", "mark"), [("x.h5", np.array([-999.9])), ("x.zarr", -999.9), ("x.zarr", "base64")])
def test_fill_value_is_missing(name, mark):
    values = X.astype("f4")
    values[7, 2] = -999.9
    if name == "x.h5":
        with h5py.File(name, "w") as file:
            file.create_dataset("x", data=values).attrs["_FillValue"] = mark
    else:
        mark = base64.b64encode(np.float64(-999.9).tobytes()).decode() if mark == "base64" else mark
        zarr.create_array(name, data=values, attributes={"_FillValue": mark})
    with pytest.raises(InputError, match=r"row 7, column 2 holds -999.9.*_FillValue.*\(1 such row\)"):
        taken(name, columns="2,0")


@pytest.mark.parametrize("layout", ["hdf5", "zarr2", "zarr3", "sharded", "tall"])
def test_rows_that_were_never_written_are_invalid(layout, monkeypatch):
    name, form = "x.h5" if layout == "hdf5" else "x.zarr", {"shape": X.shape, "dtype": "f8", "chunks": (10, 2)}
    if layout == "hdf5":
        with h5py.File(name, "w") as file:
            file.create_dataset("x", **form)[:25] = X[:25]
    else:
        more = {"zarr2": {"zarr_format": 2}, "sharded": {"shards": X.shape}}.get(layout, {})
        zarr.create_array(name, **form, **more)[:25] = X[:25]
    if layout == "tall":
        monkeypatch.setattr(groups, "TALL_VALUES", 1)
    with pytest.raises(InputError, match=r"row 25, column 0 was never written.*\(15 such rows\)"):
        taken(name)
    np.testing.assert_array_equal(taken(name, invalid="skip").rows, np.r_[X[:25], np.full((15, 4), np.nan)])


ZEROS = {
    "a constant column": (np.s_[:, 1], (10, 1)),
    "a run of empty rows": (np.s_[7:33], (10, 4)),
    "empty rows all over": (np.r_[3, 15, 30:40], (10, 4)),
    "a corner of the matrix": (np.s_[:15, 1:], (10, 2)),
}


@pytest.mark.parametrize("case", ZEROS)
def test_chunks_that_zarr_leaves_out_of_sound_data_are_zeros(case):
    values, (where, chunks) = X.copy(), ZEROS[case]
    values[where] = 0
    array = zarr.create_array("x.zarr", data=values, chunks=chunks)
    assert array.nchunks_initialized < array.nchunks
    np.testing.assert_array_equal(rows("x.zarr"), values)


def test_zeros_that_were_stored_are_data():
    values = np.r_[X[:20], np.zeros((20, 4))]
    zarr.create_array("x.zarr", data=values, chunks=(10, 4), config={"write_empty_chunks": True})
    np.testing.assert_array_equal(rows("x.zarr"), values)


@pytest.mark.parametrize("part", ["data", "indices"])
def test_sparse_matrix_that_lost_a_chunk_is_refused(part):
    matrix = sp.csr_array(X)
    group = zarr.create_group("x.zarr", attributes={"encoding-type": "csr_matrix", "shape": X.shape})
    for name in ("data", "indices", "indptr"):
        group.create_array(name, data=getattr(matrix, name), chunks=(50,))
    Path(f"x.zarr/{part}/c/1").unlink()
    with pytest.raises(InputError, match=f"part of its {part} was never written"):
        opened("x.zarr")


def odd_type(file):
    file["type"] = np.dtype("f4")
    h5py.h5d.create(file.id, b"times", h5py.h5t.UNIX_D32LE, h5py.h5s.create_simple((3, 3)))
    file.update({"nothing": h5py.Empty("f4"), "scalar": 1, "table": np.zeros(3, "i4,f8")})


def odd_attributes(file):
    group = file.create_group(b"caf\xe9")
    h5py.h5a.create(group.id, b"encoding-type", h5py.h5t.UNIX_D32LE, h5py.h5s.create_simple((1,)))
    file.create_group("obs").attrs["encoding-type"] = "csr_matrix"
    file["var"], file["x"].attrs["_FillValue"] = 1, h5py.Empty("f4")


ODDITIES = {
    "dangling": lambda file: file.update(a=h5py.SoftLink("/gone"), b=h5py.ExternalLink("gone.h5", "/x")),
    "soft cycle": lambda file: file.update(a=h5py.SoftLink("/b"), b=h5py.SoftLink("/a")),
    "hard cycle": lambda file: file.update({"a/up": file["/"], "b/up": file["/"], "y": file["x"]}),
    "types": odd_type,
    "attributes": odd_attributes,
}


@pytest.mark.parametrize("oddity", ODDITIES)
@pytest.mark.parametrize("name", ["x.h5", "x.unknown"])
def test_sound_hdf5_is_read_whatever_else_it_holds(oddity, name):
    with h5py.File(name, "w", userblock_size=1024) as file:
        file["x"] = X
        ODDITIES[oddity](file)
    np.testing.assert_array_equal(rows(name), X)


def test_hdf5_names_what_it_lacks():
    layout = h5py.VirtualLayout(X.shape, "f8")
    layout[:] = h5py.VirtualSource("part.h5", "x", X.shape)
    with h5py.File("x.h5", "w") as file:
        file["link"] = h5py.ExternalLink("part.h5", "/x")
        file.create_virtual_dataset("virtual", layout)
        packed = file.create_dataset("packed", X.shape, "f8", chunks=X.shape, compression=32999, allow_unknown_filter=1)
        packed.id.write_direct_chunk((0, 0), b"packed")
    for key, cause in {"link": "link to part.h5:/x", "virtual": "from part.h5", "packed": "filter 32999"}.items():
        with pytest.raises(InputError, match=cause):
            opened("x.h5", key=key)
    with h5py.File("part.h5", "w") as file:
        file["x"] = X
    for key in ("link", "virtual"):
        np.testing.assert_array_equal(rows("x.h5", key=key), X)


def test_hdf5_locks(monkeypatch):
    with h5py.File("x.h5", "w") as file:
        file["x"] = X
    hold = "import h5py; file = h5py.File('x.h5', 'r+'); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        with pytest.raises(InputError, match="another program has it open for writing"):
            opened("x.h5")
        writer.communicate(b"\n")
    for options in ({}, {"locking": False}):
        with h5py.File("x.h5", "r", **options):
            np.testing.assert_array_equal(rows("x.h5"), X)

    def without_locks(*given, locking=None, real=h5py.File):
        if locking is None:
            raise OSError(errno.ENOLCK, "unable to lock file")
        return real(*given, locking=locking)

    monkeypatch.setattr(h5py, "File", without_locks)
    np.testing.assert_array_equal(rows("x.h5"), X)


def test_arrays_appended_to_a_npy_file_are_not_dropped():
    with Path("x.npy").open("wb") as file:
        np.save(file, X)
        np.save(file, X)
    with pytest.raises(InputError, match="beyond its shape"):
        opened("x.npy")
