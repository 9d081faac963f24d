import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mfpipe
from mfpipe.execution import Monitor
from mfpipe.pipeline.fit import fit
from mfpipe.settings import Settings
from mfpipe.stages.layout import descent
from mfpipe.store import Store
from tests.helpers import brief, cli, cli_json, command, embed, statuses
from tests.jobs import paths_in_parts, solves_in_parts
from tests.servers import dask_cluster, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client():
    with dask_cluster(2, "--memory-limit", "2GiB") as client:
        yield client


@pytest.mark.parametrize("method", ["isomap", "lle"])
def test_a_cluster_gives_the_same_bits_and_shares_the_work(client, roll, roll_file, method):
    def executed():
        return np.array(list(client.run(lambda dask_worker: dask_worker.state.executed_count).values()))

    before, options = executed(), ("--method", method, "--block-rows", 400)
    cli_json("run", "roll.npy", "-o", "out.npy", "--scheduler", client.scheduler.address, *options)
    np.testing.assert_array_equal(np.load("out.npy"), embed(roll[0], method=method, block_rows=400))
    assert (executed() - before).min() > 20


def test_workers_share_a_layout(client, roll, roll_file, monkeypatch):
    class Watching(Monitor):
        def progress(self, step, done, total):
            totals.update([total] if step == "move" else [])

        def say(self, message):
            pytest.fail(message)

    options, totals = {"method": "umap", "n_epochs": 60, "block_rows": 500}, set()
    monkeypatch.setattr(descent, "FEWEST_PART_EDGES", 100)
    fit(
        "roll.npy", Store.at("store"), Settings(scheduler=client.scheduler.address, n_clusters=3, **options), Watching()
    )
    assert max(totals) == 2
    np.testing.assert_array_equal(mfpipe.open("store").to_numpy(), embed(roll[0], **options))


@pytest.mark.parametrize("method", ["umap", "autoencoder"])
def test_an_optimised_method_gives_the_same_bits_on_a_cluster(client, roll, method):
    found = embed(roll[0], store="store", scheduler=client, **brief(method))
    np.testing.assert_array_equal(found, embed(roll[0], **brief(method)))


@pytest.mark.parametrize(("method", "step"), [("isomap", "paths"), ("lle", "solve")])
def test_work_in_parts_outlives_a_killed_worker(client, roll, method, step):
    class Killer(Monitor):
        blocks = 0

        def progress(self, name, done, total):
            self.blocks += name == step
            if self.blocks == 12 and name == step:
                os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)

    options, killer = {"method": method, "block_rows": 400}, Killer()
    with paths_in_parts(800, 256), solves_in_parts(12_000):
        fit(roll[0], Store.at("store"), Settings.parse(options | {"scheduler": client}), killer)
        np.testing.assert_array_equal(mfpipe.open("store").embedding[:], embed(roll[0], **options))
    assert killer.blocks > 24
    client.wait_for_workers(2, timeout=60)


def test_a_frame_reaches_the_workers_through_the_store(client, roll):
    frame = pd.DataFrame(roll[0], index=[f"r{row}" for row in range(3000)])
    result = mfpipe.embed(frame, store="store", scheduler=client, output="out.csv")
    assert statuses(result.summary)["parse"] == "computed"
    assert pd.read_csv("out.csv")["index"].tolist() == frame.index.tolist()
    np.testing.assert_array_equal(result.embedding[:], embed(roll[0]))
    with pytest.raises(mfpipe.InputError, match="needs a store"):
        mfpipe.embed(frame, scheduler=client)


def test_a_worker_killed_in_each_stage_changes_nothing(client, roll, roll_file):
    class Killer(Monitor):
        def __init__(self):
            self.killed = set()

        def stage(self, name, work):
            client.wait_for_workers(2, timeout=60)
            self.name, self.victim = name, max(client.run(os.getpid).values())
            return work()

        def progress(self, step, done, total):
            if self.name not in self.killed and (done or total == 1):
                self.killed.add(self.name)
                os.kill(self.victim, signal.SIGKILL)
                wait_for(lambda: len(client.nthreads()) < 2)

    killer = Killer()
    for method in ("isomap", "lle"):
        settings = Settings(method=method, block_rows=400, scheduler=client)
        fit(roll_file, Store.at("store"), settings, killer, "out.npy")
        np.testing.assert_array_equal(np.load("out.npy"), embed(roll[0], method=method, block_rows=400))
    assert len(killer.killed) == 13


def test_a_killed_client_is_resumed(client, roll, roll_file):
    arguments = ("run", "roll.npy", "-o", "out.npy", "--block-rows", 200, "--scheduler", client.scheduler.address)
    with subprocess.Popen(command(*arguments), stderr=subprocess.DEVNULL) as first:
        wait_for(lambda: list(Path().glob("mfpipe.zarr/checkpoints/graph-*/*/receipts/*.json")))
        first.kill()
    assert statuses(cli_json(*arguments))["neighbors"] == "reused"
    np.testing.assert_array_equal(np.load("out.npy"), embed(roll[0], block_rows=200))


def test_workers_that_cannot_see_the_store_or_input_are_named(client, roll_file):
    # Each process has its own working folder behind this path.
    done = cli("run", roll_file, "--store", "/proc/self/cwd/store", "--scheduler", client.scheduler.address)
    assert done.returncode == 2
    assert "cannot see the store" in done.stderr


@pytest.mark.parametrize(
    ("package", "message"),
    [("raise ImportError('none')", "cannot import mfpipe"), ("__version__ = '0.0'", "has mfpipe 0.0")],
)
def test_a_worker_without_this_mfpipe_is_named_at_the_start(package, message, roll_file, tmp_path):
    Path("other/mfpipe").mkdir(parents=True)
    Path("other/mfpipe/__init__.py").write_text(package)
    with dask_cluster(1, "--no-nanny", env=os.environ | {"PYTHONPATH": str(tmp_path / "other")}) as client:
        done = cli("run", roll_file, "--scheduler", client.scheduler.address)
    assert done.returncode == 2
    assert message in done.stderr
    assert "ingest" not in done.stderr
