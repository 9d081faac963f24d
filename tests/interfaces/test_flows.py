import json
import os
import subprocess
import sys

import numpy as np
import pytest

from tests.helpers import cli_json, embed, statuses
from tests.servers import http, wait_for

pytestmark = pytest.mark.slow

# The first write of a geodesics block fails, as a flaky disk would.
FLAKY_FLOW = """
import json, mfpipe
from mfpipe.store import Step

write, failures = Step.write, [OSError("flaky disk")]

def flaky(step, block, outputs):
    if step.path.endswith("paths") and failures:
        raise failures.pop()
    return write(step, block, outputs)

Step.write = flaky
print(json.dumps(mfpipe.flows.embed("roll.npy", "store", output="out.npy", settings={"n_neighbors": 10})))
"""


def python(script, env):
    return subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True, timeout=300)


def test_a_flow_runs_one_task_for_each_stage_and_retries(prefect_server, roll, roll_file):
    done = python(FLAKY_FLOW, prefect_server.env)
    assert done.returncode == 0, done.stderr
    stages = statuses(json.loads(done.stdout))
    assert stages["geodesics"] == "resumed"
    np.testing.assert_array_equal(np.load("out.npy"), embed(roll[0], n_neighbors=10))

    def runs_by_stage():
        runs = prefect_server.query("task_runs", flow_runs={"id": {"any_": [prefect_server.latest_run()["id"]]}})
        return {run["name"].rpartition("-")[0]: run["run_count"] for run in runs if run["state_type"] == "COMPLETED"}

    wait_for(lambda: runs_by_stage() == {name: 1 + (name == "geodesics") for name in stages})


def test_a_flow_attaches_its_picture_and_scores(prefect_server, roll_file):
    cli_json("run", roll_file, "--prefect", env=prefect_server.env)
    artifacts = prefect_server.query("artifacts", flow_runs={"id": {"any_": [prefect_server.latest_run()["id"]]}})
    by_key = {artifact["key"]: artifact["data"] for artifact in artifacts}
    assert by_key["mfpipe-picture"].startswith("data:image/png;base64,")
    assert {row["figure"]: row["value"] for row in json.loads(by_key["mfpipe-summary"])}["trustworthiness"] > 0.99


def test_a_flow_takes_no_option_that_it_was_not_given(prefect_server, roll):
    np.save("few.npy", roll[0][:400])
    done = python(
        "import mfpipe\n"
        "mfpipe.flows.embed('few.npy', output='pca.npy', settings={'method': 'pca'})\n"
        "mfpipe.flows.update('few.npy', output='radius.npy', settings={'radius': 5})",
        prefect_server.env,
    )
    assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(np.load("pca.npy"), embed("few.npy", method="pca"))
    np.testing.assert_array_equal(np.load("radius.npy"), embed("few.npy", radius=5))


def test_credentials_are_refused_before_prefect_records_them(prefect_server):
    done = python(
        "import mfpipe; mfpipe.flows.embed('s3://key:hunter' + '2@bucket/x.npy', 'store')", prefect_server.env
    )
    assert "holds credentials" in done.stderr
    assert "hunter2" not in done.stderr + http.post(f"{prefect_server.api}/flow_runs/filter").text


def test_with_no_server_configured_a_temporary_one_is_started(roll, roll_file, tmp_path):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT")}
    found = cli_json(
        "run", roll_file, "--prefect", "--method", "lle", "-o", "out.npy", env=env | {"PREFECT_HOME": str(tmp_path)}
    )
    assert found["n_rows"] == 3000
    assert (tmp_path / "prefect.db").exists()
    np.testing.assert_array_equal(np.load("out.npy"), embed(roll[0], method="lle"))


def test_a_run_stands_though_no_artifact_can_be_posted(prefect_server, roll):
    np.save("few.npy", roll[0][:200])
    done = python(
        "import json, mfpipe\n"
        "from prefect.client.orchestration import SyncPrefectClient\n"
        "def refuse(*_, **__): raise RuntimeError('refused')\n"
        "SyncPrefectClient.create_artifact = SyncPrefectClient.update_artifact = refuse\n"
        "print(json.dumps(mfpipe.flows.embed('few.npy', settings={'method': 'pca'})))",
        prefect_server.env,
    )
    assert done.returncode == 0, done.stderr
    assert "An artifact could not be posted" in done.stderr
    assert json.loads(done.stdout)["trustworthiness"] > 0.5
