"""deploy/prefect.yaml and `mfpipe serve`, on a real Prefect server, process worker and Dask cluster."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mfpipe.datasets import swiss_roll
from tests.helpers import cli, embed
from tests.servers import background, dask_cluster, http, started_prefect_server, wait_for

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
EVERY_SECOND = "* * * * * *"
LONG_AGO = datetime.fromtimestamp(0, UTC)
ENDS = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with started_prefect_server(tmp_path_factory.mktemp("prefect"), eager=True) as server:
        yield server


@pytest.fixture(scope="module")
def cluster():
    with dask_cluster(2, "--no-nanny", "--memory-limit", "2GiB") as client:
        yield client


@pytest.fixture(scope="module")
def worker(server, tmp_path_factory):
    from prefect.client.orchestration import SyncPrefectClient
    from prefect.client.schemas.actions import WorkPoolCreate
    from prefect.workers.process import ProcessWorker

    template = ProcessWorker.get_default_base_job_template()
    with SyncPrefectClient(server.api) as client:
        client.create_work_pool(WorkPoolCreate(name="mfpipe", type="process", base_job_template=template))
    log = tmp_path_factory.mktemp("worker") / "log"
    with background("prefect", "worker", "start", "--pool", "mfpipe", "--limit", 1, env=server.env, log=log, cwd="/"):
        yield


class Deployment:
    def __init__(self, server, name):
        self.server = server
        (self.record,) = eventually(lambda: server.query("deployments", deployments={"name": {"any_": [name]}}))
        self.url = f"{server.api}/deployments/{self.record['id']}"

    def start(self, **parameters):
        return http.post(f"{self.url}/create_flow_run", json={"parameters": parameters})

    def ended(self):
        mine = {"deployment_id": {"any_": [self.record["id"]]}, "state": {"type": {"any_": ENDS}}}
        return self.server.query("flow_runs", flow_runs=mine, sort="START_TIME_ASC")

    def completed(self, after=LONG_AGO):
        """Wait for a run that started after this time, and return all that have ended."""

        def runs():
            found = self.ended()
            assert all(run["state_type"] == "COMPLETED" for run in found), [run["state"]["message"] for run in found]
            return found if any(datetime.fromisoformat(run["start_time"]) > after for run in found) else None

        return eventually(runs)

    def artifacts(self, run):
        found = self.server.query("artifacts", artifacts={"flow_run_id": {"any_": [run["id"]]}})
        return {each["description"]: each["data"] for each in found}

    def summary(self, run):
        return {row["figure"]: row["value"] for row in json.loads(self.artifacts(run)["Summary"])}

    def messages(self, run):
        return [log["message"] for log in self.server.query("logs", logs={"flow_run_id": {"any_": [run["id"]]}})]

    def close(self):
        http.delete(self.url).raise_for_status()


def eventually(condition):
    """Asks seldom, to leave the server some time for the runs."""
    return wait_for(lambda: condition() or time.sleep(0.4), seconds=300)


@pytest.fixture
def deploy(server, worker, cluster, tmp_path):
    """Deploy from deploy/prefect.yaml, with this test's paths and scheduler, and a more frequent schedule."""

    def deployed(name):
        text = (ROOT / "deploy/prefect.yaml").read_text()
        text = text.replace("/data/", f"{tmp_path}/").replace("0 2 * * *", EVERY_SECOND)
        (tmp_path / "prefect.yaml").write_text(text)
        arguments = ["--no-prompt", "deploy", "--name", name, "--prefect-file", tmp_path / "prefect.yaml"]
        env = server.env | {"MFPIPE_SCHEDULER": cluster.scheduler.address}
        subprocess.run([sys.executable, "-m", "prefect", *arguments], env=env, cwd=ROOT, check=True, timeout=300)
        return stack.enter_context(contextlib.closing(Deployment(server, name)))

    with contextlib.ExitStack() as stack:
        yield deployed


def add_shard(number, folder="shards"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    rows = swiss_roll(1000, part=number)[0]
    pd.DataFrame(rows, columns=list("xyz")).assign(id=[f"{number}-{row}" for row in range(1000)]).to_parquet("next")
    os.replace("next", f"{folder}/part-{number}.parquet")
    return rows


def executed(cluster):
    return np.array(list(cluster.run(lambda dask_worker: dask_worker.state.executed_count).values()))


def test_the_schedule_fires_and_the_next_run_places_only_a_new_shard(deploy, cluster, tmp_path):
    add_shard(1), add_shard(2)
    before, nightly = executed(cluster), deploy("nightly")
    assert nightly.record["global_concurrency_limit"]["limit"] == 1

    first = nightly.completed()[0]
    fitted = pd.read_parquet("embedding.parquet")
    add_shard(3)
    # A run that was already under way may have seen the shard. The next one must.
    runs = nightly.completed(after=datetime.now(UTC))

    assert all(run["auto_scheduled"] for run in runs)
    assert [run for run in runs if nightly.summary(run)["fitted"]] == [first]
    assert (executed(cluster) > before).all()
    (placing,) = [run for run in runs if nightly.summary(run)["n_placed"]]
    assert nightly.summary(placing).items() >= {"n_placed": 1000, "n_rows": 3000, "drifted": False}.items()
    placed = eventually(lambda: [line for line in nightly.messages(placing) if line.startswith("Placed")])
    assert placed == [f"Placed {tmp_path}/shards/part-3.parquet"]
    assert "neighbors" not in nightly.artifacts(placing)["Stages"]
    assert nightly.artifacts(first)["Finished"] == nightly.artifacts(placing)["Finished"] == 100

    grown = pd.read_parquet("embedding.parquet")
    pd.testing.assert_frame_equal(grown[:2000], fitted)
    assert grown["id"][2000:].tolist() == [f"3-{row}" for row in range(1000)]


@contextlib.contextmanager
def held_up(cluster, stage):
    """Each worker stops at its first write of a later block of this stage. Yields a count of those that have."""

    def hold(dask_worker):
        import threading

        from mfpipe.store import Step

        dask_worker.write, dask_worker.gate, dask_worker.held = Step.write, threading.Event(), 0

        def write(step, block, outputs):
            if f"/{stage}-" in step.path and step.finished():
                dask_worker.held += 1
                dask_worker.gate.wait()
            return dask_worker.write(step, block, outputs)

        Step.write = write

    def release(dask_worker):
        from mfpipe.store import Step

        Step.write = dask_worker.write
        dask_worker.gate.set()

    cluster.run(hold)
    try:
        yield lambda: sum(cluster.run(lambda dask_worker: dask_worker.held).values())
    finally:
        cluster.run(release)


def test_a_cancelled_run_stops_its_dask_tasks_and_the_next_resumes_it(deploy, server, cluster):
    rows, on_demand = np.concatenate([add_shard(1), add_shard(2)]), deploy("on-demand")
    assert on_demand.record["schedules"] == []
    for wrong in ({"n_neighbors": "many"}, {"n_neighbours": 9}, {"method": "magic"}):
        assert "Validation failed" in on_demand.start(settings=wrong).text
    settings = on_demand.record["parameters"]["settings"] | {"block_rows": 250, "memory": "2GiB"}

    def unfinished():
        return cluster.run_on_scheduler(
            lambda dask_scheduler: sum(task.state != "memory" for task in dask_scheduler.tasks.values())
        )

    with held_up(cluster, "neighbors") as n_held:
        run = on_demand.start(settings=settings).raise_for_status().json()
        eventually(lambda: n_held() == 2 or on_demand.ended())
        assert unfinished() > 2
        cancelling = {"state": {"type": "CANCELLING"}}
        http.post(f"{server.api}/flow_runs/{run['id']}/set_state", json=cancelling).raise_for_status()
        assert [each["state_type"] for each in eventually(on_demand.ended)] == ["CANCELLED"]
        eventually(lambda: not unfinished())
        before = executed(cluster).sum()
    eventually(lambda: not any(cluster.run(lambda dask_worker: len(dask_worker.state.tasks)).values()))
    assert executed(cluster).sum() - before <= 2  # Dask cannot interrupt the task that a thread is in.
    assert not Path("on-demand.parquet").exists()

    on_demand.start(settings=settings).raise_for_status()
    (second,) = eventually(lambda: on_demand.ended()[1:])
    assert second["state_type"] == "COMPLETED", second["state"]["message"]
    stages = {row["name"]: row["status"] for row in json.loads(on_demand.artifacts(second)["Stages"])}
    assert (stages["partition"], stages["neighbors"], stages["graph"]) == ("reused", "resumed", "computed")
    found = pd.read_parquet("on-demand.parquet").set_index("id").iloc[:, :2]
    np.testing.assert_array_equal(found, embed(rows, block_rows=250))


def test_serve_runs_update_on_its_schedule(server, tmp_path):
    add_shard(1, "job/data/shards"), add_shard(2, "job/data/shards")
    shutil.copy(ROOT / "deploy/job.toml", "job")
    arguments = ("serve", "--config", "job/job.toml", "--cron", EVERY_SECOND)
    with background("mfpipe", *arguments, env=server.env, log=tmp_path / "log") as process:
        served = Deployment(server, "isomap")
        run = served.completed()[0]
        process.terminate()
        process.wait(120)
    assert run["auto_scheduled"]
    assert served.record["global_concurrency_limit"]["limit"] == 1
    assert served.summary(run).items() >= {"fitted": True, "n_shards": 2}.items()
    assert len(pd.read_parquet("job/data/embedding.parquet")) == 2000
    assert http.get(served.url).json()["paused"]


def test_serve_refuses_a_bad_schedule_at_once(server):
    done = cli("serve", "shards", "--cron", "nightly", env=server.env)
    assert done.returncode == 2
    assert "is not a cron schedule" in done.stderr
