import dask.threaded
import faiss
import threadpoolctl

from mfpipe.execution.executor import WINDOW
from tests.jobs import scratch_job


def test_the_task_graph_stays_small_at_100_000_blocks(monkeypatch):
    sizes = []
    monkeypatch.setattr(dask.threaded, "get", lambda graph, *_, **__: sizes.append(len(graph)))
    with scratch_job() as job:
        job.ask("many", 100_000, abs)
    assert (max(sizes), sum(sizes)) == (WINDOW, 100_000)


def test_a_task_has_one_thread_and_the_caller_keeps_its_own():
    def threads(*_):
        return [
            faiss.omp_get_max_threads(),
            *(pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"),
        ]

    before = threads()
    with scratch_job() as job:
        assert {count for counts in job.ask("threads", 4, threads) for count in counts} == {1}
    assert threads() == before
