"""How much memory this process may count on, and giving back what it has finished with."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

SAFE_SHARE = 0.8


def default_memory() -> int:
    free = psutil.virtual_memory().available + psutil.Process().memory_info().rss
    return int(SAFE_SHARE * min([free, *_container_limits(), *_slurm_limits()]))


def trim() -> None:
    """glibc keeps freed memory for later, where it would count against the next stage."""
    call_glibc("malloc_trim", 0)


def call_glibc(function: str, *arguments: int) -> None:
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError):  # Another C library.
            getattr(ctypes.CDLL(None), function)(*arguments)


def _container_limits(
    membership: Path = Path("/proc/self/cgroup"), mount: Path = Path("/sys/fs/cgroup")
) -> Iterator[int]:
    """The limits of this process's control group and of all above it, in either version of cgroups."""
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        root, name = (mount, "memory.max") if not controllers else (mount / controllers, "memory.limit_in_bytes")
        for level in (Path(group.lstrip("/")), *Path(group.lstrip("/")).parents):
            with contextlib.suppress(OSError, ValueError):
                yield int((root / level / name).read_text())


def _slurm_limits() -> Iterator[int]:
    cores = int(os.environ.get("SLURM_CPUS_ON_NODE") or os.environ.get("SLURM_CPUS_PER_TASK") or 1)
    for variable, count in (("SLURM_MEM_PER_NODE", 1), ("SLURM_MEM_PER_CPU", cores)):
        if megabytes := int(os.environ.get(variable) or 0):
            yield megabytes * count * 2**20
