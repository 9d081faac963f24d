"""Options as people give them from Python, and at their extremes."""

import contextlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mfpipe
from mfpipe.datasets import swiss_roll
from tests.helpers import embed

ROWS = swiss_roll(400)[0]


@pytest.mark.parametrize("form", [pd.Index, np.array, tuple])
def test_columns_may_be_any_collection(form):
    frame = pd.DataFrame(np.hstack([ROWS, ROWS**2]), columns=list("abcdef"))
    np.testing.assert_array_equal(embed(frame, columns=form(frame.columns[:3])), embed(ROWS))


@pytest.mark.parametrize("form", [np.array, list, pd.Series, "file"])
def test_labels_may_be_given_to_a_fit_as_they_are(form):
    labels = (ROWS[:, 0] > 0).astype(int)
    np.save("labels.npy", labels)
    result = mfpipe.embed(ROWS, labels=Path("labels.npy") if form == "file" else form(labels))
    assert result.evaluate()["knn_accuracy"] == result.evaluate(labels)["knn_accuracy"]


@pytest.mark.parametrize(
    "options",
    [
        {"block_rows": 10**12},
        {"block_rows": 2**31 - 1},
        {"method": "lle", "reg": 1e-300},
        {"method": "lle", "reg": 1e-12},
        {"method": "modified-lle", "reg": 1e300},
        {"method": "diffusion", "bandwidth": 1e-300},
        {"method": "laplacian", "weights": "heat", "bandwidth": 1e300},
        {"n_neighbors": 10**30},
        {"n_components": 10**30},
    ],
    ids=str,
)
def test_an_extreme_value_gives_a_result_or_a_refusal(options):
    with contextlib.suppress(mfpipe.InputError):
        assert np.isfinite(embed(ROWS, **options)).all()
