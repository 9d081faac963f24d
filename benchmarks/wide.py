"""Isomap and the neighbour graph on data of many kinds, with a chart of the ratios."""

import shutil
from pathlib import Path

import faiss
import numpy as np
import scipy.sparse as sp
from matplotlib.figure import Figure

from benchmarks.harness import report
from benchmarks.workloads import UNTUNED, Workload, fashion, roll, untuned

CHART = Path(__file__).parents[1] / "docs" / "images" / "speed.png"
# The lists that pynndescent must build to find about 95% of 12 neighbours, or more. 13 is its least.
WIDTHS = {"windows": 13, "clusters": 13, "thick": 24, "tokens": 32}


def _recall_judge(workload):
    rows = np.load(workload.path)
    if workload.metric == "cosine":
        faiss.normalize_L2(rows)
    queries = np.arange(0, len(rows), len(rows) // 1000)
    truth = faiss.knn(rows[queries], rows, 13)[1][:, 1:]
    return lambda ids: (ids[queries][:, :, None] == truth[:, None, :]).any(axis=1).mean()


def _graphs(bench, workload):
    """mfpipe is asked for the recall that its peer reached."""
    recall_of, width, graph = _recall_judge(workload), WIDTHS[workload.name], bench.scratch / "graph.npz"
    small = Workload("warm-up", bench.scratch / "warm-up.npy", metric=workload.metric)
    np.save(small.path, np.load(workload.path, mmap_mode="r")[:20_000])
    bench.peer("pynndescent", small, width), bench.peer("pynndescent_out_of_core", small, width, 15_000)
    for peer, settings in (("pynndescent", ()), ("pynndescent_out_of_core", (200_000,))):
        theirs = bench.peer(peer, workload, width, *settings)
        theirs.facts["recall"] = recall = recall_of(np.load(bench.output))
        shutil.rmtree(bench.store, ignore_errors=True)
        budget = ("--memory", theirs.peak_bytes) if settings else ()
        ours = bench.cli("graph", workload.path, "-o", graph, "--metric", workload.metric, "--recall", recall, *budget)
        ours.facts["recall"] = recall_of(sp.load_npz(graph).indices.reshape(-1, 12))
        report(f"graph, {workload.name}", ours, f"{peer}: {theirs}", f"{theirs.seconds / ours.seconds:.1f}x")
        yield peer, theirs.seconds / ours.seconds


def wide(bench):
    others = [untuned(bench.scratch, name) for name in UNTUNED]
    ratios = {"Isomap, against the recipe": {}, "pynndescent": {}, "pynndescent_out_of_core": {}}
    for workload in (roll(bench.scratch, 10**6, 64), fashion(bench.scratch, 70_000), *others):
        width = WIDTHS.get(workload.name, 13)
        ratios["Isomap, against the recipe"][workload.name] = bench.versus("recipe", workload, settings=[width])
    for workload in (
        each for each in others if each.name in ("windows", "clusters", "thick")
    ):  # `search` has the tokens.
        for peer, ratio in _graphs(bench, workload):
            ratios[peer][workload.name] = ratio
    _draw(ratios)


def _draw(ratios):
    titles = {
        "pynndescent": "graph, against pynndescent",
        "pynndescent_out_of_core": "graph, against it out of core",
    }
    figure = Figure(figsize=(10, 2.6), layout="constrained")
    for axes, (name, found) in zip(figure.subplots(1, 3, sharex=True), ratios.items(), strict=True):
        bars = axes.barh(
            list(found),
            list(found.values()),
            0.6,
            color=["#1f4e79" if each >= 2 else "#9aa5b1" for each in found.values()],
        )
        axes.bar_label(bars, fmt="%.1fx", padding=3, fontsize=9, bbox={"color": "white", "pad": 0.5})
        axes.axvline(2, color="#d9731a", linewidth=1, zorder=0)
        axes.set(
            xlabel="times as fast (the line is 2x)", ylim=(max(map(len, ratios.values())) - 0.5, -0.5), xmargin=0.15
        )
        axes.set_title(titles.get(name, name), fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(CHART, dpi=100)


BENCHMARKS = [wide]
