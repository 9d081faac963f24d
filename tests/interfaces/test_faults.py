"""Each fault must end in the undisturbed result."""

import os
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

import mfpipe
from mfpipe.execution import Monitor, executor, local
from mfpipe.pipeline import maintenance
from mfpipe.pipeline.fit import fit
from mfpipe.settings import Settings
from mfpipe.store import Store
from mfpipe.store.lease import Lease
from tests.helpers import cli, cli_json, command, embed, statuses
from tests.servers import wait_for

pytestmark = pytest.mark.slow

RUN = ("run", "roll.npy", "-o", "out.npy", "--block-rows", 200)


@pytest.fixture(scope="module")
def undisturbed(roll):
    return embed(roll[0], block_rows=200)


def damage(path, harm):
    raw = bytearray(path.read_bytes())
    raw[len(raw) // 2] ^= 4
    path.unlink() if harm == "delete" else path.write_bytes(raw if harm == "flip" else raw[: len(raw) // 2])


def test_ctrl_c_ends_cleanly_and_is_resumed(roll_file, undisturbed):
    def as_in_a_terminal():  # A shell's background job ignores SIGINT, and so would its children.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(command(*RUN), stderr=subprocess.PIPE, text=True, preexec_fn=as_in_a_terminal) as first:
        wait_for(lambda: list(Path().glob("mfpipe.zarr/checkpoints/neighbors-*")))
        first.send_signal(signal.SIGINT)
        assert "Traceback" not in first.stderr.read()
    assert first.returncode == 130
    assert statuses(cli_json(*RUN))["partition"] == "reused"
    np.testing.assert_array_equal(np.load("out.npy"), undisturbed)


@pytest.mark.parametrize("method", ["isomap", "lle"])
def test_every_task_may_run_twice(roll, monkeypatch, method):
    expected = embed(roll[0], method=method, block_rows=500)
    monkeypatch.setattr(local, "run_task", lambda *task: [executor.run_task(*task) for _ in range(2)][1])
    np.testing.assert_array_equal(embed(roll[0], method=method, block_rows=500), expected)


def test_a_disk_that_refuses_writes_and_then_takes_them(roll_file, undisturbed):
    def limit():  # The geodesics are the first files that are larger.
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    full = cli(*RUN, preexec_fn=limit)
    assert full.returncode == 1
    assert "Free some space" in full.stderr
    assert not list(Path().rglob("*.partial"))
    assert statuses(cli_json(*RUN))["geodesics"] == "resumed"
    np.testing.assert_array_equal(np.load("out.npy"), undisturbed)


@pytest.mark.parametrize("harm", ["flip", "truncate", "delete"])
def test_damage_that_a_run_reads_is_recomputed(roll, roll_file, harm):
    mfpipe.embed(roll_file, block_rows=500)
    for chunk in ("geodesics-*/paths/distances/1/c/0", "partition-*/rows/members/2/columns/c/0"):
        damage(next(Path("mfpipe.zarr/checkpoints").glob(chunk)), harm)
    repaired = mfpipe.embed(roll_file, block_rows=500, n_components=3)
    assert [name for name, status in statuses(repaired.summary).items() if status == "resumed"][:2] == [
        "partition",
        "geodesics",
    ]
    np.testing.assert_array_equal(repaired.embedding[:], embed(roll[0], block_rows=500, n_components=3))


def test_verify_finds_damage_to_any_kind_of_file_and_a_run_repairs_it(roll):
    rows, store = roll[0][:600], Store.at("store")
    expected = embed(rows, store="store", block_rows=300)
    files = sorted(
        path for path in Path("store").rglob("*") if path.is_file() and path.parts[1] in ("checkpoints", "results")
    )
    files = [path for path in files if path.name != "inputs.json"]  # It matters only until the manifest is there.
    for number, path in enumerate(files[:: len(files) // 30]):
        assert maintenance.verify(store)["ok"]
        damage(path, ["flip", "truncate", "delete"][number % 3 if path.parts[1] == "checkpoints" else 0])
        assert not maintenance.verify(store)["ok"], path
        np.testing.assert_array_equal(embed(rows, store="store", block_rows=300), expected)
    assert cli("verify", "--store", "store").returncode == 0


def test_a_result_with_a_missing_chunk_is_never_read(roll_file):
    os.remove(f"{mfpipe.embed(roll_file).path}/c/0/0")
    with pytest.raises(mfpipe.MfpipeError, match="damaged or missing"):
        mfpipe.open().embedding[:]
    assert cli("export", "-o", "out.csv").returncode == 1
    assert not Path("out.csv").exists()


def test_two_runs_at_once_share_one_store(roll, roll_file, undisturbed):
    other = ("run", "roll.npy", "-o", "lle.npy", "--block-rows", 200, "--method", "lle")
    runs = [subprocess.Popen(command(*each), stderr=subprocess.PIPE, text=True) for each in (RUN, other)]
    progress = "".join(run.communicate()[1] for run in runs)
    assert progress.count("neighbors   computed") == progress.count("neighbors   reused") == 1
    np.testing.assert_array_equal(np.load("out.npy"), undisturbed)
    np.testing.assert_array_equal(np.load("lle.npy"), embed(roll[0], method="lle", block_rows=200))


def test_an_input_that_changes_during_the_run_is_an_error(roll, roll_file):
    class Meddler(Monitor):
        def stage(self, name, work):
            if name == "partition":
                np.load(roll_file, mmap_mode="r+")[2500] += 1
            return work()

    with pytest.raises(mfpipe.InputError, match="changed"):
        fit(roll_file, Store.at("store"), Settings(), Meddler())
    np.save(roll_file, roll[0])
    np.testing.assert_array_equal(embed(roll_file, store="store"), embed(roll[0]))


def test_gc_frees_only_what_no_result_needs_and_nothing_beside_a_run(roll_file):
    mfpipe.embed(roll_file, n_components=3)
    kept = embed(roll_file)
    Path("mfpipe.zarr/checkpoints/notes.txt").touch()
    running = Lease(Store.at("mfpipe.zarr").files)
    assert running.try_acquire()
    assert cli_json("gc")["freed"] == []
    running.release()
    planned = cli_json("gc", "--dry-run")["freed"]
    assert sorted(key.split("-")[0] for key in planned) == ["extend", "mds", "nystrom", "result"]
    assert cli_json("gc")["freed"] == planned
    assert Path("mfpipe.zarr/checkpoints/notes.txt").exists()
    again = mfpipe.embed(roll_file)
    assert set(statuses(again.summary).values()) == {"reused"}
    np.testing.assert_array_equal(again.embedding[:], kept)


def test_a_folder_that_is_no_store_is_never_cleaned():
    Path("mine/checkpoints/a-0123456789abcdef01234567").mkdir(parents=True)
    assert cli("gc", "--store", "mine").returncode == 2
    assert os.listdir("mine") == ["checkpoints"]
    assert os.listdir("mine/checkpoints")
