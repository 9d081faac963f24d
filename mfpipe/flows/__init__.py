"""The same stages as Prefect flows: one Prefect task for each stage, and plain Dask tasks for its blocks."""

import os

# Prefect reads these as it is imported. They only matter for what the user has not configured.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
os.environ.setdefault("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY", "false")
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_ENABLED", "true")
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "180")

from mfpipe.flows.definitions import embed, update

__all__ = ["embed", "update"]
