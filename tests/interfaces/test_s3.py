import io

import fsspec
import numpy as np
import pandas as pd
import pytest
import zarr

import mfpipe
from mfpipe.store import Store
from mfpipe.store.lease import Lease
from tests.helpers import cli, cli_json, embed
from tests.servers import dask_cluster

pytestmark = pytest.mark.slow


@pytest.fixture
def fs(s3):
    return fsspec.filesystem("s3", use_listings_cache=False)


def test_input_store_and_output_on_s3_through_errors_and_damage(s3, fs, roll):
    rows = roll[0][:1200]
    for part, some in enumerate((rows[:700], rows[700:])):
        pd.DataFrame(some, columns=list("xyz")).to_parquet(f"s3://bucket/shards/part-{part}.parquet")
    options = {"store": "s3://bucket/store", "output": "s3://bucket/out.zarr"}
    s3.faults.extend(["503 Slow Down", "500 Internal Server Error"] * 3)
    result = mfpipe.embed("s3://bucket/shards", **options)
    assert not s3.faults
    np.testing.assert_array_equal(result.embedding[:], embed(rows))

    fs.pipe_file(f"{result.path}/c/0/0", b"")
    assert cli("verify", "--store", "s3://bucket/store").returncode == 1
    mfpipe.embed("s3://bucket/shards", **options)
    np.testing.assert_array_equal(zarr.open("s3://bucket/out.zarr", mode="r")[:], embed(rows))
    assert not any(b"dummy-secret" in content for content in fs.cat("bucket/store/**/*.json").values())


def test_a_cluster_that_shares_only_s3(s3, fs, roll):
    with fs.open("bucket/roll.npy", "wb") as file:
        np.save(file, roll[0])
    with dask_cluster(1, "--no-nanny", env=s3.env) as client:
        options = ("--method", "lle", "--scheduler", client.scheduler.address, "-o", "s3://bucket/lle.npy")
        cli_json("run", "s3://bucket/roll.npy", "--store", "s3://bucket/shared", *options)
    np.testing.assert_array_equal(np.load(io.BytesIO(fs.cat_file("bucket/lle.npy"))), embed(roll[0], method="lle"))


def test_a_lease_is_taken_by_a_conditional_write(s3):
    files = Store.at("s3://bucket/leased").files
    lease = Lease(files)
    assert lease.try_acquire()
    with pytest.raises(FileExistsError):
        files.save("leases/1.json", {}, exclusive=True)
    assert not Lease(files).try_acquire()
    lease.release()


def test_a_missing_bucket_is_a_clear_error(s3, roll_file):
    done = cli("run", roll_file, "--store", "s3://nowhere/store")
    assert done.returncode == 2
    assert "Cannot use the store at s3://nowhere/store" in done.stderr
