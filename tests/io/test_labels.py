import os
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest

import mfpipe
from mfpipe.execution import Monitor
from mfpipe.io.labels import load_labels
from mfpipe.pipeline.fit import fit
from mfpipe.pipeline.fitted import Fitted
from mfpipe.pipeline.labelling import labels_of
from mfpipe.pipeline.update import update_result
from mfpipe.settings import InputOptions, Settings, UpdateOptions
from mfpipe.store import Store
from tests.web import web_server

KINDS = np.repeat(["far", "near"], [120, 80])
ROWS = np.random.default_rng(0).normal(size=(200, 3)) + 9 * (KINDS == "far")[:, None]
SHUFFLED = np.random.default_rng(1).permutation(KINDS)


def texts(labels):
    return labels.texts(np.arange(len(labels.values)))


def in_use():
    return texts(labels_of(Fitted.open(Store.at("mfpipe.zarr"), None), None))


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("name", ["kinds.csv", "kinds.npy", "download"])
def test_labels_come_from_a_url(name, ranges):
    np.save("kinds.npy", KINDS)
    for each in ("kinds.csv", "download"):
        Path(each).write_text("\n".join(["kind", *KINDS]))
    with web_server(ranges) as host:
        assert texts(load_labels(None, f"http://{host}/{name}", InputOptions(), 200)) == KINDS.tolist()


def test_labels_come_from_object_storage():
    fsspec.filesystem("memory").pipe_file("/labels/kinds.txt", "\r\n".join([*KINDS, ""]).encode())
    assert texts(load_labels(None, "memory://labels/kinds.txt", InputOptions(), 200)) == KINDS.tolist()


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["a", None, float("nan"), "None"], ["a", "", "", "None"]),
        (pd.Series(["a", None, "b", "a"], index=[7, 5, 3, 1]), ["a", "", "b", "a"]),
        (pd.Series(["a", None, "b", "a"], dtype="category"), ["a", "", "b", "a"]),
        (pd.Series([True, None, False, True], dtype="boolean"), ["True", "", "False", "True"]),
        (pd.Series([3, None, 1, 3], dtype="Int64"), ["3", "", "1", "3"]),
        (np.array([[3], [2], [1], [3]], np.uint64), ["3", "2", "1", "3"]),
        (np.ma.masked_equal([3, 2, 1, 3], 2), ["3", "", "1", "3"]),
        ((0.5, 1, 2, 3), ["0.5", "1", "2", "3"]),
    ],
)
def test_labels_in_memory_may_be_any_collection(given, expected):
    assert texts(load_labels(None, given, InputOptions(), 4)) == expected


def test_a_fit_keeps_labels_in_memory():
    fit(ROWS, Store.at("mfpipe.zarr"), Settings(method="pca"), Monitor(), in_memory={"labels": pd.Series(KINDS)})
    assert in_use() == KINDS.tolist()
    with pytest.raises(mfpipe.InputError, match=r"shape \(100, 2\)"):
        fit(
            ROWS,
            Store.at("mfpipe.zarr"),
            Settings(method="pca"),
            Monitor(),
            in_memory={"labels": KINDS.reshape(100, 2)},
        )


def test_a_changed_file_of_labels_is_used_from_any_folder(monkeypatch):
    np.save("x.npy", ROWS), np.save("kinds.npy", SHUFFLED)
    result = mfpipe.embed("x.npy", labels="kinds.npy", method="pca")
    assert result.evaluate()["knn_accuracy"] < 0.7
    np.save("kinds.npy", KINDS)
    os.mkdir("elsewhere"), monkeypatch.chdir("elsewhere")
    assert result.evaluate()["knn_accuracy"] == 1
    np.save("../kinds.npy", KINDS[1:])
    with pytest.raises(mfpipe.InputError, match="now gives 199 labels for 200 rows"):
        result.evaluate()


def test_labels_that_changed_with_the_input_are_not_put_on_the_earlier_rows():
    np.save("x.npy", ROWS), np.save("kinds.npy", KINDS)
    mfpipe.embed("x.npy", labels="kinds.npy", method="pca")
    np.save("x.npy", ROWS[::-1]), np.save("kinds.npy", KINDS[::-1])
    assert in_use() == KINDS.tolist()


def test_labels_follow_a_folder_that_grows():
    def update():
        update_result("parts", Store.at("mfpipe.zarr"), UpdateOptions(method="pca", labels="kinds.npy"), Monitor())

    os.mkdir("parts")
    np.save("parts/2.npy", ROWS), np.save("kinds.npy", SHUFFLED)
    update()
    np.save("parts/1.npy", ROWS[:30]), np.save("kinds.npy", [*KINDS[:30], *KINDS])
    update()
    assert in_use() == KINDS.tolist()
