from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist, pdist
from scipy.stats import spearmanr
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.manifold import trustworthiness
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, kneighbors_graph

import mfpipe
from mfpipe.datasets import swiss_roll
from mfpipe.settings import MethodName
from mfpipe.stages.quality import trustworthiness as scores
from tests.helpers import brief, cli, cli_json, statuses

CLOUD = np.random.default_rng(0).normal(size=(1500, 8)) * np.linspace(3, 1, 8)


def sphere(n, dimension):
    points = np.random.default_rng(0).normal(size=(n, dimension + 1))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def helix(n):
    turn = np.random.default_rng(0).uniform(0, 8 * np.pi, n)
    return np.column_stack([np.cos(turn), np.sin(turn), turn / 5])


@pytest.mark.parametrize(
    ("metric", "form"),
    [("euclidean", np.array), ("euclidean", sp.csr_array), ("manhattan", np.array), ("cosine", np.array)],
)
def test_exact_scores_are_scikit_learns(metric, form):
    result = mfpipe.embed(form(CLOUD), metric=metric, n_neighbors=9, block_rows=400)
    found, embedding = result.evaluate(score_neighbors=9), result.embedding[:]
    assert found["trustworthiness"] == pytest.approx(
        trustworthiness(CLOUD, embedding, n_neighbors=9, metric=metric), abs=1e-6
    )
    if metric == "euclidean":
        assert found["continuity"] == pytest.approx(trustworthiness(embedding, CLOUD, n_neighbors=9), abs=1e-6)
        assert found["pca"]["trustworthiness"] == pytest.approx(
            trustworthiness(CLOUD, PCA(2).fit_transform(CLOUD), n_neighbors=9), abs=1e-6
        )
        kept = kneighbors_graph(CLOUD, 9).multiply(kneighbors_graph(embedding, 9)).sum() / 9 / 1500
        assert found["neighbor_preservation"] == pytest.approx(kept)
        assert found["shepard_correlation"] == pytest.approx(spearmanr(pdist(CLOUD), pdist(embedding))[0], abs=0.03)
        paths = shortest_path(kneighbors_graph(CLOUD, 9, mode="distance"), directed=False)
        residual = 1 - np.corrcoef(paths.ravel(), cdist(embedding, embedding).ravel())[0, 1] ** 2
        assert found["residual_variance"] == pytest.approx(residual, abs=0.08)


@pytest.mark.parametrize("method", ["isomap", "classical-mds"])
def test_precomputed_distances_get_the_scores_of_their_rows(method):
    rows = CLOUD[:600]
    expected = mfpipe.embed(rows, method=method).evaluate()
    found = mfpipe.embed(cdist(rows, rows), method=method, metric="precomputed", block_rows=250).evaluate()
    for name in ("trustworthiness", "continuity", "neighbor_preservation"):
        assert found[name] == pytest.approx(expected[name], abs=1e-4)
        assert found["pca"][name] == pytest.approx(expected["pca"][name], abs=0.01)


def test_a_sparse_graph_is_scored_along_its_paths(roll):
    graph = kneighbors_graph(roll[0][:1000], 12, mode="distance")
    result, paths = mfpipe.embed(graph, metric="precomputed"), shortest_path(graph, directed=False)
    np.fill_diagonal(paths, 0)
    expected = trustworthiness(paths, result.to_numpy(), n_neighbors=12, metric="precomputed")
    assert result.evaluate()["trustworthiness"] == pytest.approx(expected, abs=1e-5)
    result.report("page.html")


def test_all_methods_are_scored_at_one_k():
    for method in ("tsne", "umap", "pca"):
        assert mfpipe.embed(CLOUD[:300], method=method).evaluate()["n_neighbors"] == 12


@pytest.mark.slow
def test_sampled_scores_lie_within_their_errors(monkeypatch):
    rows = np.random.default_rng(1).normal(size=(6000, 6))
    exact = mfpipe.embed(rows, method="pca").evaluate()
    monkeypatch.setattr(scores, "SMALL", 1000)
    sampled = mfpipe.embed(rows, method="pca").evaluate()
    assert (exact["exact"], sampled["exact"]) == (True, False)
    for name in ("trustworthiness", "continuity", "neighbor_preservation"):
        assert abs(sampled[name] - exact[name]) < 3 * sampled[f"{name}_error"] < 0.01


def test_a_grid_full_of_ties_scores_perfectly():
    found = mfpipe.embed(np.indices((30, 20)).reshape(2, -1).T + 1e6, method="classical-mds").evaluate()
    assert found["pca"]["trustworthiness"] == found["pca"]["continuity"] == 1


@pytest.mark.slow
def test_labels_are_not_embedded_and_give_knn_accuracy():
    rows, labels = load_digits(return_X_y=True)
    pd.DataFrame(rows[:600]).add_prefix("p").assign(digit=labels[:600]).to_csv("digits.csv", index=False)
    assert cli_json("run", "digits.csv", "--labels", "digit", "-o", "out.npy")["n_columns"] == 64
    expected = cross_val_score(KNeighborsClassifier(12), np.load("out.npy"), labels[:600], cv=LeaveOneOut()).mean()
    assert cli_json("evaluate")["knn_accuracy"] == pytest.approx(expected, abs=0.02)
    assert "knn accuracy" in cli("evaluate").stdout
    with pytest.raises(mfpipe.InputError, match="599 labels, but the input has 600"):
        mfpipe.open().evaluate(labels[:599])


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (swiss_roll(20_000, 64)[0], 2),
        (swiss_roll(20_000, 64, noise=0.05)[0], 2),
        (swiss_roll(5000, 64, noise=0.15)[0], 2),
        (helix(5000), 1),
        (helix(20_000) + 0.01 * np.random.default_rng(1).normal(size=(20_000, 3)), 1),
        (sphere(3000, 5), 5),
        (sphere(30_000, 5), 5),
        (np.random.default_rng(0).random((8000, 3)), 3),
    ],
)
@pytest.mark.slow
def test_the_suggested_dimension_is_right(rows, expected):
    assert mfpipe.dimension(rows)["suggested"] == expected


def test_the_dimension_feeds_a_fit_that_reuses_its_search():
    np.save("rows.npy", sphere(3000, 3))
    found = cli_json("dimension", "rows.npy")
    assert (found["mle"], found["two_nn"]) == (pytest.approx(3, abs=0.2), pytest.approx(3, abs=0.3))
    result = mfpipe.embed("rows.npy", n_components="auto")
    assert (statuses(result.summary)["dimension"], result.transform(sphere(5, 3)).shape) == ("reused", (5, 3))
    assert mfpipe.embed(helix(2000), method="pca", n_components="auto").embedding.shape == (2000, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "options", "expected"),
    [
        (swiss_roll(4000)[0], {}, []),
        (swiss_roll(30_000, 20)[0], {}, []),
        (swiss_roll(3000)[1] @ np.eye(2, 5), {}, []),
        (sphere(3000, 2), {}, ["cannot_be_flattened"]),
        (swiss_roll(2000)[0], {"n_neighbors": 60}, ["short_circuits"]),
        (load_digits().data, {"method": "lle", "n_neighbors": 5, "reg": 1e-3}, ["collapsed_axis"]),
        (swiss_roll(4000)[0], {"method": "laplacian"}, ["repeated_axis"]),
        (swiss_roll(4000)[0], {"method": "pca"}, ["no_better_than_pca"]),
        (CLOUD, {}, ["too_few_components"]),
        (swiss_roll(4000)[0], {"method": "umap", "n_neighbors": 4}, ["distorted"]),
        (np.vstack([swiss_roll(3000)[0], swiss_roll(3000, seed=1)[0] + 99]), {}, []),
        (np.column_stack([swiss_roll(6000)[1], np.arange(6000) % 2 * 10]), {}, ["pieces"]),
    ],
)
def test_each_fault_gets_its_finding(rows, options, expected):
    kinds = mfpipe.embed(rows, **options).evaluate()["finding_kinds"]
    assert set(expected) <= set(kinds) if expected else kinds == []
    assert {"cannot_be_flattened", "short_circuits", "collapsed_axis", "pieces"} & set(kinds) <= set(
        expected
    ) or options.get("method") == "pca"


@pytest.mark.slow
@pytest.mark.parametrize("method", get_args(MethodName))
def test_every_method_can_be_scored_with_rows_missing(method, roll):
    rows = np.vstack([roll[0][:1200], np.full((1, 3), np.nan), roll[0][:50]])
    found = mfpipe.embed(rows, invalid="skip", **brief(method)).evaluate(np.arange(1251) % 3)
    assert all(0 < found[name] <= 1 for name in ("trustworthiness", "continuity", "knn_accuracy"))


@pytest.mark.slow
def test_compare_searches_once_and_recommends_a_k_without_short_circuits(roll):
    np.save("rows.npy", roll[0][:2000])
    found = cli_json("compare", "rows.npy", "--method", "isomap,ltsa,pca", "--n-neighbors", "2,10,60", "--seed", "0,1")
    assert len(found["results"]) == 14
    assert {(each["method"], each["n_neighbors"]) for each in found["results"] if "error" in each} == {("ltsa", 2)}
    assert found["recommended_n_neighbors"] == 10
    assert 0.999 < found["stability"]["isomap"] < 1
    agreement = {tuple(each["methods"]): each["agreement"] for each in found["agreement"]}
    assert agreement["isomap", "ltsa"] > agreement["isomap", "pca"]
    assert len(list(Path("mfpipe.zarr/checkpoints").glob("neighbors-*/search-0"))) == 1
    assert (
        "Recommended: --n-neighbors 10"
        in cli("compare", "rows.npy", "--method", "isomap", "--n-neighbors", "10,60").stdout
    )
