"""Noise, strays, uneven density and collapsing axes, under the defaults."""

import numpy as np
import pytest
from sklearn.decomposition import PCA

import mfpipe
from benchmarks.harness import knn_accuracy
from benchmarks.truth import LLE_FAMILY, middle_spread
from benchmarks.workloads import FASHION, fashion_mnist
from mfpipe.datasets import r_squared, roll_with_strays, swiss_roll, uneven_sheet
from tests.helpers import embed, interrupted


@pytest.mark.slow
@pytest.mark.parametrize("method", LLE_FAMILY)
def test_a_noisy_sheet_is_unrolled_and_so_are_its_new_rows(method):
    (rows, truth), (new, new_truth) = (swiss_roll(n, noise=0.2, part=n) for n in (8000, 500))
    result = mfpipe.embed(rows, method=method)
    assert result.summary["findings"] == []
    assert r_squared(np.vstack([result.to_numpy(), result.transform(new)]), np.vstack([truth, new_truth])) >= 0.95
    np.testing.assert_allclose(result.to_numpy().T @ result.to_numpy(), np.eye(2), atol=1e-6)


@pytest.mark.parametrize("method", ["lle", "ltsa"])
def test_a_number_for_reg_gives_the_textbook_method_and_its_failure_is_found(method):
    rows, truth = swiss_roll(8000, noise=0.2)
    result = mfpipe.embed(rows, method=method, reg=1e-3)
    assert "n_means" not in result.summary
    assert r_squared(result.to_numpy(), truth) < 0.8
    assert result.summary["findings"]


@pytest.mark.slow
def test_each_noisy_piece_gets_its_own_means_and_a_crash_changes_nothing():
    (first, truth), (second, other) = swiss_roll(4000, noise=0.2), swiss_roll(3000, noise=0.2, seed=1)
    rows = np.vstack([first, second + 100, np.random.default_rng(0).normal(size=(20, 3)) - 100])
    found, attempts = interrupted(rows, 20, method="ltsa")
    assert min(r_squared(found[:4000], truth), r_squared(found[4000:7000], other)) >= 0.95
    assert attempts > 2
    np.testing.assert_array_equal(found, embed(rows, method="ltsa"))


@pytest.mark.parametrize(("method", "seed"), [("isomap", 0), ("isomap", 1), ("lle", 2), ("ltsa", 3)])
@pytest.mark.slow
def test_common_strays_make_no_short_circuit(method, seed):
    rows, truth = roll_with_strays(15_000, 0.05, seed=seed)
    result = mfpipe.embed(rows, method=method)
    assert np.isfinite(result.to_numpy()).all()
    assert r_squared(result.to_numpy()[:15_000], truth) >= 0.98
    assert (result.summary["n_pieces"], result.summary["findings"]) == (1, [])


@pytest.mark.slow
@pytest.mark.parametrize(("abrupt", "method"), [(False, "isomap"), (True, "isomap"), (True, "ltsa")])
def test_a_sheet_whose_density_varies_a_thousand_times_stays_whole(abrupt, method):
    rows, truth = uneven_sheet(30_000, abrupt=abrupt, seed=2)
    result = mfpipe.embed(rows, method=method)
    assert result.summary["n_pieces"] == 1
    assert r_squared(result.to_numpy(), truth) >= 0.99


@pytest.mark.slow
@pytest.mark.parametrize("method", [*LLE_FAMILY, "laplacian", "diffusion"])
def test_a_few_loosely_tied_rows_do_not_take_an_axis(method):
    rng = np.random.default_rng(0)
    cloud = rng.normal(size=(1500, 12)) * np.linspace(2, 1, 12)
    tail = np.linspace(0, 14, 30)[:, None] * np.eye(12)[-1] + 0.1 * rng.normal(size=(30, 12))
    rows = np.vstack([cloud, tail])
    assert middle_spread(embed(rows, method=method)) > 0.5
    if method != "lle":  # LLE is not drawn to this tail in the first place.
        assert middle_spread(embed(rows, method=method, reg=1e-3)) < 0.3


@pytest.mark.slow
@pytest.mark.skipif(not FASHION.exists(), reason="needs Debian's dataset-fashion-mnist")
@pytest.mark.parametrize("method", ["ltsa", "hessian-lle"])
def test_images_do_not_collapse_and_are_told_apart_better_than_by_pca(method):
    rows, labels = (each[:4000] for each in fashion_mnist())
    found = embed(rows, method=method)
    assert middle_spread(found) > 0.5
    assert knn_accuracy(found, labels) > knn_accuracy(PCA(2).fit_transform(rows), labels)


@pytest.mark.skipif(not FASHION.exists(), reason="needs Debian's dataset-fashion-mnist")
@pytest.mark.parametrize("method", ["isomap", "pca"])
def test_foreign_rows_are_novel_and_held_out_ones_are_not(method):
    rows, held_out = np.split(fashion_mnist()[0][:6000], [4000])
    result = mfpipe.embed(rows, method=method)
    foreign = np.random.default_rng(0).permuted(held_out[:200], axis=1)
    drift = result.transform(held_out, output="held.npy")["drift"]
    assert (drift["novel_share"] <= 0.02, drift["drifted"]) == (True, False)
    with pytest.warns(UserWarning, match="are novel"):
        assert result.transform(foreign, output="foreign.npy")["drift"]["novel_share"] >= 0.8
