"""Whole fits against their peers."""

from benchmarks.harness import report
from benchmarks.workloads import fashion, roll


def isomap(bench):
    bench.versus(["tapkee_isomap", "tapkee_isomap_covertree"], roll(bench.scratch, 20_000), "--method", "isomap")


def lle(bench):
    bench.versus("sklearn_lle", roll(bench.scratch, 100_000), "--method", "lle")
    bench.versus("sklearn_lle", fashion(bench.scratch, 20_000), "--method", "lle")


def quality(bench):
    for workload in (roll(bench.scratch, 100_000), roll(bench.scratch, 10**6)):
        for method in ("isomap", "lle"):
            report(f"{method}, {workload.name}", bench.ours(workload, "--method", method))


def repeat(bench):
    workload = roll(bench.scratch, 400_000, 64)
    first, second = bench.ours(workload), bench.ours(workload, fresh=False)
    report(f"repeated run, {workload.name}", first, second, f"{second.seconds / first.seconds:.2f} of the time")


def patches(bench):
    bench.versus("sklearn_ltsa", roll(bench.scratch, 20_000), "--method", "ltsa")
    bench.versus("sklearn_modified_lle", roll(bench.scratch, 20_000), "--method", "modified-lle")


def ltsa_fashion(bench):
    bench.versus("sklearn_ltsa", fashion(bench.scratch, 20_000), "--method", "ltsa")


def laplacian(bench):
    bench.versus("sklearn_spectral", fashion(bench.scratch, 70_000), "--method", "laplacian")
    bench.versus("sklearn_spectral", roll(bench.scratch, 10**6), "--method", "laplacian", axes=slice(1))


def pca(bench):
    bench.versus("sklearn_incremental_pca", roll(bench.scratch, 10**6, 256), "--method", "pca")


BENCHMARKS = [isomap, lle, quality, repeat, patches, ltsa_fashion, laplacian, pca]
