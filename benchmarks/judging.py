"""Scoring a result, and reporting on it."""

import json
import sys

from benchmarks.harness import measure, report
from benchmarks.workloads import roll

TRUST = """
import sys, time, numpy, sklearn.manifold
started = time.perf_counter()
sklearn.manifold.trustworthiness(numpy.load(sys.argv[1]), numpy.load(sys.argv[2]), n_neighbors=12)
print(time.perf_counter() - started)
"""


def evaluate(bench):
    bench.ours(roll(bench.scratch, 2000, 64)), bench.cli("evaluate")  # Compiles.
    workload = roll(bench.scratch, 10_000, 64)
    bench.ours(workload)
    ours, theirs = bench.cli("evaluate"), measure([sys.executable, "-c", TRUST, workload.path, bench.output])
    report(
        f"all scores, {workload.name}",
        ours,
        f"scikit-learn's trustworthiness: {theirs}",
        f"{theirs.seconds / ours.seconds:.1f}x",
    )
    [stage] = (each["seconds"] for each in json.loads(ours.stdout)["stages"] if each["name"] == "scores")
    report(
        "the scores stage alone",
        f"{stage:.1f} s",
        f"the call alone: {float(theirs.stdout):.1f} s",
        f"{float(theirs.stdout) / stage:.1f}x",
    )
    fit = bench.ours(roll(bench.scratch, 10**6, 64))
    ours = bench.cli("evaluate")
    report("all scores, roll 1M x 64", ours, f"fit: {fit}", f"{ours.seconds / fit.seconds:.2f} of the fit's time")


def large_report(bench):
    bench.ours(roll(bench.scratch, 10**7), "--n-landmarks", "32", "--memory", "2GiB")
    page = bench.scratch / "report.html"
    report(
        "report, roll 10M", bench.cli("report", "-o", page, "--memory", "2GiB"), f"{page.stat().st_size / 1e6:.1f} MB"
    )


BENCHMARKS = [evaluate, large_report]
