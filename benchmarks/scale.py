"""Memory budgets, clusters, and random kills."""

import json
import random
import shutil
import subprocess

import numpy as np

from benchmarks.harness import report
from benchmarks.workloads import roll
from tests.helpers import command
from tests.servers import dask_cluster


def _planned(bench, workload, *options):
    """A run, and the peak that `plan` foretold for it."""
    shutil.rmtree(bench.store, ignore_errors=True)
    planned = json.loads(bench.cli("plan", workload.path, *options).stdout)["peak_memory_bytes"]
    measured = bench.ours(workload, *options)
    report(f"{' '.join(options)}, {workload.name}", measured, f"planned {planned / measured.peak_bytes:.2f}x the peak")
    shutil.rmtree(bench.store)
    return measured


def isomap_budget(bench):
    small, large = (_planned(bench, roll(bench.scratch, n, 128), "--memory", "2GiB") for n in (10**6, 10**7))
    report("10M over 1M", f"{large.seconds / small.seconds:.1f}x the time")


def lle_budget(bench):
    _planned(bench, roll(bench.scratch, 10**6, 64), "--method", "lle", "--memory", "4GiB")
    _planned(bench, roll(bench.scratch, 10**7, 128), "--method", "lle", "--memory", "2GiB", "--fit-rows", "300000")


def ltsa_budget(bench):
    _planned(bench, roll(bench.scratch, 10**6), "--method", "ltsa", "--memory", "2GiB")


def cluster(bench):
    workload, seconds = roll(bench.scratch, 10**6, 64), {}
    seconds["in process"] = bench.ours(workload).seconds
    for n_workers in (2, 1):
        with dask_cluster(n_workers, "--memory-limit", "4GiB") as client:
            bench.ours(roll(bench.scratch, 20_000, 64), "--scheduler", client.scheduler.address)  # Loads the workers.
            seconds[n_workers] = bench.ours(workload, "--scheduler", client.scheduler.address).seconds
    report(*(f"{name}: {value:.1f} s" for name, value in seconds.items()))
    report(
        f"two workers take {seconds[2] / seconds['in process']:.2f}x the time in process",
        f"and are {seconds[1] / seconds[2]:.2f}x as fast as one",
    )


def kills(bench, n_kills=100):
    """Kill runs at random moments after their first stage, and restart them until they finish."""
    workload, rng, killed, finished, same = roll(bench.scratch, 40_000, 24), random.Random(0), 0, 0, 0
    expected = {}
    for method in ("isomap", "lle"):
        bench.ours(workload, "--method", method)
        expected[method] = np.load(bench.output)
    while killed < n_kills:
        method = ("isomap", "lle")[finished % 2]
        shutil.rmtree(bench.store)
        bench.output.unlink()
        arguments = command("run", workload.path, "--store", bench.store, "-o", bench.output, "--method", method)
        while True:
            with subprocess.Popen(arguments, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL) as run:
                run.stderr.readline()
                try:
                    run.wait(rng.uniform(0, 0.9))
                    break
                except subprocess.TimeoutExpired:
                    run.kill()
                    killed += 1
        finished += 1
        whole = run.returncode == 0 and json.loads(bench.cli("verify").stdout)["ok"]
        gap = np.abs(np.load(bench.output) - expected[method]).max() if whole else np.inf
        same += gap == 0
        if gap:
            report(f"job {finished}, {method}", f"exit {run.returncode}", f"differs by {gap:.1e}")
    report(f"{killed} kills", f"{finished} jobs", f"{same} gave the undisturbed bits and a store that verifies")


BENCHMARKS = [isomap_budget, lle_budget, ltsa_budget, cluster, kills]
