"""From the raw counts of single cells, beside scanpy: `python cells.py NAME INPUT OUTPUT` is scanpy's side."""

import shutil
import sys

import numpy as np

N_GENES, N_KINDS, DEEPEST = 20_000, 24, 1536


def _counts(rng, tables, n):
    """Each cell draws its molecules from a mixture of two kinds. Returns the CSR arrays, and the main kind."""
    kinds, others = rng.integers(0, N_KINDS, (2, n, 1))
    drawn = np.where(rng.random((n, DEEPEST), np.float32) < rng.beta(1, 6, (n, 1)), others, kinds)
    genes = tables.ravel()[drawn * tables.shape[1] + rng.integers(0, tables.shape[1], drawn.shape, np.int32)]
    genes[np.arange(DEEPEST) >= rng.integers(DEEPEST // 4, DEEPEST, (n, 1))] = N_GENES  # Not caught.
    genes.sort()
    firsts = np.flatnonzero(np.diff(genes, prepend=-1))
    counts, caught = np.diff(firsts, append=genes.size), genes.ravel()[firsts] < N_GENES
    return counts[caught], genes.ravel()[firsts[caught]], np.bincount(firsts[caught] // DEEPEST), kinds.ravel()


def cells(scratch, n):
    """Simulated raw counts of 20,000 genes, in an .h5ad file."""
    import anndata
    import h5py
    import pandas as pd
    import scipy.sparse as sp

    from benchmarks.workloads import Workload, short_count
    from mfpipe.arrays import from_counts, tiles

    path, labels = scratch / f"cells-{n}.h5ad", scratch / f"cells-{n}-kinds.npy"
    if not labels.exists():
        rng, kinds = np.random.default_rng(0), []
        levels = rng.lognormal(0, 2.2, N_GENES) * np.where(rng.random((N_KINDS, N_GENES)) < 0.02, 8, 1)
        tables = np.array([rng.choice(N_GENES, 2**17, p=each / each.sum()) for each in levels], np.int32)
        frames = (
            pd.DataFrame(index=[f"{word}{at}" for at in range(size)]) for word, size in (("c", n), ("g", N_GENES))
        )
        anndata.AnnData(None, *frames).write_h5ad(path)
        with h5py.File(path, "r+") as file:
            for tile in tiles(n, 10_000):
                counts, genes, lengths, main = _counts(rng, tables, tile.stop - tile.start)
                part = sp.csr_matrix(from_counts(counts.astype(np.float32), genes, lengths, N_GENES))
                kinds.append(main)
                if tile.start:
                    anndata.io.sparse_dataset(file["X"]).append(part)
                else:
                    anndata.io.write_elem(file, "X", part, dataset_kwargs={"chunks": (2**18,)})
        np.save(labels, np.concatenate(kinds))
    return Workload(f"cells {short_count(n)}", path, labels=np.load(labels))


def _components(adata):
    import scanpy as sc

    sc.pp.normalize_total(adata, target_sum=1000)  # The median would take it one more pass.
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=2000)
    adata = adata[:, adata.var["highly_variable"]].copy()
    sc.pp.pca(adata, 50, svd_solver="covariance_eigh")
    return adata


def scanpy_dask(source):
    import anndata
    import h5py

    with h5py.File(source) as file:
        adata = anndata.AnnData(obs=anndata.io.read_elem(file["obs"]), var=anndata.io.read_elem(file["var"]))
        adata.X = anndata.experimental.read_elem_lazy(file["X"], chunks=(20_000, adata.n_vars))
        return np.asarray(_components(adata).obsm["X_pca"])


def scanpy_umap(source):
    """With no seed, so that it may use all cores."""
    import scanpy as sc

    sc.settings.n_jobs = -1
    adata = _components(sc.read_h5ad(source))
    sc.pp.neighbors(adata, 15)
    sc.tl.umap(adata, random_state=None)
    return adata.obsm["X_umap"]


def _versus(bench, n, peer, *options, most_times=None):
    """The peer is stopped once it has taken `most_times` mfpipe's time."""
    from benchmarks.harness import knn_accuracy, measure, report

    def scored(measured, workload):
        some = slice(None, None, len(workload.labels) // 20_000)
        measured.facts["10-NN accuracy"] = knn_accuracy(np.load(bench.output)[some], workload.labels[some])
        return measured

    for workload in (cells(bench.scratch, 20_000), cells(bench.scratch, n)):  # The first compiles.
        shutil.rmtree(bench.store, ignore_errors=True)
        arguments = "run", workload.path, "-o", bench.output, "--memory", "2GiB"
        ours = scored(bench.cli(*arguments, *options), workload)
        limit = most_times and len(workload.labels) == n and most_times * ours.seconds
        theirs = measure([sys.executable, __file__, peer, workload.path, bench.output], None, True, limit)
        theirs = theirs if theirs.failure else scored(theirs, workload)
    report(workload.name, *options, ours, f"{peer}: {theirs}", f"{theirs.seconds / ours.seconds:.1f}x")


def cells_pca(bench):
    _versus(bench, 10**6, "scanpy_dask", "--method", "pca", "--n-components", "50")


def cells_umap(bench):
    _versus(bench, 10**6, "scanpy_umap", "--method", "umap", most_times=4.2)


BENCHMARKS = [cells_pca, cells_umap]

if __name__ == "__main__":
    np.save(sys.argv[3], globals()[sys.argv[1]](sys.argv[2]))
