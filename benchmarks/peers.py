"""What a user could run instead, each as a whole process: `python peers.py NAME INPUT OUTPUT`."""

import multiprocessing
import os
import sys

import numpy as np

K = 12
LANDMARKS = 256
_graph = None


def _paths_from(sources):
    from scipy.sparse.csgraph import dijkstra

    return dijkstra(_graph, indices=sources).astype(np.float32)


def recipe(rows):
    """pynndescent, SciPy's Dijkstra on all cores, and landmark MDS, all in memory."""
    global _graph
    import scipy.sparse as sp
    from pynndescent import NNDescent

    n = len(rows)
    ids, lengths = NNDescent(rows, n_neighbors=K + 1, n_jobs=-1).neighbor_graph
    graph = sp.csr_array((lengths[:, 1:].ravel().astype(float), ids[:, 1:].ravel(), np.arange(n + 1) * K), (n, n))
    _graph = graph.maximum(graph.T).tocsr()
    landmarks = np.random.default_rng(0).choice(n, LANDMARKS, replace=False)
    with multiprocessing.get_context("fork").Pool(os.cpu_count()) as pool:
        squares = np.concatenate(pool.map(_paths_from, np.array_split(landmarks, 32)))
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

    return SpectralEmbedding(n_neighbors=K + 1, eigen_solver="amg", n_jobs=-1, random_state=0).fit_transform(rows)


def sklearn_incremental_pca(rows):
    from sklearn.decomposition import IncrementalPCA

    return IncrementalPCA(2, batch_size=10_000).fit_transform(rows)


def umap_learn(rows, compatible=False):
    """Its newer search and optimiser, and no seed, so that it may use all cores."""
    from umap import UMAP

    return UMAP(n_jobs=-1, compatibility_layout=compatible).fit_transform(rows)


def umap_learn_default(rows):
    return umap_learn(rows, compatible=True)


def opentsne(rows, search="pynndescent"):
    from openTSNE import TSNE

    return np.asarray(TSNE(n_jobs=-1, neighbors=search, random_state=0).fit(rows))


def opentsne_default(rows):
    return opentsne(rows, "auto")


if __name__ == "__main__":
    peer, source, output = sys.argv[1:]
    np.save(output, globals()[peer](np.load(source, mmap_mode="r" if "incremental" in peer else None)))
