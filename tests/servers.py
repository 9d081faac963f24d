"""Real servers on loopback, as fixtures."""

import contextlib
import itertools
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from unittest import mock

import httpx
import pytest

from tests.helpers import free_port

EAGER = {
    "PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS": "2",
    "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "10",
    "PREFECT_SERVER_SERVICES_SCHEDULER_MAX_RUNS": "5",
    "PREFECT_WORKER_QUERY_SECONDS": "1",
    "PREFECT_RUNNER_POLL_FREQUENCY": "1",
}


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while True:
        with contextlib.suppress(httpx.TransportError):
            if found := condition():
                return found
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


@contextlib.contextmanager
def background(*arguments, env=None, log=os.devnull, cwd=None):
    """`python -m arguments`, killed with its children at the end."""
    with open(log, "w") as file:
        command = [sys.executable, "-m", *map(str, arguments)]
        process = subprocess.Popen(command, env=env, cwd=cwd, stdout=file, stderr=file, start_new_session=True)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Patient(httpx.HTTPTransport):
    """Prefect's server answers 503 while its SQLite file is locked, and expects its clients to ask again."""

    def handle_request(self, request):
        for _ in range(60):
            response = super().handle_request(request)
            if response.status_code != 503:
                break
            response.close()
            time.sleep(0.5)
        return response


http = httpx.Client(transport=Patient(limits=httpx.Limits(max_keepalive_connections=0)), timeout=60)


@dataclass
class PrefectServer:
    api: str
    env: dict

    def query(self, kind, **body):
        return http.post(f"{self.api}/{kind}/filter", json=body).raise_for_status().json()

    def latest_run(self):
        return self.query("flow_runs", sort="START_TIME_DESC", flow_runs={"start_time": {"is_null_": False}})[0]


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    with started_prefect_server(tmp_path_factory.mktemp("prefect")) as server:
        yield server


@contextlib.contextmanager
def started_prefect_server(home, eager=False):
    """An eager server, and what runs in its `env`, looks for due runs every second or two."""
    port = free_port()
    api = f"http://127.0.0.1:{port}/api"
    env = os.environ | {"PREFECT_HOME": str(home), "PREFECT_API_URL": api, "PREFECT_SERVER_UI_ENABLED": "false"}
    env |= {"DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"} | (EAGER if eager else {})
    with background("prefect", "server", "start", "--host", "127.0.0.1", "--port", port, env=env, log=home / "log"):
        wait_for(lambda: httpx.get(f"{api}/health").is_success)
        yield PrefectServer(api, env)


@contextlib.contextmanager
def dask_cluster(n_workers, *worker_options, env=None):
    """Stock `dask scheduler` and one-thread `dask worker` processes, and a client of them."""
    from distributed import Client

    port, loopback = free_port(), ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    address = f"tcp://127.0.0.1:{port}"
    with contextlib.ExitStack() as stack:
        stack.enter_context(background("dask", "scheduler", "--port", port, *loopback, cwd="/"))
        for _ in range(n_workers):
            worker = ("dask", "worker", address, "--nthreads", 1, *loopback, *worker_options)
            stack.enter_context(background(*worker, env=env, cwd="/"))
        client = stack.enter_context(Client(address, timeout=60, set_as_default=False))
        client.wait_for_workers(n_workers, timeout=60)
        yield client


@dataclass
class S3:
    env: dict
    faults: list  # While it is not empty, every seventh request takes one of these statuses off it.


@pytest.fixture(scope="session")
def s3():
    """moto's S3 server with a bucket named "bucket". This process and its children are pointed at it."""
    import fsspec
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    moto, faults, requests = DomainDispatcherApplication(create_backend_app), [], itertools.count()

    def flaky(environ, start_response):
        if not faults or next(requests) % 7:
            return moto(environ, start_response)
        start_response(faults.pop(), [("Connection", "close")])
        return [b"<Error><Code>SlowDown</Code></Error>"]

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, flaky, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with mock.patch.dict(os.environ, variables):
        fsspec.filesystem("s3").mkdir("bucket")
        yield S3(dict(os.environ), faults)
    server.shutdown()
