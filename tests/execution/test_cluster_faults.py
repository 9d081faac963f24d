"""Whatever happens to a cluster, a run ends in its result or in an error that names the cause."""

import contextlib
import signal
import threading
import time

import numpy as np
import pytest
from distributed import Client, Future, LocalCluster
from distributed.core import Status

from mfpipe import InputError, MfpipeError
from mfpipe.execution import connection, window
from mfpipe.execution.cluster import ClusterExecutor
from tests.helpers import embed, free_port
from tests.servers import background, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(connection, "POLL_SECONDS", 0.1)
    monkeypatch.setattr(window, "MOVE_SECONDS", 0.3)
    monkeypatch.setattr(window, "PAUSED_SECONDS", 1.5)


def local_cluster(n_workers, **options):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    small = {"threads_per_worker": 1, "processes": False, "memory_limit": 0, "protocol": "tcp://"}
    return LocalCluster(n_workers=n_workers, **loopback | small | options)


def connected(address, say=print):
    return contextlib.closing(ClusterExecutor(address, say))


def results(executor, task=abs, n_blocks=6):
    found = {}
    executor.run(task, range(n_blocks), found.__setitem__)
    return [found[block] for block in range(n_blocks)]


def set_status(cluster, worker, status):
    cluster.loop.add_callback(setattr, worker, "status", status)
    wait_for(lambda: cluster.scheduler.workers[worker.address].status == status)


def slowly(block):
    time.sleep(0.2)
    return block


def test_an_adaptive_cluster_with_no_workers_grows_and_shrinks_again():
    with local_cluster(0) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="100ms")
        with connected(cluster.scheduler_address) as executor:
            time.sleep(1)
            assert cluster.scheduler.workers
            assert results(executor) == list(range(6))
        wait_for(lambda: not cluster.scheduler.workers, seconds=30)


def test_queued_workers_are_waited_for_past_every_time_limit():
    said = []
    with local_cluster(0) as cluster:
        threading.Timer(2, cluster.scale, [1]).start()
        with connected(cluster.scheduler_address, said.append) as executor:
            cluster.scale(0)
            wait_for(lambda: not cluster.scheduler.workers)
            threading.Timer(2, cluster.scale, [1]).start()
            assert results(executor) == list(range(6))
        assert said == [f"Waiting for a worker to join {cluster.scheduler_address}."] * 2


def test_workers_that_stay_paused_are_named_and_a_short_pause_is_sat_out():
    with local_cluster(1) as cluster, connected(cluster.scheduler_address) as executor:
        (worker,) = cluster.workers.values()
        set_status(cluster, worker, Status.paused)
        with pytest.raises(MfpipeError, match=rf"paused.*{worker.address} holds.*--memory-limit"):
            results(executor)
        threading.Timer(0.3, set_status, [cluster, worker, Status.running]).start()
        assert results(executor) == list(range(6))


def test_the_tasks_of_a_paused_worker_go_to_the_others():
    with local_cluster(2) as cluster, connected(cluster.scheduler_address) as executor:
        cluster.sync(cluster.scheduler.extensions["stealing"].stop)
        worker = cluster.workers[0]

        def pause():
            wait_for(lambda: worker.state.ready)
            set_status(cluster, worker, Status.paused)

        threading.Thread(target=pause).start()
        assert results(executor, slowly) == list(range(6))
        assert worker.status == Status.paused


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
@pytest.mark.parametrize("n_workers", [0, 1])
def test_a_lost_scheduler_is_named(fault, n_workers, monkeypatch):
    port, loopback = free_port(), ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    address = f"tcp://127.0.0.1:{port}"

    def strike(*_):
        monkeypatch.setattr(connection, "SILENT_SECONDS", 2)
        scheduler.send_signal(fault)

    with contextlib.ExitStack() as stack:
        scheduler = stack.enter_context(background("dask", "scheduler", "--port", port, *loopback))
        if n_workers:
            stack.enter_context(background("dask", "worker", address, "--nthreads", 1, "--no-nanny", *loopback))
        with (
            pytest.raises(MfpipeError, match=f"Dask scheduler at {address}.*it will resume"),
            connected(address, print if n_workers else strike) as executor,
        ):
            executor.run(time.sleep, [0, 1, 1, 1, 1], strike)


def test_tasks_cancelled_by_someone_else_are_not_taken_for_results():
    with local_cluster(1) as cluster, Client(cluster, set_as_default=False) as client:

        def cancel(*_):
            client.cancel([Future(key, client) for key in list(client.futures)])

        with connected(cluster.scheduler_address) as executor, pytest.raises(MfpipeError, match="cancelled"):
            executor.run(slowly, range(6), cancel)


def test_a_tasks_own_error_comes_through():
    with local_cluster(1) as cluster, connected(cluster.scheduler_address) as executor:
        with pytest.raises(ZeroDivisionError):
            results(executor, (1).__floordiv__)
        assert results(executor) == list(range(6))


def test_a_tls_client_that_is_not_the_default_is_used_and_left_open(roll):
    rows = roll[0][:500]
    with local_cluster(1, security=True, protocol="tls://") as cluster:
        with pytest.raises(InputError, match=r"distributed\.comm\.tls"):
            ClusterExecutor(cluster.scheduler_address, print)
        with Client(cluster, set_as_default=False) as client:
            np.testing.assert_array_equal(embed(rows, store="store", scheduler=client), embed(rows))
            assert client.status == "running"


def test_credentials_in_a_schedulers_address_are_not_echoed(monkeypatch):
    def refuse(address, **_):
        raise OSError(f"Timed out trying to connect to {address}")

    refuse._instances = ()
    monkeypatch.setattr(connection, "Client", refuse)
    with pytest.raises(InputError, match=r"tcp://127\.0\.0\.1:1 ") as caught:
        ClusterExecutor("tcp://someone:hunter/two@127.0.0.1:1", print)
    assert "hunter" not in str(caught.value)
