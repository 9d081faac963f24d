"""Each kernel of the search beside FAISS doing the same step, on one thread and in memory."""

import time

import faiss
import numpy as np
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from benchmarks.harness import report
from benchmarks.texts import phrases
from mfpipe.arrays import tiles
from mfpipe.kernels.neighbors.beam_search import N_LINKS, Beams, Effort, Window
from mfpipe.kernels.neighbors.candidate_filter import within_reach
from mfpipe.kernels.neighbors.coarse_quantizer import nearest_centres
from mfpipe.kernels.neighbors.distances import pair_distances
from mfpipe.kernels.neighbors.entries import ids_in
from mfpipe.kernels.neighbors.leaves import nearest_leaders, search_bucket
from mfpipe.kernels.neighbors.quantizer import Quantizer, encode, encode_queries

N_ROWS, K = 30_000, 15


def _seconds(work):
    def once():
        started = time.process_time()
        work()
        return time.process_time() - started

    return min(once() for _ in range(3))


def _row(step, ours, theirs, *more):
    ours, theirs = _seconds(ours), _seconds(theirs)
    report(step, f"{ours:.3f} s", f"FAISS: {theirs:.3f} s", f"{theirs / ours:.1f}x", *more)


def _beams(rows, codes, true_ids):
    """Both walk the same links from each row's own, with codes of 4 bits. FAISS gets the least `efSearch` that puts
    as many of the true neighbours among its 32 candidates."""
    n, rng = len(rows), np.random.default_rng(0)
    links = np.take_along_axis(true_ids[:, 1:], rng.permuted(np.tile(np.arange(64), (n, 1)), axis=1), 1)[:, :N_LINKS]
    window, queries, own = Window(0, *codes, links.astype(np.int32)), encode_queries(rows), np.arange(n)

    def ours():
        beams = Beams(queries, own, ~own[:, None], Effort(K, 1.0, 8 * K, 32))
        beams.advance(window)
        return ids_in(beams.lists())

    index = faiss.IndexHNSWSQ(rows.shape[1], faiss.ScalarQuantizer.QT_4bit, N_LINKS // 2)
    index.train(rows), index.storage.add(rows)
    faiss.copy_array_to_vector(np.ones(n, np.int32), index.hnsw.levels)
    faiss.copy_array_to_vector(N_LINKS * np.arange(n + 1, dtype=np.uint64), index.hnsw.offsets)
    faiss.copy_array_to_vector(window.links.ravel(), index.hnsw.neighbors)
    index.ntotal, index.hnsw.entry_point, index.hnsw.max_level = n, 0, 0

    def theirs():
        arrays = own.astype(np.int32), np.zeros(n, np.float32), np.empty((n, 33), np.float32), np.empty((n, 33), int)
        index.search_level_0(n, faiss.swig_ptr(rows), 33, *map(faiss.swig_ptr, arrays))
        return arrays[-1]

    def recall(ids):
        return (ids[:, :, None] == true_ids[:, None, 1 : K + 1]).any(axis=1).mean()

    wanted = recall(ours())
    for index.hnsw.efSearch in (8, 12, 16, 24, 32, 48):
        if (reached := recall(theirs())) >= wanted:
            break
    _row("Beam search", ours, theirs, f"recall {wanted:.3f}, to {reached:.3f}")


def _wrong_cells(sketch):
    """In two clusters that are far apart for their size, where float32 products cancel."""
    apart = sketch + np.float32(100) * (np.arange(len(sketch)) % 2)[:, None].astype(np.float32)
    true = cdist(apart, apart[:256]).argmin(axis=1)
    ours, theirs = nearest_centres(apart, apart[:256]), faiss.knn(apart, apart[:256], 1)[1][:, 0]
    return f"wrong for {np.mean(ours != true):.0%} of rows in far clusters, to {np.mean(theirs != true):.0%}"


def faiss_steps(bench):
    rows = np.array(np.load(phrases(bench.scratch, 250_000).path, mmap_mode="r")[:N_ROWS])
    faiss.normalize_L2(rows)
    rng = np.random.default_rng(0)
    rows = Quantizer.fit(rows, rng).rotate(rows)
    (squares, true_ids), codes = faiss.knn(rows, rows, 65), encode(rows, 1)
    leaves, reach, steps = list(tiles(N_ROWS, 384)), np.sqrt(squares[:, K]).astype(float), codes.terms[:, 0].copy()
    some, sketch = np.arange(2000), np.ascontiguousarray(rows[:, :48])
    i, j = np.arange(N_ROWS).repeat(K), true_ids[:, 1 : K + 1].ravel()
    pointers = [*map(faiss.swig_ptr, (rows, i, rows, j, out := np.empty(len(i), np.float32)))]
    with threadpool_limits(1):
        _row(
            "Nearest cell of 256",
            lambda: nearest_centres(sketch, sketch[:256]),
            lambda: faiss.knn(sketch, sketch[:256], 1),
            _wrong_cells(sketch),
        )
        _row(
            "Scanning cells",
            lambda: [within_reach(rows, some, reach, rows[cell]) for cell in leaves],
            lambda: faiss.knn(rows[some], rows, K),
        )
        _row(
            "Nearest 8 leaders of 3,000",
            lambda: nearest_leaders(rows, rows[:3000], 8),
            lambda: faiss.knn(rows, rows[:3000], 8, faiss.METRIC_INNER_PRODUCT),
        )
        _row(
            "All pairs in leaves",
            lambda: [search_bucket(codes.digits[leaf], steps[leaf], rows.shape[1], rng) for leaf in leaves],
            lambda: [faiss.knn(rows[leaf], rows[leaf], 9) for leaf in leaves],
        )
        _beams(rows, codes, true_ids)
        _row(
            "Exact distances",
            lambda: pair_distances(rows, rows, i, j),
            lambda: faiss.pairwise_indexed_L2sqr(rows.shape[1], len(out), *pointers),
        )


BENCHMARKS = [faiss_steps]
