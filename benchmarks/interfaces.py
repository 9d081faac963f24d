"""Small inputs, where starting up is most of the time, and every method through every interface."""

import os
import shutil
import tempfile
import time
from typing import get_args

import numpy as np

import mfpipe
from benchmarks.harness import measure, report
from benchmarks.workloads import roll, windows
from mfpipe.settings import MethodName
from tests.helpers import NEURAL, command
from tests.servers import dask_cluster, started_prefect_server

PEERS = {
    "isomap": "sklearn_isomap",
    "lle": "sklearn_lle",
    "ltsa": "sklearn_ltsa",
    "modified-lle": "sklearn_modified_lle",
    "laplacian": "sklearn_spectral",
    "pca": "sklearn_pca",
    "tsne": "sklearn_tsne",
}
ESTIMATORS = {
    "isomap": lambda: mfpipe.Isomap(),
    "lle": lambda: mfpipe.LocallyLinearEmbedding(),
    "ltsa": lambda: mfpipe.LocallyLinearEmbedding(method="ltsa"),
    "laplacian": lambda: mfpipe.SpectralEmbedding(),
}


def _seconds(work, *args, **options):
    started = time.perf_counter()
    work(*args, **options)
    return time.perf_counter() - started


def startup(bench):
    workload = windows(bench.scratch, 1000)
    for method, peer in PEERS.items():
        bench.versus(peer, workload, "--method", method)
    for method, estimator in ESTIMATORS.items():
        times = [_seconds(estimator().fit_transform, np.load(workload.path)) for _ in range(4)]
        report(f"repeated fit_transform, {method}", f"{max(times[1:]):.2f} s")
    report("--help", measure(command("--help")))
    for method in ("isomap", "lle", "umap", "tsne"):
        shutil.rmtree(bench.store, ignore_errors=True)
        with tempfile.TemporaryDirectory() as nothing_compiled:
            first = command("run", roll(bench.scratch, 20_000, 64).path, "--method", method, "--store", bench.store)
            report(
                f"first run after an install, {method}",
                measure(first, os.environ | {"NUMBA_CACHE_DIR": nothing_compiled}),
            )


def _fits(bench, workload, method, server, client):
    """Python and the estimators are timed in a process that has imported them. The flow also scores and draws."""
    options = {"method": method} | ({"max_steps": 200} if method in NEURAL else {})
    flags = [each for name, value in options.items() for each in (f"--{name.replace('_', '-')}", str(value))]
    rows, times = np.load(workload.path), {"CLI": bench.ours(workload, *flags).seconds}
    times["Python"] = _seconds(mfpipe.embed, rows, **options)
    if method in ESTIMATORS:
        times["estimator"] = _seconds(ESTIMATORS[method]().fit_transform, rows)
    times["cluster"] = bench.ours(workload, *flags, "--scheduler", client.scheduler.address).seconds
    shutil.rmtree(bench.store)
    times["flow"] = measure(
        command("run", workload.path, "--store", bench.store, "--prefect", *flags), server.env
    ).seconds
    report(f"{method}, {workload.name}", *(f"{name} {seconds:.1f} s" for name, seconds in times.items()))


def _commands(bench, workload):
    bench.ours(workload)
    rows, coordinates, out = workload.path, bench.output, bench.scratch / "other"
    times = {
        arguments[0]: bench.cli(*arguments).seconds
        for arguments in (
            ("plan", rows),
            ("transform", rows, "-o", f"{out}.npy"),
            ("inverse", coordinates, "-o", f"{out}.npy"),
            ("graph", rows, "-o", f"{out}.npz"),
            ("dimension", rows),
            ("evaluate",),
            ("report", "-o", f"{out}.html"),
            ("compare", rows, "--method", "isomap,pca", "--n-neighbors", "8,12", "--seed", "0"),
            ("export", "-o", f"{out}.parquet"),
            ("status",),
            ("verify",),
            ("gc",),
        )
    }
    report(f"commands, {workload.name}", *(f"{name} {seconds:.1f} s" for name, seconds in times.items()))


def _everywhere(bench, workload, methods):
    with started_prefect_server(bench.scratch) as server, dask_cluster(2, "--memory-limit", "8GiB") as client:
        for method in methods:
            _fits(bench, workload, method, server, client)
    _commands(bench, workload)


def interfaces_1k(bench):
    _everywhere(bench, windows(bench.scratch, 1000), get_args(MethodName))


def interfaces_100k(bench):
    _everywhere(bench, windows(bench.scratch, 100_000), get_args(MethodName))


def interfaces_1m(bench):
    """To keep this short, only Isomap goes through every interface."""
    _everywhere(bench, workload := windows(bench.scratch, 10**6), ["isomap"])
    for method in (each for each in get_args(MethodName) if each not in ("isomap", "tsne", *NEURAL)):
        report(f"{method}, {workload.name}", bench.ours(workload, "--method", method))


BENCHMARKS = [startup, interfaces_1k, interfaces_100k, interfaces_1m]
