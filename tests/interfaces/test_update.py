import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

import mfpipe
from mfpipe.datasets import swiss_roll
from mfpipe.execution import Monitor
from mfpipe.pipeline import maintenance
from mfpipe.pipeline.update import update_result
from mfpipe.settings import UpdateOptions
from mfpipe.store import Store
from tests.helpers import disparity


def write_shard(number, shift=0.0, n=1000):
    rows = swiss_roll(n, part=number)[0] + np.float32(shift)
    Path("shards").mkdir(exist_ok=True)
    pd.DataFrame(rows, columns=list("xyz")).assign(id=[f"{number}-{row}" for row in range(n)]).to_parquet(
        f"shards/part-{number}.parquet"
    )
    return rows


def update(**options):
    found = update_result("shards", Store.at("mfpipe.zarr"), UpdateOptions.parse(options), Monitor(), "out.parquet")
    return found | {name: [Path(each).stem for each in found[name]] for name in ("placed", "waiting", "removed")}


def coordinates():
    return pd.read_parquet("out.parquet").set_index("id").iloc[:, :2]


@pytest.fixture
def first():
    write_shard(1), write_shard(2)
    assert update()["fitted"]
    return coordinates()


def test_each_new_or_changed_shard_is_placed_once(first):
    written = Path("out.parquet").stat().st_mtime_ns
    assert (update()["stages"], Path("out.parquet").stat().st_mtime_ns) == ([], written)

    rows = write_shard(10)
    found = update()
    assert (found["placed"], found["n_placed"], found["n_rows"], found["drift"]["drifted"]) == (
        ["part-10"],
        1000,
        3000,
        False,
    )
    pd.testing.assert_frame_equal(coordinates()[:2000], first)
    np.testing.assert_array_equal(coordinates()[2000:], mfpipe.open().transform(rows))

    os.utime("shards/part-10.parquet")
    assert update()["placed"] == []
    write_shard(1, n=500)
    os.remove("shards/part-2.parquet")
    found = update()
    assert (found["placed"], found["removed"]) == (["part-1"], ["part-2"])
    assert coordinates().index.tolist() == [f"{shard}-{row}" for shard, n in ((1, 500), (10, 1000)) for row in range(n)]

    maintenance.collect_garbage(Store.at("mfpipe.zarr"), dry_run=False)
    mfpipe.open().export("again.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("again.parquet"), pd.read_parquet("out.parquet"))


def test_a_half_written_shard_waits_even_before_the_first_fit():
    write_shard(1, n=2000), write_shard(2)
    whole = Path("shards/part-2.parquet").read_bytes()
    Path("shards/part-2.parquet").write_bytes(whole[:5000])
    for _ in range(2):
        assert (update()["waiting"], len(coordinates())) == (["part-2"], 2000)
    Path("shards/part-2.parquet").write_bytes(whole)
    assert (update()["placed"], len(coordinates())) == (["part-2"], 3000)


def test_drift_is_reported(first):
    write_shard(3, shift=30)
    assert "drifted" in update()["notes"][0]


def test_a_result_from_a_plain_run_is_taken_over():
    write_shard(1, n=2000)
    mfpipe.embed("shards")
    write_shard(2)
    assert update()["placed"] == ["part-2"]
    with pytest.raises(mfpipe.InputError, match="fitted with --n-neighbors 12, not 9"):
        update(n_neighbors=9)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["isomap", "lle"])
def test_a_refit_is_turned_onto_the_earlier_coordinates(method):
    write_shard(1, n=6000)
    update(method=method)
    earlier = coordinates()
    rows, truth = swiss_roll(12_000, part=5)
    lopsided = rows[(truth[:, 0] > 70) | (truth[:, 1] > 14)]  # These move the centre, and flip or turn the axes.
    pd.DataFrame(lopsided, columns=list("xyz")).assign(id=[f"n{row}" for row in range(len(lopsided))]).to_parquet(
        "shards/part-2.parquet"
    )
    assert update(method=method, refit=True)["fitted"]
    moved = np.linalg.norm(coordinates()[:6000] - earlier) / np.linalg.norm(earlier)
    best = np.sqrt(disparity(earlier, coordinates()[:6000]))
    assert 0 < moved < best + 0.01
    np.testing.assert_allclose(mfpipe.open().transform(lopsided), coordinates()[6000:], atol=1e-9)


def test_an_opened_result_has_the_placed_rows_too(first):
    write_shard(3)
    update()
    result = mfpipe.open()
    for found in (result.embedding[:], result.to_numpy(), zarr.open_array(result.path)[:]):
        np.testing.assert_array_equal(found, coordinates())
    assert (result.summary["n_rows"], result.piece[:].tolist()) == (3000, [0] * 3000)


def test_a_shard_without_the_id_column_waits(first):
    pd.DataFrame(swiss_roll(50, part=3)[0], columns=list("xyz")).to_parquet("shards/part-3.parquet")
    found = update()
    assert found["waiting"] == ["part-3"]
    assert 'no column "id"' in found["notes"][0]
    pd.testing.assert_frame_equal(coordinates(), first)


def test_a_refit_waits_for_a_shard_whose_rows_it_would_lose(first):
    whole = Path("shards/part-2.parquet").read_bytes()
    Path("shards/part-2.parquet").write_bytes(whole[:5000])
    found = update(refit=True)
    assert (found["fitted"], "put off" in found["notes"][-1]) == (False, True)
    pd.testing.assert_frame_equal(coordinates(), first)
    Path("shards/part-2.parquet").write_bytes(whole)
    assert update(refit=True)["fitted"]


@pytest.mark.parametrize(
    "pattern", ["place-*/rows/embedding/c/0/0", "result-*/rows/embedding/c/0/0", "place-*/manifest.json"]
)
def test_damaged_coordinates_are_placed_again(first, pattern):
    write_shard(3)
    update()
    earlier = coordinates()
    next(Path("mfpipe.zarr/checkpoints").glob(pattern)).write_bytes(b"damaged")
    write_shard(4)
    update()
    pd.testing.assert_frame_equal(coordinates()[:3000], earlier, atol=1e-9)
    assert update()["placed"] == []


def test_a_store_inside_the_watched_folder_is_no_shard():
    write_shard(1, n=2000)
    for number in (2, 3):
        write_shard(number)
        found = update_result("shards", Store.at("shards/work.zarr"), UpdateOptions(), Monitor(), "out.parquet")
        assert (found["n_shards"], found["waiting"]) == (number, [])
