"""One thread for each task: parallelism comes from the tasks, and rounding does not depend on the core count."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import faiss
import scipy.linalg  # noqa: F401  Its BLAS must be loaded before it can be limited.
from threadpoolctl import ThreadpoolController

from mfpipe.arrays import tiles

_lock = threading.Lock()
_users = 0
_undo = contextlib.ExitStack()


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(threading_layer=["pthreads", "intel", "tbb", "gnu"])


@contextlib.contextmanager
def single_threaded() -> Iterator[None]:
    """Set up the numerical libraries for one task. The last task to leave gives the process its own settings back."""
    global _users
    with _lock:
        if not _users:
            _undo.enter_context(_blas().limit(limits=1))
            # FAISS keeps matrix products for large searches, but they are also 3 times faster on one cell.
            threshold = "distance_compute_blas_threshold"
            _undo.callback(setattr, faiss.cvar, threshold, getattr(faiss.cvar, threshold))
            setattr(faiss.cvar, threshold, 20)
        _users += 1
    openmp_threads = faiss.omp_get_max_threads()  # This one is held for each calling thread.
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(openmp_threads)
        with _lock:
            _users -= 1
            if not _users:
                _undo.close()


class Team(ThreadPoolExecutor):
    """The threads of a process, for the kernels of a task that has it to itself."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.size = size

    def share(self, work: Callable[[int, int], None], n: int, step: int) -> None:
        """`work(first, last)` for ranges of this length that cover n rows."""
        spans = list(tiles(n, step))
        list((self.map if min(len(spans), self.size) > 1 else map)(lambda span: work(span.start, span.stop), spans))
