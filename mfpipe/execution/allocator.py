"""glibc's thresholds for giving memory back, which are lowered while mfpipe works within a budget."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from mfpipe.execution.borrowed import Borrowed
from mfpipe.execution.cost import MIB
from mfpipe.execution.machine import call_glibc

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
FIRST_THRESHOLD = 128 * 1024
LAST_MMAP_THRESHOLD = 32 * MIB

_SETTING = re.compile(
    r"(?:\bMALLOC_|glibc\.malloc\.)(mmap_threshold|trim_threshold|top_pad|mmap_max)_?=(0x[\da-f]+|\d+)", re.IGNORECASE
)


@contextlib.contextmanager
def _low_thresholds() -> Iterator[None]:
    """Left alone, glibc keeps up to 64 MiB for each thread, which no trim gives back. Dask's own setting goes to
    the other extreme, and maps every array afresh."""
    _set_thresholds(4 * MIB, 6 * MIB)
    try:
        yield
    finally:
        _set_thresholds(*_own_thresholds())


freeing_promptly = Borrowed(_low_thresholds)


@functools.cache
def _own_thresholds() -> tuple[int, int]:
    """The mmap and trim thresholds of this process without mfpipe. glibc has no call that reads them.

    If its environment sets none, glibc raises them as large arrays are freed. That cannot be turned back on, so these
    are then the values at which it stops.
    """
    chosen = {
        name.lower(): min(int(value, 16 if "x" in value.lower() else 10), 2**31 - 1)
        for name, value in _SETTING.findall(_first_environment())
    }
    if not chosen:
        return LAST_MMAP_THRESHOLD, 2 * LAST_MMAP_THRESHOLD
    return chosen.get("mmap_threshold", FIRST_THRESHOLD), chosen.get("trim_threshold", FIRST_THRESHOLD)


def _first_environment() -> str:
    """glibc read it when the process started. Dask, for one, changes `os.environ` later."""
    with contextlib.suppress(OSError):
        if "=" in (text := Path("/proc/self/environ").read_text(errors="replace")):  # setproctitle blanks it.
            return text
    return "\0".join(f"{name}={value}" for name, value in os.environ.items())


def _set_thresholds(mmap_bytes: int, trim_bytes: int) -> None:
    call_glibc("mallopt", M_MMAP_THRESHOLD, mmap_bytes)
    call_glibc("mallopt", M_TRIM_THRESHOLD, trim_bytes)
