"""Graphs and factors that do not fit in one process."""

import json
import os
import shutil
import signal
import threading
import time

import numpy as np

from benchmarks.harness import report
from benchmarks.workloads import roll
from tests.helpers import angle
from tests.servers import dask_cluster, wait_for


def _run(bench, workload, *options):
    measured = bench.ours(workload, *options)
    found = json.loads(measured.stdout)
    slowest = max(found["stages"], key=lambda stage: stage["seconds"] * (stage["name"] in ("geodesics", "eigensolve")))
    parts = found.get("path_parts") or found["solver_parts"]
    report(
        f"{' '.join(options)}, {workload.name}",
        measured,
        f"{slowest['name']} {slowest['seconds']:.1f} s in {parts} parts",
    )
    shutil.rmtree(bench.store)
    return measured.seconds, np.load(bench.output)


def _kill_a_worker(client, store, stage, moment):
    def executed():
        return np.array(list(client.run(lambda dask_worker: dask_worker.state.executed_count).values()))

    wait_for(lambda: any(store.glob(f"checkpoints/{stage}-*")) or time.sleep(0.2), 3600)
    before = executed()
    wait_for(lambda: any(store.glob(f"checkpoints/{stage}-*/{moment}")) or time.sleep(0.2), 3600)
    shares = executed() - before
    os.kill(next(iter(client.run(os.getpid).values())), signal.SIGKILL)
    report(f"one worker killed in {stage}, where the two had run {shares[0]} and {shares[1]} tasks")


def _three_ways(bench, workload, stage, moment, *options):
    ample_seconds, ample = _run(bench, workload, *options)
    seconds, found = _run(bench, workload, *options, "--memory", "1GiB")
    report(f"{seconds / ample_seconds:.2f}x the time with ample memory", f"angle {angle(found, ample):.1e}")
    with dask_cluster(2, "--memory-limit", "1GiB") as client:
        killer = threading.Thread(target=_kill_a_worker, args=(client, bench.store, stage, moment), daemon=True)
        killer.start()
        found = _run(bench, workload, *options, "--scheduler", client.scheduler.address)[1]
    report(f"angle {angle(found, ample):.1e}", f"the same bits: {np.array_equal(found, ample)}")


def isomap_parts(bench):
    _three_ways(bench, roll(bench.scratch, 10**7, 16), "geodesics", "paths.*-4", "--n-landmarks", "64")


def lle_parts(bench):
    _three_ways(bench, roll(bench.scratch, 10**6), "eigensolve", "factor.*-1", "--method", "lle")


def isomap_20m(bench):
    _run(bench, roll(bench.scratch, 2 * 10**7, 64), "--n-landmarks", "64", "--memory", "2GiB")


def lle_5m(bench):
    _run(bench, roll(bench.scratch, 5 * 10**6), "--method", "lle", "--memory", "8GiB")


BENCHMARKS = [isomap_parts, lle_parts, isomap_20m, lle_5m]
