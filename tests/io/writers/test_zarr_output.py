from pathlib import Path

import fsspec
import numpy as np
import pytest
import xarray
import zarr

from mfpipe.io.writers.formats import WRITERS
from mfpipe.io.writers.output_table import OutputTable
from mfpipe.io.writers.zarr_output import is_our_zarr
from tests.io.reading import streamed

X = np.array([[0, 1], [np.nan, np.nan], [2, 0], [0, 0]])


def write(ids=None):
    blocks = None if ids is None else np.split(ids, 2).__getitem__
    WRITERS[".zarr"](
        Path("out.zarr"), OutputTable("pca", 4, 2, ["pca_1", "pca_2"], np.split(X, 2).__getitem__, "id", blocks)
    )


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::zarr.errors.ZarrUserWarning")
@pytest.mark.parametrize("ids", [None, np.arange(4), np.array(["a", "", "é", "0"], "T")])
def test_output_is_an_array_to_zarr_and_a_dataset_to_xarray(ids):
    write(ids)
    np.testing.assert_array_equal(zarr.open("out.zarr")[:], X)
    np.testing.assert_array_equal(streamed("out.zarr").rows, X)
    embedding = xarray.open_zarr("out.zarr")["embedding"]
    np.testing.assert_array_equal(embedding.sel(axis="pca_2"), X[:, 1])
    assert "id" not in embedding.coords if ids is None else embedding["id"].values.tolist() == ids.tolist()


def test_output_is_ours_until_something_is_added():
    fs = fsspec.filesystem("file")
    zarr.create_array("earlier.zarr", data=X, attributes={"written_by": "mfpipe"})
    write()
    assert is_our_zarr(fs, "out.zarr") and is_our_zarr(fs, "earlier.zarr")
    zarr.create_array("out.zarr/clusters", data=np.arange(4), zarr_format=2)
    assert not is_our_zarr(fs, "out.zarr")
