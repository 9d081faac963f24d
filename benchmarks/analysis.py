"""Clusters, markers, paths and the report's map: `python analysis.py GRAPH OUTPUT` is scanpy's side."""

import json
import sys
import tempfile
import time

import numpy as np
import scipy.sparse as sp


def scanpy_leiden(graph, seed=0):
    """With its fastest flavour."""
    import anndata
    import scanpy as sc

    adata = anndata.AnnData(shape=(graph.shape[0], 0))
    sc.tl.leiden(adata, adjacency=graph, flavor="igraph", n_iterations=2, directed=False, random_state=seed)
    return adata.obs["leiden"].cat.codes.to_numpy()


def _modularity(graph, cluster):
    members = sp.csr_array((np.ones(len(cluster)), (np.arange(len(cluster)), cluster)))
    between = (members.T @ graph @ members).toarray() / graph.sum()
    return np.trace(between) - np.sum(between.sum(axis=1) ** 2)


def analysis(bench):
    """On the store that `cells_umap` leaves, or on that of any other UMAP."""
    from scipy.sparse.csgraph import dijkstra
    from selenium.webdriver.common.by import By
    from sklearn.metrics import adjusted_rand_score

    import mfpipe
    from benchmarks.harness import measure, report
    from mfpipe.stages.layout.affinities import Affinities
    from tests.report.browsing import chromium, show

    result, scratch = mfpipe.open(bench.store), bench.scratch
    model, within = result._fitted.model, ("--memory", "2GiB")
    blocks = range(model.cells.n_blocks)
    numbers = np.concatenate([model.cells.first_members(at)[model.graph.piece(at) >= 0] for at in blocks])
    graph = sp.csr_matrix(Affinities(model["affinities"], len(blocks)).matrix.whole())
    sp.save_npz(scratch / "weights.npz", graph, compressed=False)
    ours, found = bench.cli("cluster", "-o", bench.output, *within), np.load(bench.output)[numbers]
    theirs, expected = measure([sys.executable, __file__, scratch / "weights.npz", bench.output]), np.load(bench.output)
    for measured, cluster in ((ours, found), (theirs, expected)):
        measured.facts |= {"modularity": _modularity(graph, cluster), "clusters": cluster.max() + 1}
    report(
        "cluster",
        ours,
        theirs,
        f"{theirs.seconds / ours.seconds:.1f}x",
        f"ARI {adjusted_rand_score(found, expected):.3f}",
    )
    report("explain", bench.cli("explain", *within))

    ids = np.concatenate(list(result._table.parts(result._table.ids)))
    first = bench.cli("path", ids[numbers[0]], ids[numbers[1]], *within)
    measured = bench.cli("path", ids[numbers[0]], ids[numbers[500]], *within)
    stored = np.flatnonzero(np.concatenate([model.graph.piece(at) for at in blocks]) >= 0)
    length = dijkstra(model.graph.lists.whole(), directed=False, indices=stored[0])[stored[500]]
    report("path", f"the first: {first}", measured, f"{json.loads(measured.stdout)['length']:.6f} to {length:.6f}")

    measured, page = bench.cli("report", "-o", scratch / "report.html", *within), scratch / "report.html"
    with tempfile.TemporaryDirectory() as profile, chromium(profile) as browser:
        started = time.perf_counter()
        show(browser, page)
        browser.find_element(By.ID, "search").send_keys("7")
        seconds = time.perf_counter() - started
    report("report", measured, f"{page.stat().st_size / 1e6:.1f} MB", f"drawn and searched in {seconds:.1f} s")


BENCHMARKS = [analysis]

if __name__ == "__main__":
    np.save(sys.argv[2], scanpy_leiden(sp.load_npz(sys.argv[1])))
