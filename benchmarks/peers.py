"""What a user could run instead, each as a whole process: `python peers.py NAME INPUT OUTPUT [SETTING ...]`."""

import multiprocessing
import os
import sys

import numpy as np

K = int(os.environ.get("K", 12))
LANDMARKS = 256
METRIC = os.environ.get("METRIC", "euclidean")
_graph = None


def _paths_from(sources):
    from scipy.sparse.csgraph import dijkstra

    return dijkstra(_graph, indices=sources).astype(np.float32)


def _neighbors(rows, width):
    """Building longer lists than are kept is how pynndescent reaches a higher recall."""
    from pynndescent import NNDescent

    index = NNDescent(rows, METRIC, n_neighbors=int(width), n_jobs=-1)
    ids, lengths = (each[:, 1 : K + 1] for each in index.neighbor_graph)
    return ids, np.sqrt(2 * lengths.clip(0)) if METRIC == "cosine" else lengths


def pynndescent(rows, width):
    return _neighbors(rows, width)[0]


def pynndescent_out_of_core(rows, width, budget_rows):
    from pynndescent.out_of_core import build_knn_graph

    found = build_knn_graph(rows, K + 1, METRIC, memory_budget_rows=int(budget_rows), build_width=int(width))
    return found[0][:, 1:]


def ann_search(rows, width):
    """Its NN-descent, without the pruning that only later queries would gain from."""
    from ann_search import NNDescentIndex

    index = NNDescentIndex(int(width), METRIC, delta=0.01, diversify_prob=0.0, n_trees=8).fit(rows)
    return index.extract_knn(K, include_self=False, return_distance=False)


def deglib(rows, edges):
    """A graph of the rows as bytes, which each row then explores from its own place. The best are ranked exactly."""
    import deglib

    if METRIC == "cosine":
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    rows -= rows.mean(axis=0)
    codes = np.rint(rows * (127 / np.quantile(np.abs(rows[::100]), 0.9999))).clip(-127, 127).astype(np.int8)
    edges, threads = int(edges), os.cpu_count()
    graph = deglib.build_from_data(
        codes, None, edges, metric=deglib.Metric.Int8_L2, extend_k=2 * edges, thread_count=threads
    )
    found = graph.explore(np.arange(len(rows)), 2 * K, 64 * edges, 0.1, False, threads, return_distances=False)
    for start in range(0, len(rows), 1024):
        ids = found[start : start + 1024].clip(0, len(rows) - 1)
        gaps = rows[ids] - rows[start : start + 1024, None]
        found[start : start + 1024] = np.take_along_axis(ids, np.einsum("ijk,ijk->ij", gaps, gaps).argsort(), axis=1)
    return found[:, :K]


def recipe(rows, width=K + 1):
    """pynndescent, SciPy's Dijkstra on all cores, and landmark MDS, all in memory."""
    global _graph
    import scipy.sparse as sp

    n, (ids, lengths) = rows.shape[0], _neighbors(rows, width)
    graph = sp.csr_array((lengths.ravel().astype(float), ids.ravel(), np.arange(n + 1) * K), (n, n))
    _graph = graph.maximum(graph.T).tocsr()
    landmarks = np.random.default_rng(0).choice(n, LANDMARKS, replace=False)
    with multiprocessing.get_context("fork").Pool(os.cpu_count()) as pool:
        squares = np.concatenate(pool.map(_paths_from, np.array_split(landmarks, 32)))
    if np.isinf(squares[0]).any():  # A graph in pieces.
        np.minimum(squares, 2 * squares[0, np.isfinite(squares[0])].max(), out=squares)
    np.square(squares, out=squares)
    between = squares[:, landmarks].astype(float)
    means = between.mean(axis=0)
    values, vectors = np.linalg.eigh(-0.5 * (between - means - means[:, None] + means.mean()))
    operator = -0.5 * vectors[:, :-3:-1] / np.sqrt(values[:-3:-1])
    return squares.T @ operator.astype(np.float32) - means @ operator


def tapkee_isomap(rows, search="vptree"):
    import tapkee

    data, ratio = np.asfortranarray(rows.T, float), (LANDMARKS + 0.5) / len(rows)
    options = {"num_neighbors": K, "target_dimension": 2, "landmark_ratio": ratio, "check_connectivity": False}
    return tapkee.embed(data, method="l-isomap", neighbors_method=search, **options)


def tapkee_isomap_covertree(rows):
    """tapkee's default search, which is not its fastest here."""
    return tapkee_isomap(rows, "covertree")


def sklearn_isomap(rows):
    from sklearn.manifold import Isomap

    return Isomap(n_neighbors=K, n_jobs=-1).fit_transform(rows)


def sklearn_pca(rows):
    from sklearn.decomposition import PCA

    return PCA(2).fit_transform(rows)


def sklearn_tsne(rows):
    from sklearn.manifold import TSNE

    return TSNE(n_jobs=-1).fit_transform(rows)


def sklearn_lle(rows, method="standard"):
    from sklearn.manifold import LocallyLinearEmbedding

    estimator = LocallyLinearEmbedding(n_neighbors=K, method=method, n_jobs=-1, random_state=0)
    return estimator.fit_transform(rows.astype(float))


def sklearn_ltsa(rows):
    return sklearn_lle(rows, "ltsa")


def sklearn_modified_lle(rows):
    return sklearn_lle(rows, "modified")


def sklearn_spectral(rows):
    from sklearn.manifold import SpectralEmbedding

    solver = "amg" if len(rows) > 1000 else "arpack"
    return SpectralEmbedding(n_neighbors=K + 1, eigen_solver=solver, n_jobs=-1, random_state=0).fit_transform(rows)


def sklearn_incremental_pca(rows):
    from sklearn.decomposition import IncrementalPCA

    return IncrementalPCA(2, batch_size=10_000).fit_transform(rows)


def umap_learn(rows):
    """Its newer search and optimiser, and no seed, so that it may use all cores."""
    from umap import UMAP

    return UMAP(metric=METRIC, n_jobs=-1, compatibility_layout=False).fit_transform(rows)


def opentsne(rows):
    from openTSNE import TSNE

    return np.asarray(TSNE(metric=METRIC, n_jobs=-1, neighbors="pynndescent", random_state=0).fit(rows))


def manifolds_umap(rows, search="nndescent"):
    from manifolds_rs import UMAP

    return UMAP(metric=METRIC, min_dist=0.1, n_epochs=200, ann=search).fit_transform(rows)


def manifolds_tsne(rows, search="hnsw", repulsion="qd"):
    from manifolds_rs import TSNE

    return TSNE(metric=METRIC, n_epochs=750, ann=search, approx=repulsion).fit_transform(rows)


def _scranpy_search():
    """HNSW, built with a quarter of its default effort."""
    from knncolle import HnswParameters

    return {"nn_parameters": HnswParameters(12, 50, 20, METRIC.title()), "num_threads": os.cpu_count()}


def scranpy_umap(rows):
    from scranpy import run_umap

    return run_umap(rows.T, parallel_optimization=True, num_epochs=200, **_scranpy_search())


def scranpy_tsne(rows):
    from scranpy import run_tsne

    return run_tsne(rows.T, leaf_approximation=True, eta=len(rows) / 12, **_scranpy_search())


def sklearn_mds(rows):
    """One start, from classical MDS."""
    from sklearn.manifold import MDS

    return MDS(n_init=1, init="classical_mds", n_jobs=-1).fit_transform(rows)


if __name__ == "__main__":
    peer, source, output, *settings = sys.argv[1:]
    if source.endswith(".npz"):
        from scipy.sparse import load_npz

        data = load_npz(source)
    else:
        data = np.load(source, mmap_mode="r" if "incremental" in peer or "out_of_core" in peer else None)
    np.save(output, globals()[peer](data, *settings))
