"""A run leaves the process that it ran in as it found it."""

import os
import platform
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from mfpipe.execution.threads import single_threaded

# Prints whether glibc maps a block of 1 MiB, and one of 16 MiB: during a task, and then after it.
ALLOCATIONS = """
import ctypes
from mfpipe.execution.cluster import _run_on_worker
from mfpipe.execution.local import LocalExecutor

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.POINTER(ctypes.c_size_t)

def mapped(_=None):
    # Many blocks, so that the holes of the heap are used up. The flag is in the word before a block.
    return [bool([libc.malloc(size << 20) for _ in range(40)][-1][-1] & 2) for size in (1, 16)]

executor = LocalExecutor(1, {memory})
print({task})
executor.close()
print(mapped())
"""


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool.get("threading_layer") == "pthreads"}


@pytest.mark.skipif(not blas_threads(), reason="This BLAS has no count for the whole process.")
def test_blas_has_its_threads_back_when_the_last_task_is_not_the_first():
    entered, leave = threading.Event(), threading.Event()

    def first_task():
        with single_threaded():
            entered.set()
            leave.wait()

    with threadpool_limits(3), ThreadPoolExecutor(1) as pool:
        first = pool.submit(first_task)
        entered.wait()
        with single_threaded():
            leave.set()
            first.result()
            assert blas_threads() == {1}
        assert blas_threads() == {3}
        with threadpool_limits(2):
            assert blas_threads() == {2}


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Other allocators are never changed.")
@pytest.mark.parametrize(
    ("variables", "memory", "task", "after"),
    [
        ({"MALLOC_TRIM_THRESHOLD_": "65536"}, None, "_run_on_worker(mapped, executor.limits, 0)", [True, True]),
        ({"GLIBC_TUNABLES": "glibc.malloc.mmap_threshold=0x20000"}, 2**30, "mapped()", [True, True]),
        ({}, 2**30, "mapped()", [False, False]),
    ],
)
def test_the_allocator_has_its_own_thresholds_back(variables, memory, task, after):
    env = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")} | variables
    script = ALLOCATIONS.format(memory=memory, task=task)
    printed = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    assert printed.splitlines() == ["[False, True]", str(after)]
