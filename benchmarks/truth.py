"""How true the defaults are on clustered, noisy and real data. Nothing here is timed, so it all runs in one process."""

import shutil

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr

import mfpipe
from benchmarks.harness import knn_accuracy, report
from benchmarks.texts import phrases, sentences
from benchmarks.workloads import fashion
from mfpipe import datasets

SEEDS = range(5)
LLE_FAMILY = ("lle", "ltsa", "hessian-lle", "modified-lle")


def own_share(embedding, labels):
    """For the group that fares worst, the share of its rows' 10 nearest in the embedding that are its own."""
    own = labels[KDTree(embedding).query(embedding, 11)[1][:, 1:]] == labels[:, None]
    return min(own[labels == group].mean() for group in np.unique(labels))


def centre_correlation(rows, embedding, labels):
    """Spearman's, between the distances of the groups' centres in the data and in the embedding."""
    spaces = (pdist([each[labels == group].mean(axis=0) for group in np.unique(labels)]) for each in (rows, embedding))
    return spearmanr(*spaces)[0]


def frame_filled(embedding):
    """The share of the frame that the middle 96% of the rows span, along the worse axis."""
    return (np.subtract(*np.quantile(embedding, [0.98, 0.02], axis=0)) / np.ptp(embedding, axis=0)).min()


def middle_spread(embedding):
    return (np.subtract(*np.quantile(embedding, [0.75, 0.25], axis=0)) / embedding.std(axis=0)).min()


def groups(bench):
    for method in ("isomap", "umap", "tsne"):
        shares, correlations, n_findings = [], [], 0
        for seed in SEEDS:
            (rare, kinds), (nested, labels) = datasets.rare_groups(seed=seed), datasets.nested_clusters(seed=seed)
            results = [mfpipe.embed(rows, method=method, seed=seed) for rows in (rare, nested)]
            shares.append(own_share(results[0].to_numpy(), kinds))
            correlations.append(centre_correlation(nested, results[1].to_numpy(), labels))
            n_findings += sum(bool(each.summary["findings"]) for each in results)
        report(method, f"own {min(shares):.3f}", f"correlation {min(correlations):.3f}", f"{n_findings} with findings")


def _sheets(bench, shapes, methods, seeds=SEEDS):
    """Print the least R² of each method on each shape, and how the findings went."""
    trials = []
    for name, make in shapes.items():
        scores = {method: [] for method in methods}
        for seed in seeds:
            rows, truth = make(seed)
            shutil.rmtree(bench.store, ignore_errors=True)
            for method in methods:
                result = mfpipe.embed(rows, method=method, store=bench.store, seed=seed)
                scores[method].append(datasets.r_squared(result.to_numpy()[: len(truth)], truth))
                summary = result.summary
                trials.append((scores[method][-1], bool(summary["findings"]), summary.get("n_pieces", 1) > 1))
        report(name, *(f"{method} {min(each):.3f}" for method, each in scores.items()))
    scores, warned, split = np.array(trials).T
    wrong, good = warned[scores < 0.8], warned[scores >= 0.95]
    report(
        f"findings for {wrong.sum():.0f} of {len(wrong)} under R² 0.8",
        f"for {good.sum():.0f} of {len(good)} from 0.95",
        f"{split.sum():.0f} in pieces",
    )


def _noisy_roll(n, noise):
    return lambda seed: datasets.swiss_roll(n, noise=noise, seed=seed)


def noise(bench):
    _sheets(bench, {f"roll 30k, noise {each}": _noisy_roll(30_000, each) for each in (0.05, 0.2)}, LLE_FAMILY)


def noise_1m(bench):
    _sheets(bench, {f"roll 1M, noise {each}": _noisy_roll(10**6, each) for each in (0.05, 0.2)}, LLE_FAMILY)


def strays(bench):
    shapes = {
        "roll 30k, 5% strays": lambda seed: datasets.roll_with_strays(30_000, seed=seed),
        "density falling steadily": lambda seed: datasets.uneven_sheet(30_000, seed=seed),
        "density falling at once": lambda seed: datasets.uneven_sheet(30_000, abrupt=True, seed=seed),
    }
    _sheets(bench, shapes, ("isomap", "lle", "ltsa"))


def wrong_methods(bench):
    """Methods that cannot unroll a sheet, or not always, must say so."""
    _sheets(bench, {"roll 10k, noise 0.2": _noisy_roll(10_000, 0.2)}, ("pca", "laplacian", "diffusion", "umap"))


def real(bench):
    """The last 2,000 rows are held out. Foreign rows are 500 of them with their columns shuffled."""
    for workload in (fashion(bench.scratch, 22_000), sentences(bench.scratch, 30_000), phrases(bench.scratch, 30_000)):
        rows, held_out = np.split(np.load(workload.path), [-2000])
        shutil.rmtree(bench.store, ignore_errors=True)
        cells = []
        for method in ("pca", *LLE_FAMILY, "laplacian", "diffusion", "umap"):
            result = mfpipe.embed(rows, method=method, metric=workload.metric, store=bench.store)
            found = result.to_numpy()
            accuracy = "" if workload.labels is None else f", {knn_accuracy(found, workload.labels[:-2000]):.3f}"
            cells.append(f"{method} {middle_spread(found):.2f}{accuracy}")
        foreign = np.random.default_rng(0).permuted(held_out[:500], axis=1)
        novel = [np.mean(result.novelty(each) > result.summary["novelty_threshold"]) for each in (foreign, held_out)]
        report(
            workload.name, *cells, f"frame {frame_filled(found):.0%}", "novel {:.1%}, held out {:.1%}".format(*novel)
        )


BENCHMARKS = [groups, noise, noise_1m, strays, wrong_methods, real]
