"""The neural methods."""

import json

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import multivariate_normal

import mfpipe
from benchmarks.harness import report
from benchmarks.workloads import fashion, fashion_mnist, roll
from mfpipe.datasets import swiss_roll


def _steps(measured):
    return f"{json.loads(measured.stdout)['steps']:,} steps"


def autoencoders(bench):
    """The last 10,000 images are held out."""
    held_out, errors = fashion_mnist()[0][60_000:].astype(np.float32), {}
    for method in ("pca", "autoencoder", "vae"):
        measured = bench.ours(fashion(bench.scratch, 60_000), "--method", method)
        result = mfpipe.open(bench.store)
        errors[method] = np.mean((result.inverse_transform(result.transform(held_out)) - held_out) ** 2)
        if method != "pca":
            report(
                method,
                measured,
                _steps(measured),
                f"squared error {1 - errors[method] / errors['pca']:.0%} below PCA's",
            )


def contrastive(bench):
    measured = bench.ours(fashion(bench.scratch, 70_000), "--method", "contrastive")
    report("contrastive", measured, _steps(measured))


def density(bench):
    workload, held_out = roll(bench.scratch, 20_000), swiss_roll(5000, part=1)[0]
    measured, rows = bench.ours(workload, "--method", "normalizing-flow"), np.load(workload.path)
    result, gaussian = mfpipe.open(bench.store), multivariate_normal(rows.mean(axis=0), np.cov(rows.T), seed=0)
    sheet = KDTree(swiss_roll(10**6, part=2)[0])
    for name, logs, drawn in (
        (f"normalizing-flow: {measured}, {_steps(measured)}", result.log_density(held_out), result.sample(5000)),
        ("a Gaussian", gaussian.logpdf(held_out), gaussian.rvs(5000)),
    ):
        median, far = np.quantile(sheet.query(drawn)[0], [0.5, 0.95])
        report(
            name, f"held-out log-likelihood {logs.mean():.2f}", f"samples lie {median:.2f} off, 95% within {far:.2f}"
        )


def learned_budget(bench):
    workload = roll(bench.scratch, 5 * 10**6, 128)
    measured = bench.ours(workload, "--method", "autoencoder", "--memory", "1GiB")
    report(f"autoencoder, {workload.path.stat().st_size / 2**30:.1f} GiB in 1 GiB", measured, _steps(measured))


BENCHMARKS = [autoencoders, contrastive, density, learned_budget]
