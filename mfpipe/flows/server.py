"""A Prefect server that ends with the process that started it. The temporary one of a single run does not schedule."""

import contextlib
import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator

import httpx

from mfpipe.errors import MfpipeError

HOST, USUAL_PORT = "127.0.0.1", 4200
GRACE_SECONDS = 10


@contextlib.contextmanager
def own_server(say: Callable[[str], None]) -> Iterator[str]:
    """The address of a new server's API, on loopback."""
    port = _free_port()
    api = f"http://{HOST}:{port}/api"
    say(f"No Prefect server is configured, so one is starting at http://{HOST}:{port}.")
    # -P keeps this folder's modules off the path. In a session of its own, the server outlasts Ctrl-C for as long as
    # it takes to pause the schedule.
    with subprocess.Popen(
        [sys.executable, "-P", __file__, "--no-prompt", "server", "start", "--host", HOST, "--port", str(port)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        env=os.environ | {"PREFECT_API_URL": api},
        start_new_session=True,
    ) as server:
        while not _answers(f"{api}/health"):
            if server.poll() is not None:
                raise MfpipeError("The Prefect server did not start. Start one yourself, and set PREFECT_API_URL.")
            time.sleep(0.2)
        yield api


def _free_port() -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # So that a restart keeps its port.
        try:
            probe.bind((HOST, USUAL_PORT))
        except OSError:
            probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def _answers(url: str) -> bool:
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False


def _end_with_parent() -> None:
    """The pipe closes however the parent ends, even if it is killed."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    runpy.run_module("prefect", run_name="__main__")
