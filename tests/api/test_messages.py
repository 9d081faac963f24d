"""Errors and advice name Python's parameters in Python."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import mfpipe
from mfpipe.api.messages import advice_in_python_words, in_python_words
from mfpipe.datasets import swiss_roll

ROWS = swiss_roll(200)[0]


@pytest.mark.parametrize(
    ("with_flags", "in_python"),
    [
        ("Pass --n-neighbors 9 or less.", "Pass n_neighbors=9 or less."),
        ("Fix them, or pass --invalid skip.", "Fix them, or pass invalid='skip'."),
        (
            "Try --method isomap or ltsa, or fewer --n-neighbors.",
            "Try method='isomap' or 'ltsa', or fewer n_neighbors.",
        ),
        ("Use --method classical-mds.", "Use method='classical-mds'."),
        ("--perplexity 2.5 needs more.", "perplexity=2.5 needs more."),
        ("--reg has no effect on --method pca.", "reg has no effect on method='pca'."),
        ("Pass --replace to replace it, or another --store.", "Pass replace=True to replace it, or another store=."),
        ("Name a file with -o or --output.", "Name a file with output= or output=."),
        ("Pass --memory 512MiB or --device cuda:1.", "Pass memory='512MiB' or device='cuda:1'."),
        ("It isn't --header no, and that's all.", "It isn't header='no', and that's all."),
        ("Make one with `mfpipe run`.", "Make one with `mfpipe.embed`."),
    ],
)
def test_flags_become_parameters(with_flags, in_python):
    assert in_python_words(with_flags) == in_python


@pytest.mark.parametrize(
    "message",
    [
        "Give each worker --memory-limit 512MiB.",
        "runs/--seed and a--seed and --seed.npy and --seed/x are missing.",
        """Columns "a --seed 1" and '--pca' are left out.""",
    ],
)
def test_text_that_only_looks_like_an_option_is_kept(message):
    assert in_python_words(message) == message


@pytest.mark.parametrize("form", [str, Path])
def test_an_error_keeps_the_files_name_and_respells_the_fix(form):
    np.save("run --seed 1 .npy", np.vstack([ROWS, [[np.nan] * 3]]))
    with pytest.raises(mfpipe.InputError, match=r"run --seed 1 \.npy: row 200.* pass invalid='skip'") as raised:
        mfpipe.embed(form("run --seed 1 .npy"))
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


@pytest.mark.parametrize("function", ["embed", "graph", "dimension", "compare"])
def test_every_function_respells_its_errors(function):
    with pytest.raises(mfpipe.InputError, match=r"^block_rows cannot be 0"):
        getattr(mfpipe, function)(ROWS, block_rows=0)


def test_opening_and_using_a_result_respell_their_errors():
    with pytest.raises(mfpipe.InputError, match="Name one with store="):
        mfpipe.open("absent.zarr")
    with pytest.raises(mfpipe.InputError, match="Fit method='vae' or 'normalizing-flow'"):
        mfpipe.embed(ROWS, method="pca").sample(3)


@pytest.mark.parametrize(
    ("estimator", "parameters", "expected"),
    [
        ("LocallyLinearEmbedding", {"eigen_solver": "quick"}, "^eigen_solver cannot be 'quick'"),
        ("LocallyLinearEmbedding", {"method": "hessian", "n_neighbors": 3}, "^method='hessian' .* n_neighbors=6 or"),
        ("SpectralEmbedding", {"affinity": "rbf", "gamma": -1}, "^gamma cannot be -1"),
        ("Isomap", {"n_jobs": 2**40}, "^n_jobs cannot be"),
    ],
)
def test_an_estimator_uses_its_own_names(estimator, parameters, expected):
    with pytest.raises(mfpipe.InputError, match=expected):
        getattr(mfpipe, estimator)(**parameters).fit(ROWS)


def test_advice_is_respelled_in_a_copy():
    stored = {"notes": ["Try more --n-neighbors."], "name": "--seed"}
    assert advice_in_python_words(stored) == {"notes": ["Try more n_neighbors."], "name": "--seed"}
    assert stored["notes"] == ["Try more --n-neighbors."]


def test_a_results_findings_name_parameters():
    ball = np.random.default_rng(0).random((400, 5))
    findings = " ".join(mfpipe.embed(ball).evaluate()["findings"])
    assert "n_components" in findings or "n_neighbors" in findings
    assert "--" not in findings
