import numpy as np
import pytest
import zarr

from tests.helpers import embed


@pytest.fixture(scope="module")
def numbers(roll):
    rows = np.column_stack([roll[0][:900] * 4 + 60, np.ones(900)]).round().reshape(900, 2, 2)
    return rows, embed(rows.reshape(900, 4), block_rows=250)


@pytest.mark.parametrize("dtype", ["u1", ">i2", "i8", "f2", ">f4", "f8", np.longdouble])
@pytest.mark.parametrize("order", "CF")
def test_npy_of_any_dtype_and_order(numbers, dtype, order):
    np.save("rows.npy", numbers[0].astype(dtype, order=order))
    np.testing.assert_array_equal(embed("rows.npy", block_rows=250), numbers[1])


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("chunks", [(7, 2, 2), (900, 1, 1)])
def test_zarr_of_any_version_and_chunking(numbers, version, chunks):
    zarr.create_array("rows.zarr", data=numbers[0], chunks=chunks, zarr_format=version)
    np.testing.assert_array_equal(embed("rows.zarr", block_rows=250), numbers[1])
