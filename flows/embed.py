"""Entry point for deployments: flows/embed.py:embed."""

from mfpipe.flows import embed

__all__ = ["embed"]
