"""What deployments name: flows/entrypoints.py:embed and flows/entrypoints.py:update."""

from mfpipe.flows import embed, update

__all__ = ["embed", "update"]
