"""What counts as a store, whatever else lies in it."""

import json
from pathlib import Path

import numpy as np
import pytest
import zarr

import mfpipe
from mfpipe.pipeline import maintenance
from mfpipe.store import Store
from tests.helpers import embed, interrupted

STRAYS = [".DS_Store", "Thumbs.db", "._0.json", "._isomap.json", "notes.txt", "0 (copy).json", "notes.json", "7"]


def strew():
    for folder in [Path("store"), *(path for path in Path("store").rglob("*") if path.is_dir())]:
        for name in STRAYS:
            if not (folder / name).exists():
                (folder / name).write_bytes(b"{}" if name == "notes.json" else b"\0\5\26\7")


def test_stray_files_at_every_level_change_nothing(roll):
    rows, store = roll[0][:400], Store.at("store")
    found, attempts = interrupted(rows, 6, between=lambda attempt: attempt > 1 and strew(), block_rows=200)
    assert attempts > 1
    np.testing.assert_array_equal(found, embed(rows, block_rows=200))
    strew()
    assert store.names() == ["isomap"]
    assert maintenance.verify(store)["ok"]
    assert maintenance.status(store)["writer"] is None
    assert maintenance.collect_garbage(store, dry_run=False)["writer"] is None
    next(Path("store/checkpoints").glob("result-*/rows/embedding/c/0/0")).write_bytes(b"")
    np.testing.assert_array_equal(embed(rows, store="store", block_rows=200), found)


@pytest.mark.parametrize("litter", [".DS_Store", "._store", "Thumbs.db", "desktop.ini", "zarr.json"])
def test_a_folder_with_only_litter_is_empty(litter):
    Path("store").mkdir()
    Path("store", litter).touch()
    assert not Store.at("store").exists()
    Store.at("store").create()
    assert Store.at("store").exists()


@pytest.mark.parametrize(
    "harm",
    [
        lambda raw: None,
        lambda raw: b"",
        lambda raw: raw[:30],
        lambda raw: b"\xff" * len(raw),
        lambda raw: raw.replace(b"mfpipe", b"mfpipd"),
        lambda raw: raw.replace(b"group", b"grouq"),
        lambda raw: raw.replace(b": 1}", b': "1"}'),
    ],
)
def test_a_damaged_root_is_read_past_and_mended_by_a_run(roll, harm):
    rows, marker = roll[0][:100], Path("store/zarr.json")
    expected, whole = embed(rows, store="store", method="pca"), marker.read_bytes()
    marker.unlink() if harm(whole) is None else marker.write_bytes(harm(whole))
    np.testing.assert_array_equal(mfpipe.open("store").embedding[:], expected)
    assert maintenance.verify(Store.at("store"))["damaged"] == ["zarr.json"]
    mfpipe.embed(rows, store="store", method="pca")
    assert marker.read_bytes() == whole


@pytest.mark.parametrize("file", ["notes.txt", ".git/HEAD", "results/mine.json", "leases/1.json", "zarr.json"])
def test_a_folder_of_the_users_own_is_refused(file):
    Path("mine", file).parent.mkdir(parents=True)
    Path("mine", file).write_text(json.dumps({"content": 1}))
    with pytest.raises(mfpipe.InputError, match="not an mfpipe store"):
        Store.at("mine").create()


def test_a_file_or_a_zarr_group_of_the_users_own_is_refused():
    zarr.create_group("group")
    Path("file").touch()
    for address in ("group", "file"):
        with pytest.raises(mfpipe.InputError, match="not an mfpipe store"):
            Store.at(address).create()


@pytest.mark.parametrize(
    "address",
    ["s3://key:hunter2@bucket/s", "s3://key:hun/ter2@bucket/s", "s3://hunter2@bucket/s", "s3://bucket/s?sig=hunter2"],
)
def test_an_address_with_credentials_is_refused_without_them(address):
    with pytest.raises(mfpipe.InputError, match="holds credentials") as refused:
        Store.at(address)
    assert "ter2" not in str(refused.value)
