"""Each stage of Isomap beside the least time that this machine's rates allow it, as the rows grow."""

import json
import os
import time

import numpy as np

from benchmarks.harness import report
from benchmarks.workloads import roll

COLUMNS, LANDMARKS = 16, 64


def _rate(amount, work):
    started = time.perf_counter()
    work()
    return amount / (time.perf_counter() - started)


def _rates(bench):
    """On all cores: bytes a second through a file, written and read back; bytes through memory; and float32 FLOP."""
    data, copy, square, file = np.ones(2**27), np.ones(2**27), np.ones((3000, 3000), np.float32), bench.scratch / "rate"
    disk = _rate(2 * data.nbytes, lambda: (data.tofile(file), np.fromfile(file)))
    file.unlink()
    memory = _rate(2 * data.nbytes, lambda: np.copyto(copy, data))
    return os.cpu_count() * disk, os.cpu_count() * memory, _rate(2 * 3000**3, lambda: square @ square)


def _work(n):
    """The bytes that each stage must read and write, those that it must pass through memory, and its FLOP."""
    rows, lists, edges, distances = 4 * COLUMNS * n, 8 * 12 * n, 8 * 14 * n, 4 * LANDMARKS * n
    return {
        "ingest": (rows, 0, 0),
        "partition": (4 * rows, 0, 2 * n * COLUMNS * 256),
        "neighbors": (rows + lists, 0, 2 * n * COLUMNS * 512),
        "graph": (2 * lists, 0, 0),
        "undirected": (lists + edges, 0, 0),
        "geodesics": (edges + distances, LANDMARKS * edges, 0),
        "nystrom": (distances, 0, 4 * n * LANDMARKS * 16),
        "result": (64 * n, 0, 0),
    }


def floors(bench):
    rates, columns = _rates(bench), []
    report(
        *(
            f"{rate / 1e9:.1f} {unit}"
            for rate, unit in zip(rates, ("GB/s files", "GB/s memory", "GFLOP/s"), strict=True)
        )
    )
    for n in (10**5, 10**6, 10**7):
        stages = json.loads(bench.ours(roll(bench.scratch, n, COLUMNS), "--n-landmarks", LANDMARKS).stdout)["stages"]
        seconds = {stage["name"]: stage["seconds"] for stage in stages}
        columns.append([f"{seconds[name]:.2f} ({sum(np.divide(work, rates)):.3f})" for name, work in _work(n).items()])
    for cells in zip(_work(1), *columns, strict=True):
        report(*cells)


BENCHMARKS = [floors]
