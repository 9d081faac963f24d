"""New rows, and what a flow adds."""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import measure, report
from benchmarks.workloads import roll
from mfpipe.datasets import swiss_roll
from tests.servers import started_prefect_server

# scikit-learn's model is loaded from a pickle, as ours is from its store.
FIT = """
import pickle, sys, numpy, sklearn.manifold
model = getattr(sklearn.manifold, sys.argv[1])(n_neighbors=12, n_jobs=-1).fit(numpy.load(sys.argv[2]).astype(float))
pickle.dump(model, open(sys.argv[3], "wb"), protocol=5)
"""
TRANSFORM = """
import pickle, sys, numpy
model, rows = pickle.load(open(sys.argv[1], "rb")), numpy.load(sys.argv[2]).astype(float)
numpy.save(sys.argv[3], numpy.concatenate([model.transform(part) for part in numpy.array_split(rows, 20)]))
"""


def _new_rows(bench, n, n_columns):
    np.save(bench.scratch / "new.npy", swiss_roll(n, n_columns, part=99)[0])
    return bench.scratch / "new.npy"


def transform(bench):
    workload, new, model = roll(bench.scratch, 10_000), _new_rows(bench, 100_000, 3), bench.scratch / "model.pickle"
    for method, peer in {"isomap": "Isomap", "lle": "LocallyLinearEmbedding"}.items():
        bench.ours(workload, "--method", method)
        bench.cli("transform", workload.path, "-o", bench.output)  # Compiles.
        ours = bench.cli("transform", new, "-o", bench.output)
        measure([sys.executable, "-c", FIT, peer, workload.path, model])
        theirs = measure([sys.executable, "-c", TRANSFORM, model, new, bench.output])
        report(
            f"{method}: 100k rows on a 10k fit",
            ours,
            f"scikit-learn: {theirs}",
            f"{theirs.seconds / ours.seconds:.1f}x",
        )
    model.unlink()


def few_rows(bench):
    fit = bench.ours(roll(bench.scratch, 10**6, 64))
    bench.cli("transform", _new_rows(bench, 1, 64), "-o", bench.output)  # Compiles.
    placed = bench.cli("transform", _new_rows(bench, 1000, 64), "-o", bench.output)
    report(
        "1,000 rows on a 1M-row Isomap", placed, f"fit: {fit}", f"{placed.seconds / fit.seconds:.1%} of the fit's time"
    )


def flow(bench):
    workload = roll(bench.scratch, 100_000)
    with tempfile.TemporaryDirectory() as home, started_prefect_server(Path(home)) as server:
        command = [sys.executable, "-m", "mfpipe", "run", workload.path, "--store", bench.store, "-o", bench.output]
        seconds = []
        for options in (["--prefect"], [], ["--prefect"]):  # The first warms the server up.
            shutil.rmtree(bench.store, ignore_errors=True)
            seconds.append(measure([*command, *options], server.env).seconds)
    report(
        workload.name,
        f"direct {seconds[1]:.1f} s",
        f"as a flow {seconds[2]:.1f} s",
        f"adds {seconds[2] - seconds[1]:.1f} s",
    )


BENCHMARKS = [transform, few_rows, flow]
