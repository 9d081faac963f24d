"""Time `mfpipe graph` on a GPU, file to file, and score its graph: `python -m benchmarks.gpu FOLDER [OPTION ...]`.

The options go to `mfpipe graph`, after `--device cuda --metric cosine`. Each run has a new store.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.sparse as sp

N_ROWS, N_COLUMNS, N_TOKENS = 1_000_000, 256, 30_000
N_RUNS, N_SCORED = 3, 1000


def token_means() -> np.ndarray:
    """Like embeddings of short texts: each row is the mean of 6 to 12 random vectors, drawn by Zipf's law."""
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((N_TOKENS, N_COLUMNS), np.float32)
    lengths, odds = rng.integers(6, 13, N_ROWS), 1 / np.arange(1, N_TOKENS + 1)
    tokens = rng.choice(N_TOKENS, lengths.sum(), p=odds / odds.sum())
    shares = np.repeat(1 / lengths, lengths).astype(np.float32)
    return sp.csr_array((shares, tokens, np.r_[0, np.cumsum(lengths)]), (N_ROWS, N_TOKENS)) @ vectors


def cosine_recall(rows: np.ndarray, graph: sp.csr_array) -> float:
    """Of some random rows, against brute force in float64. A neighbour that ties with the true k-th counts."""
    unit = rows.astype(np.float64)
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    hits = []
    for queries in np.array_split(np.random.default_rng(1).choice(len(rows), N_SCORED, replace=False), 10):
        for query, cosines in zip(queries, unit[queries] @ unit.T, strict=True):
            cosines[query] = -np.inf
            found = graph.indices[graph.indptr[query] : graph.indptr[query + 1]]
            hits.append(cosines[found] >= np.partition(cosines, -len(found))[-len(found)] - 1e-7)
    return float(np.mean(hits))


def main(folder: Path, options: list[str]) -> None:
    source, output = folder / "token_means.npy", folder / "graph.npz"
    if not source.exists():
        folder.mkdir(parents=True, exist_ok=True)
        np.save(source, token_means())
    for _ in range(N_RUNS):
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            command = [sys.executable, "-m", "mfpipe", "graph", source, "-o", output, "--store", f"{scratch}/store"]
            command += ["--json", "--device", "cuda", "--metric", "cosine", *options]
            started = time.perf_counter()
            summary = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
            seconds = time.perf_counter() - started
        stages = ", ".join(f"{stage['name']} {stage['seconds']:.1f}" for stage in summary["stages"])
        print(f"{seconds:.1f} s ({stages}), {summary['n_searched_on_cpu']:,} rows searched on the CPU", flush=True)
    print(f"Recall {cosine_recall(np.load(source), sp.load_npz(output)):.4f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
