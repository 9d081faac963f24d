"""The autoencoders, the contrastive network and the flow."""

import itertools
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from scipy.spatial import KDTree
from scipy.stats import multivariate_normal
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier

import mfpipe
from mfpipe.datasets import swiss_roll
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.neural import minibatches as mixing
from tests.helpers import cli, cli_json, embed, interrupted
from tests.jobs import scratch_job

DIGITS, LABELS = load_digits(return_X_y=True)
SEEN, UNSEEN = DIGITS[::2], DIGITS[1::2]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["autoencoder", "vae"])
def test_held_out_digits_are_rebuilt_far_better_than_by_pca(method):
    errors = [
        np.mean((model.inverse_transform(model.transform(UNSEEN)) - UNSEEN) ** 2)
        for model in (mfpipe.embed(SEEN, method=method, max_steps=1600), PCA(2).fit(SEEN))
    ]
    assert errors[0] < 0.75 * errors[1]


@pytest.mark.slow
def test_contrastive_coordinates_tell_new_digits_apart():
    result = mfpipe.embed(SEEN, method="contrastive", max_steps=400)
    assert (
        KNeighborsClassifier(10).fit(result.embedding[:], LABELS[::2]).score(result.transform(UNSEEN), LABELS[1::2])
        > 0.9
    )


@pytest.mark.slow
def test_contrastive_sees_wide_sparse_rows_through_their_principal_axes():
    rng, kinds = np.random.default_rng(0), np.arange(1500) % 3
    rows = sp.csr_array(rng.poisson(rng.dirichlet(np.full(3000, 0.02), 3)[kinds] * 40).astype(np.float32))
    result = mfpipe.embed(rows[:1400], method="contrastive", max_steps=50)
    classifier = KNeighborsClassifier().fit(result.embedding[:], kinds[:1400])
    assert classifier.score(result.transform(rows[1400:]), kinds[1400:]) > 0.98


@pytest.mark.slow
def test_the_flow_beats_a_gaussian_and_its_samples_lie_near_the_sheet(roll):
    result, new = mfpipe.embed(roll[0], method="normalizing-flow", max_steps=600), swiss_roll(1000, part=1)[0]
    gaussian, sheet = (
        multivariate_normal(roll[0].mean(axis=0), np.cov(roll[0].T), seed=0),
        KDTree(swiss_roll(50_000)[0]),
    )
    assert result.log_density(new).mean() > gaussian.logpdf(new).mean() + 2
    assert np.median(sheet.query(result.sample(1000))[0]) < 0.2 * np.median(sheet.query(gaussian.rvs(1000))[0])


@pytest.mark.slow
@pytest.mark.parametrize(("unit", "thinness"), [(1, 0.5), (1e-9, 0.5), (1, 0.01)])
def test_the_density_adds_up_to_one_in_the_users_units(unit, thinness):
    rows = np.random.default_rng(0).standard_normal((500, 2))
    rows[:, 1] += rows[:, 0] ** 2 / 4
    sides, line = unit * np.array([1, thinness]), np.linspace(-8, 8, 161)
    result = mfpipe.embed(rows * sides, method="normalizing-flow", max_steps=40, n_components=1)
    densities = np.exp(result.log_density(np.array(list(itertools.product(line, line))) * sides))
    assert densities.sum() * np.prod(0.1 * sides) == pytest.approx(1, abs=0.02)


@pytest.mark.slow
def test_the_command_line_writes_densities_and_seeded_samples(roll):
    pd.DataFrame(roll[0], columns=list("xyz")).to_parquet("roll.parquet")
    cli_json("run", "roll.parquet", "--method", "normalizing-flow", "--max-steps", 10, "-o", "out.parquet")
    assert cli_json("sample", "--rows", 70, "--seed", 4, "-o", "drawn.csv")["n_rows"] == 70
    result, drawn = mfpipe.open(), pd.read_csv("drawn.csv")
    np.testing.assert_allclose(pd.read_parquet("out.parquet")["log_density"], result.log_density(roll[0]))
    np.testing.assert_allclose(drawn[list("xyz")], result.sample(70, seed=4))
    assert not np.allclose(drawn, result.sample(70))
    with pytest.raises(mfpipe.InputError, match="'vae' or 'normalizing-flow'"):
        mfpipe.embed(roll[0], method="pca").sample(5)


@pytest.mark.slow
def test_training_stops_when_the_held_out_loss_does():
    found = mfpipe.embed(np.random.default_rng(0).standard_normal((400, 12)), method="autoencoder").summary
    assert found["stopped_early"]
    assert found["steps"] <= 3000


@pytest.mark.slow
def test_training_that_is_cut_off_ends_in_the_same_bits_and_leaves_torch_as_it_was():
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    found, attempts = interrupted(SEEN[:300], 1, "train", method="vae", max_steps=450)
    assert attempts > 3
    np.testing.assert_array_equal(found, embed(SEEN[:300], method="vae", max_steps=450))
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == threads


def test_batches_from_sorted_rows_are_well_mixed_and_held_out_rows_are_in_none(monkeypatch):
    monkeypatch.setattr(mixing, "BLOCK_VALUES", 2000)
    starts = np.arange(0, 10_001, 1000)
    with scratch_job() as job:
        job.once("index", lambda: {"starts": starts})
        mixed = mixing.mix(job, Cells(job.checkpoint), lambda rows, _, at: (starts[at] + rows)[:, None], 1, 10**6, 0)
        batches = partial(mixed.batches, 100)
        one_pass = list(itertools.islice(batches(0), sum(-(-size // 100) for size in mixed.sizes)))
        np.testing.assert_array_equal(next(batches(37)), one_pass[37])
        np.testing.assert_array_equal(np.sort(np.vstack([*one_pass, mixed.held_out])[:, 0]), np.arange(10_000))
    assert min(batch.std() for batch in one_pass) > 2300


@pytest.mark.slow
def test_a_device_that_is_not_there_is_named(roll_file):
    done = cli("run", roll_file, "--method", "vae", "--device", "cuda:99")
    assert done.returncode == 2
    assert "no --device cuda:99" in done.stderr


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("method", ["autoencoder", "vae", "contrastive", "normalizing-flow"])
def test_a_gpu_is_used_and_learns_as_much(method):
    found = [mfpipe.embed(DIGITS, method=method, max_steps=600, device=each).summary for each in ("auto", "cpu")]
    assert [each["device"] for each in found] == ["cuda", "cpu"]
    assert found[0]["held_out_loss"] == pytest.approx(found[1]["held_out_loss"], abs=0.15)


@pytest.mark.slow
def test_without_torch_the_error_gives_the_command_and_other_methods_run(roll_file):
    program = "import sys; sys.modules['torch'] = None; from mfpipe.cli import main; main()"
    run = partial(subprocess.run, capture_output=True, text=True)
    refused, done = (
        run([sys.executable, "-c", program, "run", roll_file, "--method", each]) for each in ("vae", "umap")
    )
    assert (refused.returncode, done.returncode) == (2, 0)
    assert 'pip install "mfpipe[neural]"' in refused.stderr


@pytest.mark.slow
def test_learning_from_perturbed_views_steadies_the_map_under_noise():
    noisy, moved = UNSEEN + 4 * np.random.default_rng(0).standard_normal(UNSEEN.shape), {}
    for pairs in ("neighbors", "augment"):
        result = mfpipe.embed(SEEN, method="contrastive", max_steps=200, pairs=pairs)
        placed = result.transform(UNSEEN)
        moved[pairs] = np.linalg.norm(result.transform(noisy) - placed, axis=1).mean() / placed.std()
    assert KNeighborsClassifier(10).fit(result.embedding[:], LABELS[::2]).score(placed, LABELS[1::2]) > 0.85
    assert moved["augment"] < 0.95 * moved["neighbors"]
