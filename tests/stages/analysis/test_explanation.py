"""Explanations, against scanpy's markers and NumPy's correlations."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import mfpipe

QUICK = {"method": "umap", "n_epochs": 20}


@pytest.mark.slow
def test_markers_are_scanpys_among_all_genes():
    import scanpy as sc

    rng = np.random.default_rng(0)
    levels = rng.lognormal(-1.5, 1, 400) * np.where(rng.random((4, 400)) < 0.1, 6, 1)
    adata = anndata.AnnData(sp.csr_matrix(rng.poisson(levels[rng.integers(4, size=900)]).astype(np.float32)))
    adata.var_names = [f"gene{at}" for at in range(400)]
    adata.write_h5ad("cells.h5ad")
    result = mfpipe.embed("cells.h5ad", top_columns=100, block_rows=100, **QUICK)
    adata.obs["cluster"] = pd.Categorical(result.cluster(n_clusters=4).astype(str))
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    sc.tl.rank_genes_groups(adata, "cluster", method="t-test")
    for each in result.explain()["clusters"]:
        theirs = sc.get.rank_genes_groups_df(adata, str(each["cluster"]))[:10]
        assert [marker["column"] for marker in each["columns"]] == theirs["names"].tolist()
        np.testing.assert_allclose([marker["score"] for marker in each["columns"]], theirs["scores"], rtol=1e-3)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_an_axis_has_its_correlations_with_the_columns_and_its_ends(form, roll):
    rows = np.vstack([np.column_stack([roll[0] + np.array([1e4, 0, 0]), np.full(3000, 0.1)]), np.full(4, np.nan)])
    result = mfpipe.embed(form(rows), invalid="skip", block_rows=200)
    found, coordinates = result.explain(), result.to_numpy()[:-1]
    for axis, values in zip(found["axes"], coordinates.T, strict=True):
        expected = np.corrcoef(rows[:-1, :3].T, values)[-1, :3]
        assert [each["column"] for each in axis["columns"]] == np.argsort(-np.abs(expected)).tolist()
        assert axis["columns"][0]["correlation"] == pytest.approx(expected[np.abs(expected).argmax()], abs=1e-5)
        assert (axis["low"][0]["row"], axis["high"][0]["row"]) == (values.argmin(), values.argmax())


def test_kept_text_gives_words_and_a_typical_row_lies_near_its_clusters_mean():
    rng, topics = np.random.default_rng(0), ["sailing", "baking", "geometry"]
    topic = np.repeat([0, 1, 2], [300, 200, 100])
    rows = rng.standard_normal((600, 5)) + 20 * np.eye(5)[topic]
    texts = [f"the notes on {topics[each]} by {rng.choice(['hand', 'machine'])}" for each in topic]
    pd.DataFrame(rows).add_prefix("x").assign(id=range(1000, 1600), text=texts).to_csv("notes.csv", index=False)
    found = mfpipe.embed("notes.csv", keep="text", n_clusters=3, **QUICK).explain()["clusters"]
    assert [(each["words"][0], each["columns"][0]["column"]) for each in found] == [
        (topics[at], f"x{at}") for at in range(3)
    ]
    nearest = int(np.linalg.norm(rows - rows[:300].mean(axis=0), axis=1).argmin())
    assert found[0]["typical"][0] == {"row": nearest, "id": 1000 + nearest, "kept": {"text": texts[nearest]}}


def test_an_input_that_has_changed_or_gone_is_not_taken_for_the_fitted_one(roll):
    np.save("roll.npy", roll[0])
    result = mfpipe.embed("roll.npy", method="pca")
    np.save("roll.npy", roll[0] + 1)
    with pytest.raises(mfpipe.InputError, match="since the fit"):
        result.explain()
    assert result.explain(source=roll[0])["axes"]
    mfpipe.embed(roll[0], method="pca", store="other")
    with pytest.raises(mfpipe.InputError, match="pass it again"):
        mfpipe.open("other").explain()
