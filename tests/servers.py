"""Real servers on loopback, as fixtures."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass

import httpx
import pytest

from tests.helpers import free_port


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while True:
        with contextlib.suppress(httpx.TransportError):
            if found := condition():
                return found
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


@contextlib.contextmanager
def background(*arguments, env=None, log=os.devnull):
    """`python -m arguments`, killed with its children at the end."""
    with open(log, "w") as file:
        command = [sys.executable, "-m", *map(str, arguments)]
        process = subprocess.Popen(command, env=env, stdout=file, stderr=file, start_new_session=True)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@dataclass
class PrefectServer:
    api: str
    env: dict

    def query(self, kind, **body):
        return httpx.post(f"{self.api}/{kind}/filter", json=body).raise_for_status().json()

    def latest_run(self):
        return self.query("flow_runs", sort="START_TIME_DESC", flow_runs={"start_time": {"is_null_": False}})[0]


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    port, home = free_port(), tmp_path_factory.mktemp("prefect")
    api = f"http://127.0.0.1:{port}/api"
    env = os.environ | {"PREFECT_HOME": str(home), "PREFECT_API_URL": api, "PREFECT_SERVER_UI_ENABLED": "false"}
    with background("prefect", "server", "start", "--host", "127.0.0.1", "--port", port, env=env, log=home / "log"):
        wait_for(lambda: httpx.get(f"{api}/health").is_success)
        yield PrefectServer(api, env)
