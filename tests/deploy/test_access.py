"""Servers on loopback, with the shipped settings, turn away a client that has no credentials."""

import contextlib
import os
import re
import runpy
import shlex
import socket
import ssl
import subprocess
import sys
from pathlib import Path
from unittest import mock

import httpx
import pytest
import yaml
from distributed import Client
from distributed.security import Security

from tests.helpers import free_port
from tests.servers import background, started_prefect_server, wait_for

DEPLOY = Path(__file__).parents[2] / "deploy"
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]


def variables(service):
    """`${MFPIPE_PASSWORD:?...}` is the only form that is filled in, and it has no default."""
    return {
        name: re.sub(r"\$\{MFPIPE_PASSWORD:\?.*\}", "test-password", value).replace("/keys", f"{Path.cwd()}/keys")
        for name, value in SERVICES[service]["environment"].items()
    }


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def assert_turns_strangers_away(address):
    place = address.removeprefix("tls://")
    for stranger, security in ((f"tcp://{place}", None), (address, Security.temporary())):
        with pytest.raises(OSError, match=r"Timed out|TLS|closed"):
            Client(stranger, security=security, timeout=1, set_as_default=False)

    # A client that trusts the server, and has no certificate of its own.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    plain = socket.create_connection(("127.0.0.1", int(place.rpartition(":")[2])), timeout=10)
    with contextlib.suppress(ssl.SSLError, ConnectionError), context.wrap_socket(plain) as connection:
        assert connection.recv(1) == b""


@pytest.mark.skipif(sys.platform != "linux", reason="The loopback interface is named lo on Linux.")
def test_dask_under_slurm_asks_for_the_jobs_own_key():
    drive = runpy.run_path(str(DEPLOY / "slurm/drive.py"))
    with drive["cluster_for"](drive["parse"](["job.toml", "--interface", "lo"])) as cluster:
        assert_turns_strangers_away(cluster.scheduler_address)
        assert "--tls-key" in cluster.job_script()
        assert "PRIVATE KEY" not in cluster.job_script()
        assert {file.stat().st_mode & 0o777 for file in Path().iterdir()} == {0o600}


@pytest.mark.slow
def test_dask_in_compose_asks_for_the_volumes_key():
    port = free_port()

    def command(service):
        text = SERVICES[service]["command"].replace("dask-scheduler", "127.0.0.1").replace("8786", str(port))
        return shlex.split(text.replace(":8787", ":0").replace("/keys", f"{Path.cwd()}/keys"))

    subprocess.run(command("dask-keys"), cwd=DEPLOY.parent, check=True)
    assert Path("keys/key.pem").stat().st_mode & 0o777 == 0o600
    address, loopback = f"tls://127.0.0.1:{port}", ("--host", "127.0.0.1")
    with (
        background(*command("dask-scheduler"), *loopback, env=os.environ | variables("dask-scheduler")),
        background(*command("dask-worker"), *loopback, env=os.environ | variables("dask-worker")),
    ):
        wait_for(lambda: is_listening(port))  # Dask's own pauses between attempts can outlast its time limit.
        script = f"import distributed; assert distributed.Client('{address}', timeout=60).submit(abs, -1).result() == 1"
        env = os.environ | variables("prefect-worker")
        subprocess.run([sys.executable, "-c", script], env=env, check=True, timeout=120)
        assert_turns_strangers_away(address)


@pytest.mark.slow
def test_prefect_in_compose_asks_for_the_password(tmp_path):
    with mock.patch.dict(os.environ, variables("prefect-server")), started_prefect_server(tmp_path) as server:
        pools = f"{server.api}/work_pools/"
        for login in (None, ("admin", ""), ("admin", "wrong")):
            assert httpx.post(f"{pools}filter", auth=login).status_code == 401
        pool = {"name": "mfpipe", "type": "process"}
        wait_for(lambda: httpx.post(pools, json=pool, auth=("admin", "test-password")).is_success, seconds=30)

        *_, health_check = SERVICES["prefect-worker"]["healthcheck"]["test"]
        env = os.environ | variables("prefect-worker") | {"PREFECT_API_URL": server.api}
        subprocess.run([sys.executable, "-c", health_check], env=env, check=True)
