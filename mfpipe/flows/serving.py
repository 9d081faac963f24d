"""Run the update flow on a schedule, on one machine."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

from prefect.client.schemas.schedules import CronSchedule
from prefect.settings import PREFECT_API_URL, temporary_settings
from prefect.types.entrypoint import EntrypointType

from mfpipe.errors import InputError
from mfpipe.flows.definitions import update
from mfpipe.flows.server import own_server
from mfpipe.io.sources import address_of
from mfpipe.io.writers.destination import check_output
from mfpipe.io.writers.formats import WRITERS
from mfpipe.pipeline.recipes import stages_of
from mfpipe.settings import UpdateOptions
from mfpipe.store import Store


def serve(
    source: str, store: str, output: str | None, settings: UpdateOptions, cron: str, say: Callable[[str], None]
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
        check_output(output, WRITERS, [address_of(source), Store.at(store).url, *settings.other_inputs.values()])
    parameters |= {name: _absolute(parameters[name]) for name in ("source", "store", "output") if parameters[name]}
    with contextlib.ExitStack() as stack:
        if not PREFECT_API_URL.value():
            stack.enter_context(temporary_settings({PREFECT_API_URL: stack.enter_context(own_server(say))}))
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
