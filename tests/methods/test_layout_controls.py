"""--init, --supervise, --densmap, --exaggeration and --learning-rate."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness
from sklearn.metrics import silhouette_score
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

import mfpipe
from mfpipe.datasets import r_squared
from mfpipe.execution import Monitor
from mfpipe.pipeline.plan import plan
from mfpipe.settings import Settings
from mfpipe.store import Store
from tests.helpers import embed, statuses

DIGITS, LABELS = (each[:500] for each in load_digits(return_X_y=True))
UMAP = {"method": "umap", "n_epochs": 100}
both = pytest.mark.parametrize("options", [UMAP, {"method": "tsne", "n_epochs": 300}], ids=["umap", "tsne"])


def correlations(a, b):
    return np.diag(np.corrcoef(a.T, b.T), a.shape[1])


@both
def test_a_random_start_gives_a_faithful_map_and_pca_keeps_the_long_axis(options):
    assert trustworthiness(DIGITS, embed(DIGITS, init="random", **options)) > 0.97
    rows = np.random.default_rng(0).random((500, 3)) * [3, 1, 0.1]
    assert r_squared(embed(rows, init="pca", **options), rows[:, :1]) > 0.9


@both
def test_given_coordinates_keep_their_frame_across_pieces(options):
    rows = np.vstack([DIGITS[:250], DIGITS[250:] + 100])
    start = embed(rows, **options) @ [[0, -1], [-1, 0]] + [50, 9]
    assert (correlations(embed(rows, init=start, **options), start) > 0.7).all()


def test_a_start_may_be_an_array_a_file_a_result_or_its_name():
    np.save("rows.npy", rows := np.vstack([DIGITS[:250], DIGITS[250:] + 100]))
    first = mfpipe.embed("rows.npy", name="first", output="first.csv", **UMAP)
    expected = embed(rows, init=first.to_numpy(), **UMAP)
    first.export("first.npy")
    for init in (first, "first", Path("first.npy"), "first.csv"):
        np.testing.assert_array_equal(embed("rows.npy", init=init, **UMAP), expected)
    planned = plan("rows.npy", Store.at("mfpipe.zarr"), Settings(init="first", **UMAP), Monitor())
    assert set(statuses(planned).values()) == {"reused"}
    with pytest.raises(mfpipe.InputError, match=r"first\.npy"):
        embed("rows.npy", init="first.npy", output="first.npy", **UMAP)


def test_a_fit_that_starts_from_its_own_name_can_be_repeated_and_an_outputs_ids_are_no_axis():
    pd.DataFrame(DIGITS).add_prefix("p").assign(patient=np.arange(500) * 977).to_parquet("digits.parquet")
    options = {"id_column": "patient", **UMAP}
    embed("digits.parquet", output="first.csv", **options)
    moved, again = (mfpipe.embed("digits.parquet", init="umap", **options) for _ in range(2))
    assert set(statuses(again.summary).values()) == {"reused"}
    np.testing.assert_array_equal(embed("digits.parquet", init="first.csv", **options), moved.to_numpy())


def test_an_earlier_result_starts_a_map_of_more_rows():
    earlier = mfpipe.embed(DIGITS[:400], **UMAP)
    assert (correlations(embed(DIGITS, init=earlier, **UMAP)[:400], earlier.to_numpy()) > 0.9).all()


@both
def test_labels_part_what_the_data_does_not_and_some_may_be_missing(options):
    rng = np.random.default_rng(0)
    rows, labels = rng.standard_normal((600, 5)), rng.integers(2, size=600)
    result = mfpipe.embed(rows, supervise=np.where(np.arange(600) < 500, labels, -1), method=options["method"])
    found = result.to_numpy()[:500]
    assert KNeighborsClassifier(10).fit(found[::2], labels[:500:2]).score(found[1::2], labels[1:500:2]) > 0.9
    assert any("100 rows have no label" in note for note in result.summary["notes"])


def test_a_supervising_column_is_not_embedded_and_other_labels_give_another_fit():
    pd.DataFrame(DIGITS).add_prefix("p").assign(digit=LABELS).to_parquet("digits.parquet")
    result = mfpipe.embed("digits.parquet", supervise="digit", **UMAP)
    np.testing.assert_array_equal(result.to_numpy(), embed(DIGITS, supervise=LABELS, store="store", **UMAP))
    assert result.summary["n_columns"] == 64
    assert statuses(mfpipe.embed(DIGITS, supervise=LABELS % 2, store="store", **UMAP).summary)["layout"] == "computed"


def test_a_blank_line_in_a_file_of_labels_is_no_label():
    Path("labels.txt").write_text("".join(f"{label}\n" if at % 5 else "\n" for at, label in enumerate(LABELS)))
    assert "100 rows have no label" in str(mfpipe.embed(DIGITS, supervise="labels.txt", **UMAP).summary["notes"])


def test_measurements_supervise_too():
    rng = np.random.default_rng(0)
    rows, heights = rng.standard_normal((600, 5)), rng.random(600)
    nearest = NearestNeighbors(n_neighbors=5).fit(embed(rows, supervise=heights, **UMAP)).kneighbors()[1]
    assert np.corrcoef(heights, heights[nearest].mean(axis=1))[0, 1] > 0.8


def test_densmap_keeps_the_local_radii():
    rows = np.random.default_rng(0).standard_normal((900, 6)) * np.repeat([0.3, 1, 3], 300)[:, None]
    rows[:, 0] += np.repeat([0, 4, 12], 300)

    def radii(points):
        return np.log(NearestNeighbors(n_neighbors=14).fit(points).kneighbors()[0].mean(axis=1))

    plain, dense = (np.corrcoef(radii(rows), radii(embed(rows, method="umap", densmap=each)))[0, 1] for each in (0, 1))
    assert dense > 0.8 > plain


@both
def test_exaggeration_tightens_clusters_and_a_tiny_rate_leaves_the_start(options):
    usual, tight = (silhouette_score(embed(DIGITS, exaggeration=each, **options), LABELS) for each in (0.3, 2))
    assert tight > usual + 0.03
    start = np.random.default_rng(0).random((500, 2))
    assert (
        correlations(embed(DIGITS, init=start, learning_rate=1e-9, **options | {"n_epochs": 5}), start) > 0.99
    ).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"init": "pcaa"}, "is no file, and not one of: spectral, pca, random"),
        ({"init": np.ones((3, 2))}, "has 3 rows, but the input has 500"),
        ({"init": DIGITS[:, 5:6]}, "has 1 coordinates"),
        ({"init": np.ones((500, 2))}, "all rows at one point"),
        ({"supervise": LABELS[:10]}, "supervise gives 10 labels"),
        ({"min_dist": 2}, "more than spread"),
        ({"method": "tsne", "densmap": True}, "densmap has no effect"),
        ({"method": "isomap", "supervise": LABELS}, "supervise has no effect"),
    ],
)
def test_a_control_that_cannot_work_is_refused(options, message):
    with pytest.raises(mfpipe.InputError, match=message):
        embed(DIGITS, **{"method": "umap"} | options)
