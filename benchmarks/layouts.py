"""UMAP, t-SNE and MDS: beside their peers, within a budget, and on a cluster."""

import json
import shutil

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.manifold import trustworthiness
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

import mfpipe
from benchmarks.cells import cells
from benchmarks.harness import WARM_UP_ROWS, report
from benchmarks.texts import phrases
from benchmarks.workloads import Workload, fashion, fashion_mnist, roll, windows
from tests.servers import dask_cluster

N_JUDGED = 3000  # The rows among which trustworthiness is measured.


def _components(scratch, n):
    """The 50 principal components of simulated cells."""
    counts, path = cells(scratch, n), scratch / f"components-{n}.npy"
    if not path.exists():
        found = mfpipe.embed(
            counts.path, method="pca", n_components=50, store=scratch / "components.zarr", replace=True
        )
        np.save(path, found.to_numpy().astype(np.float32))
        shutil.rmtree(scratch / "components.zarr")
    return Workload(counts.name, path, labels=counts.labels)


def _race(bench, method, peers, goal, workloads):
    """A peer is stopped once it has taken a tenth more than `goal` times mfpipe's time."""
    for workload in workloads:
        rows = np.load(workload.path, mmap_mode="r")
        some = slice(None, None, len(rows) // N_JUDGED)

        def judged(measured, workload=workload, rows=rows, some=some):
            if not measured.failure:
                measured.facts["trust"] = trustworthiness(
                    rows[some], np.load(bench.output)[some], metric=workload.metric
                )
            return measured

        ours = judged(bench.ours(workload, "--method", method))
        report(method, workload.name, ours)
        for peer in peers:
            theirs = judged(bench.peer(*peer[:1], workload, *peer[1:], most_seconds=1.1 * goal * ours.seconds))
            report("", " ".join(peer), theirs, f"{theirs.seconds / ours.seconds:.1f}x")


def _warm_up(bench, method, peer):
    path = bench.scratch / "warm-up.npy"
    np.save(path, np.load(phrases(bench.scratch, 250_000).path, mmap_mode="r")[: WARM_UP_ROWS[peer], :16])
    bench.ours(Workload("warm-up", path), "--method", method, "--n-epochs", 2)
    for metric in ("euclidean", "cosine"):
        bench.peer(peer, Workload("warm-up", path, metric=metric))


def umap(bench):
    _warm_up(bench, "umap", "umap_learn")
    peers = ["umap_learn"], ["manifolds_umap", "nndescent"], ["manifolds_umap", "hnsw"], ["scranpy_umap"]
    workloads = fashion(bench.scratch, 70_000), _components(bench.scratch, 100_000), phrases(bench.scratch, 250_000)
    _race(bench, "umap", peers, 2, workloads)


def tsne(bench):
    peers = ["opentsne"], ["manifolds_tsne"], ["scranpy_tsne"]
    workloads = fashion(bench.scratch, 40_000), _components(bench.scratch, 40_000), phrases(bench.scratch, 40_000)
    _race(bench, "tsne", peers, 3, workloads)


def _seconds(measured):
    return next(stage["seconds"] for stage in json.loads(measured.stdout)["stages"] if stage["name"] == "layout")


def _drop_the_layout(bench):
    for folder in bench.store.glob("checkpoints/layout-*"):
        shutil.rmtree(folder)


def _within(bench, workload, memory, *options):
    """Killed once 50 steps are stored, and resumed. Then the layout alone is made again, with ample memory."""
    shutil.rmtree(bench.store, ignore_errors=True)
    arguments = "run", workload.path, "-o", bench.output, *options
    killed = bench.cli(
        *arguments,
        "--memory",
        memory,
        may_fail=True,
        stop_when=lambda: any(bench.store.glob("checkpoints/layout-*/move.50.1/receipts/0.json")),
    )
    begun = next(bench.store.glob("checkpoints/layout-*/inputs.json"))
    first_part = next(begun.parent.glob("move.50.1/receipts/0.json")).stat().st_mtime - begun.stat().st_mtime
    resumed, found = bench.cli(*arguments, "--memory", memory), np.load(bench.output)
    _drop_the_layout(bench)
    ample, tight = bench.cli(*arguments), first_part + _seconds(resumed)
    layouts = f"layout {tight:.0f} s, to {_seconds(ample):.0f} s in {ample.peak_bytes / 2**20:,.0f} MiB"
    same = f"the same bits: {np.array_equal(found, np.load(bench.output))}"
    report(workload.name, *options, memory, killed, f"resumed: {resumed}", layouts, same)


def umap_5m(bench):
    _within(bench, roll(bench.scratch, 5 * 10**6), "1GiB", "--method", "umap", "--n-epochs", 100)


def umap_20m(bench):
    _within(bench, roll(bench.scratch, 20 * 10**6), "2GiB", "--method", "umap", "--n-epochs", 55)
    clustered = bench.cli("cluster", "--memory", "2GiB")
    report("cluster", clustered, f"{json.loads(clustered.stdout)['n_clusters']} clusters")


def tsne_2m(bench):
    _within(bench, roll(bench.scratch, 2 * 10**6), "2GiB", "--method", "tsne", "--n-epochs", 60)


def layout_workers(bench):
    workload, options, seconds = windows(bench.scratch, 10**6), ("--method", "umap"), {}
    bench.ours(workload, *options)
    expected = np.load(bench.output)
    for n_workers in (1, 2):
        _drop_the_layout(bench)
        with dask_cluster(n_workers) as client:
            bench.cli(
                "run",
                windows(bench.scratch, 1000).path,
                *options,
                "--name",
                "small",
                "--seed",
                n_workers,
                "--scheduler",
                client.scheduler.address,
            )
            seconds[n_workers] = _seconds(
                bench.ours(workload, *options, "--scheduler", client.scheduler.address, fresh=False)
            )
        report(
            f"{n_workers} workers",
            f"{seconds[n_workers]:.1f} s",
            f"the same bits: {np.array_equal(np.load(bench.output), expected)}",
        )
    report(f"{seconds[1] / seconds[2]:.2f}x")


def controls(bench):
    """Not timed. Fitted on 10,000 images, and judged on 5,000 others."""
    from umap import UMAP

    images, labels = fashion_mnist()
    seen, unseen = images[:10_000].astype(np.float32), images[-5000:].astype(np.float32)

    def radii(points):
        return np.log(np.mean(NearestNeighbors(n_neighbors=14).fit(points).kneighbors()[0] ** 2, axis=1))

    for estimator in (mfpipe.UMAP, UMAP):
        accuracies = []
        for known in (labels[:10_000], np.where(np.arange(10_000) % 10, -1, labels[:10_000].astype(int))):
            fitted = estimator().fit(seen, known)
            classifier = KNeighborsClassifier(10).fit(fitted.embedding_, labels[:10_000])
            accuracies.append(f"{classifier.score(fitted.transform(unseen), labels[-5000:]):.3f}")
        dense = estimator(densmap=True).fit_transform(seen)
        report(estimator.__module__, *accuracies, f"radii {np.corrcoef(radii(seen), radii(dense))[0, 1]:.3f}")


def mds(bench):
    def with_stress(measured, rows):
        some = slice(None, None, len(rows) // 3000)
        distances = pdist(rows[some])
        measured.facts["stress"] = np.sum((distances - pdist(np.load(bench.output)[some])) ** 2) / np.sum(distances**2)
        return measured

    bench.ours(windows(bench.scratch, 1000), "--method", "mds")
    for workload in (fashion(bench.scratch, 3000), windows(bench.scratch, 3000), windows(bench.scratch, 10**6)):
        rows = np.load(workload.path, mmap_mode="r")
        ours = with_stress(bench.ours(workload, "--method", "mds"), rows)
        theirs = with_stress(bench.peer("sklearn_mds", workload), rows) if len(rows) < 10_000 else None
        report(workload.name, ours, *([theirs, f"{theirs.seconds / ours.seconds:.1f}x"] if theirs else []))


BENCHMARKS = [umap, tsne, umap_5m, umap_20m, tsne_2m, layout_workers, controls, mds]
