"""What can be checked of deploy/ without a container engine, Kubernetes or SLURM."""

import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import yaml

import mfpipe
from tests.helpers import embed
from tests.servers import wait_for

ROOT = Path(__file__).parents[2]

# Stand-ins for SLURM, which run each job here. A job's id is its process group's.
SBATCH = """#!{python}
import shutil, subprocess, sys
script = shutil.copy(sys.argv[1], "{folder}")
print(subprocess.Popen(["bash", script], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, process_group=0).pid)
"""
SCANCEL = """#!/usr/bin/env bash
echo "$1" >> {folder}/cancelled
kill -KILL -- "-$1"
"""


def load(name):
    return yaml.safe_load((ROOT / "deploy" / name).read_text())


def resource(kind):
    (found,) = [
        each for each in yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text()) if each["kind"] == kind
    ]
    return found


def test_compose_publishes_only_on_loopback_and_reports_no_usage():
    services = load("compose.yaml")["services"].values()
    assert [port for service in services for port in service.get("ports", [])] == ["127.0.0.1:4200:4200"]
    quiet = {"DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}
    assert all(service["environment"].items() >= quiet.items() for service in services)


def closed(schema):
    """Kubernetes drops a field that its schema does not name. Make that an error."""
    if "properties" in schema:
        properties = {name: closed(each) for name, each in schema["properties"].items()}
        return schema | {"properties": properties, "additionalProperties": False}
    return schema | {"items": closed(schema["items"])} if "items" in schema else schema


def test_the_dask_cluster_fits_the_operators_schema():
    (file,) = [each for each in importlib.metadata.files("dask-kubernetes") if each.match("crds/daskcluster.yaml")]
    definition, cluster = yaml.safe_load(file.read_text())["spec"], resource("DaskCluster")
    (version,) = definition["versions"]
    assert cluster["apiVersion"] == f"{definition['group']}/{version['name']}"
    assert cluster["kind"] == definition["names"]["kind"]
    schema = jsonschema.Draft4Validator(closed(version["schema"]["openAPIV3Schema"]["properties"]["spec"]))
    schema.validate(cluster["spec"])

    worker = cluster["spec"]["worker"]["spec"]["containers"][0]
    assert worker["image"] == f"mfpipe:{mfpipe.__version__}"
    assert not schema.is_valid(cluster["spec"] | {"worker": {"spec": {"containers": [worker | {"arguments": []}]}}})


def test_the_network_policy_covers_the_dask_pods_and_names_every_peer():
    policy = resource("NetworkPolicy")["spec"]
    cluster = {"matchLabels": {"dask.org/cluster-name": resource("DaskCluster")["metadata"]["name"]}}
    assert (policy["podSelector"], policy["policyTypes"]) == (cluster, ["Ingress"])
    assert {"from": [{"podSelector": cluster}]} in policy["ingress"]
    for rule in policy["ingress"]:
        assert rule["from"]
        for peer in rule["from"]:
            assert "podSelector" in peer
            assert all(selector["matchLabels"] for selector in peer.values())


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="The loopback interface is named lo on Linux.")
def test_the_slurm_job_is_stopped_and_then_resumes(roll, roll_file, tmp_path):
    slurm = tmp_path / "slurm"
    slurm.mkdir()
    for name, text in {"sbatch": SBATCH, "scancel": SCANCEL}.items():
        (slurm / name).write_text(text.format(python=sys.executable, folder=slurm))
        (slurm / name).chmod(0o755)
    Path("job.toml").write_text('source = "roll.npy"\nstore = "store"\noutput = "out.npy"\nblock_rows = 400\n')
    options = ["--jobs", "1", "--cores", "1", "--memory", "2GiB", "--queue", "short", "--interface", "lo"]
    options += ["--keys", tmp_path]
    job = ["bash", "deploy/slurm/job.sbatch", tmp_path / "job.toml", *options]
    path = os.pathsep.join([str(slurm), str(Path(sys.executable).parent), os.environ["PATH"]])
    start = {"cwd": ROOT, "env": os.environ | {"PATH": path}}

    with subprocess.Popen(job, **start) as first:
        try:
            wait_for(lambda: list(Path().glob("store/checkpoints/neighbors-*")) or first.poll() is not None)
        finally:
            first.terminate()
    assert first.returncode == 143
    assert (slurm / "cancelled").read_text().split()
    assert not Path("out.npy").exists()
    assert not list(tmp_path.glob(".dask-jobqueue*"))
    (script,) = slurm.glob("*.sh")
    assert {"#SBATCH -p short", "#SBATCH --mem=2G", "#SBATCH -t 04:00:00"} <= set(script.read_text().splitlines())

    second = subprocess.run(job, **start, capture_output=True, text=True, timeout=300)
    assert second.returncode == 0, second.stderr
    assert ["partition", "reused"] in [line.split()[:2] for line in second.stderr.splitlines()]
    np.testing.assert_array_equal(np.load("out.npy"), embed(roll[0], block_rows=400))
