"""Run the update flow on a schedule, on one machine."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import httpx
from prefect.client.schemas.schedules import CronSchedule
from prefect.settings import PREFECT_API_URL, temporary_settings
from prefect.types.entrypoint import EntrypointType

from mfpipe.errors import InputError, MfpipeError
from mfpipe.flows.definitions import update
from mfpipe.io.outputs import check_output
from mfpipe.io.sources import address_of
from mfpipe.io.writers import WRITERS
from mfpipe.pipeline.recipes import stages_of
from mfpipe.settings import Updating
from mfpipe.store import Store

USUAL_PORT = 4200


def serve(
    source: str, store: str, output: str | None, settings: Updating, cron: str, say: Callable[[str], None]
) -> None:
    """Until interrupted. What would fail on every run is refused now, and not in the middle of the night."""
    try:
        CronSchedule(cron=cron)
    except ValueError:
        raise InputError(
            f'--cron {cron!r} is not a cron schedule. For 02:00 UTC each night, pass "0 2 * * *".'
        ) from None
    given = {"source": source, "store": store, "output": output, "settings": settings}
    parameters: dict[str, Any] = update.serialize_parameters(given)
    stages_of(settings)
    Store.at(store).exists()
    if output:
        check_output(output, WRITERS, [address_of(source), Store.at(store).url])
    parameters |= {name: _absolute(parameters[name]) for name in ("source", "store", "output") if parameters[name]}
    with contextlib.nullcontext() if PREFECT_API_URL.value() else _own_server(say):
        update.serve(
            settings.result_name,
            cron=cron,
            parameters=parameters,
            limit=1,
            global_limit=1,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )


def _absolute(address: str) -> str:
    return address if "://" in address else os.path.abspath(os.path.expanduser(address))


@contextlib.contextmanager
def _own_server(say: Callable[[str], None]) -> Iterator[None]:
    """A Prefect server on loopback. The temporary one that a single run gets does not schedule."""
    with socket.socket() as probe:
        with contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", USUAL_PORT))
        if not probe.getsockname()[1]:
            probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address = f"http://127.0.0.1:{port}"
    say(f"No Prefect server is configured, so one is starting at {address}.")
    command = [
        sys.executable,
        "-m",
        "prefect",
        "--no-prompt",
        "server",
        "start",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, env=os.environ | {"PREFECT_API_URL": f"{address}/api"}
    ) as server:
        try:
            while not _answers(f"{address}/api/health"):
                if server.poll() is not None:
                    raise MfpipeError("The Prefect server did not start. Start one yourself, and set PREFECT_API_URL.")
                time.sleep(0.2)
            with temporary_settings({PREFECT_API_URL: f"{address}/api"}):
                yield
        finally:
            server.terminate()


def _answers(url: str) -> bool:
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False
