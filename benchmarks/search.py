"""The neighbour search on real embeddings: beside its peers, as the rows grow, and for new rows."""

import itertools
import json
import shutil
import subprocess
import time

import faiss
import numpy as np
import scipy.sparse as sp

from benchmarks.harness import report
from benchmarks.texts import contexts, phrases
from benchmarks.workloads import Workload, patches, untuned
from mfpipe.arrays import tiles
from tests.helpers import command

K, RECALL, N_QUERIES = 15, 0.95, 1000
# Each peer's settings, cheapest first: the length of its lists, or its edges for each row.
LADDERS = {"pynndescent": (16, 20, 26, 32, 36, 40, 52), "ann_search": (16, 20, 24, 32, 40), "deglib": (12, 20, 32, 48)}


def _recall_judge(workload):
    """Scores (n, K) ids against brute force. A row that is as near as the true K-th counts."""
    rows = np.load(workload.path, mmap_mode="r")

    def prepared(some):
        some = np.array(some, np.float32)
        return some / np.linalg.norm(some, axis=-1, keepdims=True) if workload.metric == "cosine" else some

    numbers = np.arange(0, len(rows), len(rows) // N_QUERIES)
    queries, heap = prepared(rows[numbers]), faiss.ResultHeap(len(numbers), K + 1)
    for tile in tiles(len(rows), 250_000):
        squares, ids = faiss.knn(queries, prepared(rows[tile]), K + 1)
        heap.add_result(squares, ids + tile.start)
    heap.finalize()

    def squares_to(ids):
        return ((prepared(rows[ids]) - queries[:, None]) ** 2).sum(axis=2)

    farthest = squares_to(heap.I).max(axis=1, keepdims=True) * (1 + 1e-5)
    return lambda ids: np.mean((squares_to(ids[numbers]) <= farthest) & (ids[numbers] != numbers[:, None]))


def _arguments(bench, workload):
    return "graph", workload.path, "-o", bench.scratch / "graph.npz", "--metric", workload.metric, "--n-neighbors", K


def _ours(bench, workload, recall_of, *options, fresh=True):
    if fresh:
        shutil.rmtree(bench.store, ignore_errors=True)
    measured = bench.cli(*_arguments(bench, workload), *options)
    shutil.rmtree(bench.store)
    measured.facts["recall"] = recall_of(sp.load_npz(bench.scratch / "graph.npz").indices.reshape(-1, K))
    return measured


def _warm_up(bench, peers=()):
    """The peers compile on a few rows. mfpipe needs enough of them to choose its graph search."""
    rows, path = np.load(phrases(bench.scratch, 250_000).path, mmap_mode="r"), bench.scratch / "warm-up.npy"
    np.save(path, rows[:100_000])
    bench.cli(*_arguments(bench, Workload("warm-up", path, metric="cosine")))
    np.save(path, rows[:20_000])
    for peer, metric in itertools.product(peers, ("cosine", "euclidean")):
        bench.peer(peer, Workload("warm-up", path, metric=metric), 16, k=K)


def _versus(bench, workload, first_rungs):
    """Each peer climbs its ladder until it has the recall, or is stopped for being slower than the best so far.

    mfpipe has its default recall, and is asked for that of the fastest peer if it falls short of it.
    """
    recall_of, best = _recall_judge(workload), None
    for peer, first in first_rungs.items():
        for setting in (each for each in LADDERS[peer] if each >= first):
            theirs = bench.peer(peer, workload, setting, k=K, most_seconds=best and best.seconds)
            if not theirs.failure:
                theirs.facts["recall"] = recall_of(np.load(bench.output))
            report(workload.name, f"{peer} {setting}", theirs)
            if theirs.failure:
                break
            if theirs.facts["recall"] >= RECALL:
                best = theirs
                break
    ours = _ours(bench, workload, recall_of)
    if ours.facts["recall"] < best.facts["recall"]:
        ours = _ours(bench, workload, recall_of, "--recall", best.facts["recall"])
    route = json.loads(ours.stdout).get("search", "IVF")
    ratios = f"{best.seconds / ours.seconds:.1f}x the speed, {ours.peak_bytes / best.peak_bytes:.2f} of the memory"
    report(workload.name, f"mfpipe, by {route}", ours, ratios)


def search(bench):
    """The first rung is the one that reached the recall before, so the ladders are seldom climbed."""
    _warm_up(bench, ["pynndescent"])
    for workload, rungs in (
        (phrases(bench.scratch, 250_000), (32, 24, 32)),
        (contexts(bench.scratch, 250_000), (16, 16, 12)),
        (patches(bench.scratch, 500_000), (16, 16, 12)),
        (untuned(bench.scratch, "tokens"), (40, 32, 32)),
    ):
        _versus(bench, workload, dict(zip(LADDERS, rungs, strict=True)))


def search_1m(bench):
    _warm_up(bench, ["pynndescent"])
    _versus(bench, phrases(bench.scratch, 10**6), {"pynndescent": 36})


def search_growth(bench):
    _warm_up(bench)
    before = None
    for n in (10**6, 4 * 10**6):
        workload = phrases(bench.scratch, n)
        ours = _ours(bench, workload, _recall_judge(workload))
        report(workload.name, ours, f"{ours.seconds / before.seconds:.1f}x the time" if before else "")
        before = ours


def search_10m(bench, kill_after=480):
    workload, options = phrases(bench.scratch, 10**7), ("--memory", "4GiB")
    shutil.rmtree(bench.store, ignore_errors=True)
    with subprocess.Popen(command(*_arguments(bench, workload), *options, "--store", bench.store)) as run:
        time.sleep(kill_after)
        assert run.poll() is None, "It ended before it could be killed."
        run.kill()
    ours = _ours(bench, workload, lambda ids: _recall_judge(workload)(ids), *options, fresh=False)
    stages = ", ".join(f"{each['name']} {each['status']}" for each in json.loads(ours.stdout)["stages"])
    report(workload.name, f"killed after {kill_after} s", f"then {ours}", stages)


def search_placing(bench):
    rows = np.load(phrases(bench.scratch, 1_100_000).path, mmap_mode="r")
    np.save(fitted := bench.scratch / "fitted.npy", rows[: 10**6])
    np.save(new := bench.scratch / "new.npy", rows[10**6 :])
    np.save(few := bench.scratch / "few.npy", rows[-100:])
    fit = bench.ours(Workload("phrases 1M", fitted, metric="cosine"))
    bench.cli("transform", few, "-o", bench.output)  # Compiles.
    placed = bench.cli("transform", new, "-o", bench.output)
    report("100k phrases on an Isomap of 1M", placed, f"fit: {fit}", f"{placed.seconds / fit.seconds:.0%} of its time")


BENCHMARKS = [search, search_1m, search_growth, search_10m, search_placing]
