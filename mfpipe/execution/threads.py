"""One thread for each task: parallelism comes from the tasks, and rounding does not depend on the core count."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import faiss
import scipy.linalg  # noqa: F401  Its BLAS must be loaded before it can be limited.
from threadpoolctl import OpenBLASController, ThreadpoolController

from mfpipe.arrays import tiles
from mfpipe.execution.borrowed import Borrowed


@functools.cache
def _libraries(**kind: str) -> list[Any]:
    return list(ThreadpoolController().select(**kind).lib_controllers)


@functools.cache
def _openmp_runtimes(with_torch: bool) -> list[Any]:
    """PyTorch is imported late and brings its own runtime, so the search is cached with it and without."""
    return list(ThreadpoolController().select(user_api="openmp").lib_controllers)


def _clashing_runtimes() -> list[Any]:
    """On macOS, every copy of OpenMP in the process, and elsewhere none.

    There, FAISS and PyTorch each bring a copy of libomp, and with both loaded either may crash in the threads that it
    starts (pytorch/pytorch#149201). A copy that is held to one thread starts none.
    """
    return _openmp_runtimes("torch" in sys.modules) if sys.platform == "darwin" else []


def _set_threads(library: Any, count: int) -> None:
    """threadpoolctl lets only the first thread that sets OpenBLAS's count change it again, and silently ignores the
    rest. But the last task to end may be on any thread, and the user's thread may set the count before or after."""
    OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()


@contextlib.contextmanager
def _on_one_thread(libraries: list[Any]) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for library in libraries:
            undo.callback(_set_threads, library, library.get_num_threads())
            _set_threads(library, 1)
        yield


@contextlib.contextmanager
def _process_settings() -> Iterator[None]:
    # FAISS keeps matrix products for large searches, but they are also 3 times faster on one cell.
    threshold = faiss.cvar.distance_compute_blas_threshold
    faiss.cvar.distance_compute_blas_threshold = 20
    try:
        with _on_one_thread(_libraries(threading_layer="pthreads")):
            yield
    finally:
        faiss.cvar.distance_compute_blas_threshold = threshold


_process = Borrowed(_process_settings)


@contextlib.contextmanager
def single_threaded() -> Iterator[None]:
    """Set up the numerical libraries for one task. The last task to leave gives the process its own settings back."""
    # MKL and OpenMP hold a count for each calling thread.
    with _process, _on_one_thread(_libraries(internal_api="mkl") + _clashing_runtimes()):
        openmp_threads = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(1)
        try:
            yield
        finally:
            faiss.omp_set_num_threads(openmp_threads)


class Team(ThreadPoolExecutor):
    """The threads of a process, for the kernels of a task that has it to itself."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.size = size

    def share(self, work: Callable[[int, int], None], n: int, step: int) -> None:
        """`work(first, last)` for ranges of this length that cover n rows."""
        spans = list(tiles(n, step))
        list((self.map if min(len(spans), self.size) > 1 else map)(lambda span: work(span.start, span.stop), spans))
