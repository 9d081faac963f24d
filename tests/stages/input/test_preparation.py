"""Each preparation against scikit-learn's or scanpy's, and again on new rows."""

import base64
import gzip
import json
import re
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder, RobustScaler, StandardScaler

import mfpipe
from mfpipe.arrays import dense
from mfpipe.errors import InputError
from mfpipe.execution import Monitor
from mfpipe.kernels.linalg.moments import Moments, SparseProducts
from mfpipe.pipeline.plan import plan
from mfpipe.pipeline.update import update_result
from mfpipe.settings import Settings, UpdateOptions
from mfpipe.store import Store
from tests.helpers import angle, cli, statuses

N = 600


def prepared(source, **options):
    """The rows that a method is given, once placing them anew has been seen to give the fit."""
    result = mfpipe.embed(source, method="pca", block_rows=128, replace=True, **options)
    np.testing.assert_allclose(result.transform(source), result.to_numpy(), atol=1e-6 * np.nanmax(result.to_numpy()))
    return dense(result.fitted_rows())


def update(**options):
    return update_result("shards", Store.at("store"), UpdateOptions(**options), Monitor())


@pytest.fixture
def people():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "age": rng.uniform(18, 90, N),
            "income": rng.lognormal(10, 1, N),
            "height": rng.normal(1.7, 0.1, N),
            "children": rng.poisson(1.5, N) + 0.0,
        }
    )


def counts_of(n_cells, n_genes, seed=0):
    """Sparse counts from four kinds of cell, at uneven depths."""
    rng = np.random.default_rng(seed)
    levels = rng.lognormal(-2, 1.5, n_genes) * np.where(rng.random((4, n_genes)) < 0.05, 10, 1)
    kinds = rng.integers(0, 4, n_cells)
    return sp.csr_matrix(rng.poisson(levels[kinds] * rng.lognormal(0, 0.5, (n_cells, 1))).astype(np.float32)), kinds


def cells_of(counts, **var):
    names = pd.DataFrame(var, index=[f"gene{at}" for at in range(counts.shape[1])])
    return anndata.AnnData(counts, pd.DataFrame(index=[f"cell{at}" for at in range(counts.shape[0])]), names)


@pytest.mark.parametrize(("scale", "oracle"), [("standard", StandardScaler), ("robust", RobustScaler)])
def test_scaling_is_scikit_learns(people, scale, oracle):
    people["constant"], people["far"] = 0.1, 1e9 + people["height"]
    np.testing.assert_allclose(prepared(people, scale=scale), oracle().fit_transform(people), atol=1e-5)


def test_sparse_rows_are_scaled_and_stay_sparse():
    rows = sp.random_array((N, 30), density=0.4, rng=0).tocsr() * np.geomspace(1, 1e4, 30)
    result = mfpipe.embed(rows, method="pca", scale="standard")
    assert sp.issparse(result.fitted_rows())
    np.testing.assert_allclose(dense(result.fitted_rows()), StandardScaler(with_mean=False).fit_transform(dense(rows)))


def test_a_column_with_no_interquartile_range_still_loses_its_units(people):
    people["debt"] = np.where(np.arange(N) % 10, 0, 1e6)
    assert prepared(people, scale="robust")[:, -1].std() == pytest.approx(1)


@pytest.mark.parametrize("form", [dense, sp.csr_array])
def test_tfidf_is_scikit_learns(form):
    counts = counts_of(N, 80)[0]
    expected = TfidfTransformer().fit_transform(counts).toarray()
    np.testing.assert_allclose(prepared(form(counts), normalize="tfidf"), expected, atol=1e-6)


def test_other_columns_than_genes_are_picked_by_variance():
    spreads = np.random.default_rng(0).permutation(np.geomspace(1, 100, 12))
    rows = np.random.default_rng(1).normal(size=(N, 12)) * spreads
    np.testing.assert_array_equal(prepared(rows, top_columns=4), rows[:, np.sort(np.argsort(spreads)[-4:])])


@pytest.mark.slow
def test_raw_counts_get_what_scanpy_does_to_them():
    import scanpy

    cells = cells_of(counts_of(1500, 3000)[0])
    cells.write_h5ad("raw.h5ad")
    scanpy.pp.normalize_total(cells)
    scanpy.pp.log1p(cells)
    cells.write_h5ad("logged.h5ad")
    np.testing.assert_allclose(prepared("raw.h5ad", normalize="counts"), cells.X.toarray(), atol=1e-5)

    scanpy.pp.highly_variable_genes(cells, n_top_genes=2000)
    genes = cells.var_names[cells.var["highly_variable"]]
    result = mfpipe.embed("raw.h5ad", method="pca", replace=True)
    assert result.summary["top_columns"] == list(genes)
    assert mfpipe.embed("logged.h5ad", method="pca", top_columns=2000, name="logged").summary["top_columns"] == list(
        genes
    )
    expected = PCA(50, svd_solver="full").fit_transform(cells[:, genes].X.toarray().astype(float))
    assert result.fitted_rows().shape == expected.shape
    assert angle(result.fitted_rows(), expected) < 1e-2


def test_only_raw_counts_of_genes_are_normalised_unasked():
    counts = counts_of(300, 120)[0]
    cells_of(counts).write_h5ad("raw.h5ad")
    cells_of(counts.log1p()).write_h5ad("logged.h5ad")
    raw = mfpipe.embed("raw.h5ad", method="pca")
    assert raw.fitted_rows().shape == (300, 50)
    assert any("normalised" in note and "normalize='none'" in note for note in raw.summary["notes"])
    np.testing.assert_allclose(raw.transform("raw.h5ad"), raw.to_numpy(), atol=1e-5)
    with pytest.raises(InputError, match="does not hold raw counts"):
        raw.transform("logged.h5ad")
    np.testing.assert_array_equal(prepared("raw.h5ad", normalize="none"), counts.toarray())
    np.testing.assert_array_equal(prepared("logged.h5ad"), counts.log1p().toarray())
    np.testing.assert_array_equal(prepared(counts), counts.toarray())


def test_a_files_own_variable_genes_are_normalised_by_the_totals_of_all():
    counts, marked = counts_of(300, 120)[0], np.arange(120) % 3 == 0
    cells_of(counts, highly_variable=marked).write_h5ad("marked.h5ad")
    totals = counts.toarray().sum(axis=1, keepdims=True)
    expected = np.log1p(counts.toarray() / totals * np.median(totals))[:, marked]
    np.testing.assert_allclose(prepared("marked.h5ad", top_columns="highly_variable"), expected, atol=1e-5)
    cells_of(counts, highly_variable=np.roll(marked, 1)).write_h5ad("marked.h5ad")
    assert not np.allclose(prepared("marked.h5ad", top_columns="highly_variable"), expected)
    with pytest.raises(InputError, match="marks no column"):
        prepared(counts, top_columns="highly_variable")


def test_a_negative_count_is_named():
    counts = counts_of(300, 20)[0].toarray()
    counts[17, 3] = -1
    with pytest.raises(InputError, match="row 17, column 3 is negative"):
        mfpipe.embed(counts, normalize="counts")
    skipped = mfpipe.embed(counts, method="pca", normalize="counts", invalid="skip").to_numpy()
    assert np.flatnonzero(np.isnan(skipped[:, 0])).tolist() == [17]


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_missing_cells_get_their_columns_means(people, form):
    rows = people.to_numpy().copy()
    rows[::7, 0], rows[::11, 2], rows[5, 1] = np.nan, np.nan, np.inf
    expected = SimpleImputer().fit_transform(np.where(np.isinf(rows), np.nan, rows))
    np.testing.assert_allclose(prepared(form(rows), invalid="impute"), expected)


def test_a_row_with_no_cell_at_all_is_not_made_up(people):
    people.iloc[3], people.iloc[4, 0] = np.nan, np.nan
    result = mfpipe.embed(people, method="pca", invalid="impute", scale="standard")
    assert np.flatnonzero(np.isnan(result.to_numpy()[:, 0])).tolist() == [3]
    assert [note.split(" were")[0] for note in result.summary["notes"][:2]] == ["1 invalid rows", "1 missing cells"]
    with pytest.raises(InputError, match="learnt no means"):
        mfpipe.embed(people.dropna(), method="pca", scale="standard").transform(people, invalid="impute")


def test_angles_lie_on_circles_and_come_back():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"length": rng.normal(500, 50, N), "phi": rng.uniform(-720, 720, N)})
    lengths, radians = StandardScaler().fit_transform(table[["length"]]), np.radians(table["phi"])
    options = {"periodic": "phi", "period": 360, "scale": "standard"}
    expected = np.column_stack([lengths, np.cos(radians), np.sin(radians)])
    np.testing.assert_allclose(prepared(table, **options), expected, atol=1e-9)
    result = mfpipe.embed(table, method="pca", n_components=3, **options)
    np.testing.assert_allclose(result.inverse_transform(result.to_numpy()), table % [1e9, 360], atol=1e-6)
    turns = radians.to_numpy().reshape(-1, 2)
    np.testing.assert_allclose(prepared(turns, periodic="all"), np.hstack([np.cos(turns), np.sin(turns)]), atol=1e-9)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_categories_are_one_hot_and_not_scaled(people, suffix):
    rng = np.random.default_rng(1)
    labels = pd.DataFrame({"town": rng.choice(["Oslo", "Bern", "Rome"], N), "floor": rng.integers(0, 3, N)})
    getattr(pd.concat([labels, people], axis=1), f"to_{suffix}")(path := f"people.{suffix}", index=False)
    flags = OneHotEncoder(sparse_output=False).fit_transform(labels)
    found = prepared(path, categorical="town,floor", scale="standard")
    np.testing.assert_allclose(found, np.hstack([StandardScaler().fit_transform(people), flags]), atol=1e-9)
    np.testing.assert_array_equal(prepared(path, categorical="town,floor", columns="town,floor"), flags)


def test_new_rows_have_the_fits_categories(people):
    people["floor"] = np.arange(N) % 3
    result = mfpipe.embed(people, method="pca", categorical="floor", scale="standard")
    new = people[people["floor"] == 2].astype(float)
    np.testing.assert_allclose(result.transform(new), result.to_numpy()[2::3], atol=1e-9)
    with pytest.warns(UserWarning, match="drifted"):
        notes = result.transform(new.assign(floor=7), output="new.csv")["notes"]
    assert any('200 rows have a "floor" that the fit never saw, such as "7"' in note for note in notes)
    with pytest.raises(InputError, match='"x" has over 1,000 categories'):
        mfpipe.embed(pd.DataFrame({"x": np.arange(2000) / 7, "y": 1.5}), categorical="x")


def test_a_table_in_mixed_units_is_refused_until_a_scale_is_chosen(people):
    people.to_csv("people.csv", index=False)
    refused = cli("run", "people.csv", "--method", "pca")
    assert refused.returncode == 2
    assert all(words in refused.stderr for words in ('"income"', "--scale standard", "--scale none"))
    with pytest.raises(InputError, match=r'columns "rent", "income" hold'):
        mfpipe.embed(people.assign(rent=2 * people["income"].to_numpy()[::-1]), method="pca")
    np.testing.assert_array_equal(prepared(people, scale="none"), people)
    for unnamed in (people.to_numpy(), pd.DataFrame(people.to_numpy()), people.iloc[:, :3]):
        np.testing.assert_array_equal(prepared(unnamed), unnamed)


def test_a_schedule_with_an_unprepared_fit_goes_on(people):
    Path("shards").mkdir()
    people[:400].to_csv("shards/0.csv", index=False)
    update(method="pca", scale="none")
    store = Store.at("store")
    pointer = store.pointer("pca")
    for name in ("scale", "normalize", "top_columns", "periodic", "period", "keep", "categorical", "transpose"):
        del pointer["settings"][name]  # As in a store from before these options.
    store.publish("pca", {name: value for name, value in pointer.items() if name != "settled"})
    people[400:].to_csv("shards/1.csv", index=False)
    assert update(method="pca")["n_placed"] == 200
    with pytest.raises(InputError, match="refit"):
        update(method="pca", scale="standard")
    assert plan("shards", store, Settings(method="pca"), Monitor())["fits"]
    assert update(method="pca", normalize="auto", refit=True)["fitted"]
    assert update(method="pca", normalize="auto")["n_placed"] == 0
    np.testing.assert_allclose(mfpipe.open("store").fitted_rows(), people)


def test_a_refit_does_not_stop_normalising_for_one_logged_shard():
    Path("shards").mkdir()
    cells_of(counts_of(300, 60)[0]).write_h5ad("shards/0.h5ad")
    update(method="pca")
    cells_of(counts_of(50, 60)[0].log1p()).write_h5ad("shards/1.h5ad")
    assert len(update(method="pca")["waiting"]) == 1
    with pytest.raises(InputError, match="no longer holds only raw counts"):
        update(method="pca", refit=True)


def test_a_kept_column_stays_kept_in_a_shard_where_it_could_name_the_rows(people):
    Path("shards").mkdir()
    people.insert(0, "town", ["Oslo", "Bern"] * (N // 2))
    people["reply_to"] = pd.array([None, *range(2**60, 2**60 + N - 1)], "Int64")
    for number, part in enumerate((people[:-2], people[-2:])):
        part.to_parquet(f"shards/{number}.parquet", index=False)
        update(method="pca", scale="standard", keep="town,reply_to")
    mfpipe.open("store").export("out.h5ad")
    found = anndata.read_h5ad("out.h5ad").obs
    assert list(found["town"]) == list(people["town"])
    assert found["reply_to"].iloc[-1] == str(2**60 + N - 2)


def test_a_row_of_zeros_has_a_direction_once_it_is_centred(people):
    people.iloc[0] = 0
    assert np.linalg.norm(prepared(people, scale="standard", metric="cosine")[0]) == pytest.approx(1)


def test_asking_for_no_preparation_reuses_a_plain_fit(roll):
    mfpipe.embed(roll[0], method="pca", store="store")
    again = mfpipe.embed(roll[0], method="pca", store="store", scale="none", normalize="none")
    assert set(statuses(again.summary).values()) == {"reused"}


@pytest.mark.parametrize("source", ["csv", "parquet"])
def test_kept_columns_reach_every_table_with_their_types(people, source):
    kept = pd.DataFrame({"text": [f"=note {at % 50}, <b>" for at in range(N)], "year": 1900 + np.arange(N) % 9})
    kept["score"] = np.where(np.arange(N) == 500, np.nan, -np.arange(N) / 4)
    table = pd.concat([people, kept], axis=1)
    Path("shards").mkdir()
    for number, part in enumerate((table[:400], table[400:])):
        getattr(part, f"to_{source}")(f"shards/{number}.{source}", index=False)
        update(method="pca", scale="standard", keep="text,year,score")
    result = mfpipe.open("store")
    assert result.summary["columns"] == list(people)
    for suffix in ("parquet", "csv", "h5ad"):
        result.export(f"out.{suffix}")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet")[list(kept)], kept)
    pd.testing.assert_frame_equal(pd.read_csv("out.csv")[list(kept)], kept.assign(text="'" + kept["text"]))
    assert anndata.read_h5ad("out.h5ad").obs[list(kept)].reset_index(drop=True).astype(kept.dtypes).equals(kept)
    result.transform(table[:5], output="new.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("new.parquet")[list(kept)], kept[:5])
    np.testing.assert_allclose(result.transform(people[:5]), result.to_numpy()[:5], atol=1e-9)


@pytest.mark.slow
def test_kept_text_is_in_the_report_as_text(people):
    people["text"] = "<script>alert(1)</script>"
    mfpipe.embed(people, method="pca", scale="standard", keep="text").report("page.html")
    page = Path("page.html").read_text()
    shown = json.loads(gzip.decompress(base64.b64decode(re.search(r'id="map-data".*?>(.*?)<', page)[1])))
    assert (shown["colourings"][0]["title"], shown["colourings"][0]["names"]) == ("text", ["<script>alert(1)</script>"])
    assert "<script>alert" not in page


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"period": 360}, "needs"),
        ({"periodic": "age", "categorical": "age"}, "both"),
        ({"normalize": "tfidf", "periodic": "age"}, "every column to be a count"),
        ({"scale": "standard", "metric": "jaccard"}, "compares bits"),
        ({"periodic": "angle", "scale": "none"}, 'no column "angle"'),
        ({"keep": "name"}, 'no column "name"'),
    ],
)
def test_options_that_clash_are_refused(people, options, words):
    with pytest.raises(InputError, match=words):
        mfpipe.embed(people, **options)


@given(st.integers(1, 40), st.integers(1, 30), st.floats(0, 1), st.integers(0, 99))
def test_the_covariance_of_sparse_rows_is_numpys(n, width, density, seed):
    rows = sp.random_array((n, width), density=density, rng=seed, dtype=np.float32).tocsr()
    centred = rows.toarray() - rows.toarray().mean(axis=0, dtype=float)
    products = SparseProducts(width)
    products.add(rows[: n // 2]), products.add(rows[n // 2 :])
    np.testing.assert_allclose(products.moments().scatter, centred.T @ centred, atol=1e-12)
    np.testing.assert_allclose(Moments.of(rows, diagonal=True).scatter, (centred**2).sum(axis=0), atol=1e-12)
