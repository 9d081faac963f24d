"""Using a result needs no right to write to its store, and does not wait for whoever has it."""

import errno
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest

import mfpipe
from mfpipe.store import Store, files
from mfpipe.store.lease import Lease
from tests.helpers import brief, statuses


@pytest.fixture
def rows(roll):
    return roll[0][:400]


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def contents():
    return {path: path.read_bytes() for path in Path("store/checkpoints").rglob("*") if path.is_file()}


def refuse_writes(patch, code=errno.EROFS):
    write = files.write_whole

    def refusing(target, *rest):
        if Path(target).is_relative_to(Path("store").absolute()):
            raise OSError(code, os.strerror(code), target)
        write(target, *rest)

    patch.setattr(files, "write_whole", refusing)


def uses(result, rows):
    np.save("new.npy", rows[:30] + 0.01)
    np.save("axes.npy", result.embedding[:30])
    result.export("out.h5ad")
    result.report("report.html")
    return [result.transform("new.npy"), result.inverse_transform("axes.npy"), result.evaluate()["trustworthiness"]]


@pytest.mark.slow
@pytest.mark.parametrize("obstacle", ["EROFS", "EACCES", "ENOSPC", "writer"])
def test_a_result_is_used_without_writing_to_its_store(rows, obstacle, temporary, monkeypatch):
    result = mfpipe.embed(rows, store="store")
    before, writer = contents(), Lease(Store.at("store").files)
    with monkeypatch.context() as patch:
        if obstacle == "writer":
            assert writer.try_acquire()
        else:
            refuse_writes(patch, getattr(errno, obstacle))
        found = uses(result, rows)
    assert contents() == before
    assert not list(temporary.iterdir())
    if obstacle == "writer":
        writer.release()
    np.testing.assert_equal(found, uses(result, rows))


def test_rows_are_sampled_from_a_read_only_store(rows, monkeypatch):
    result = mfpipe.embed(rows, store="store", **brief("vae") | {"max_steps": 5})
    refuse_writes(monkeypatch)
    result.sample(10, output="made.npy")
    np.testing.assert_array_equal(np.load("made.npy"), result.sample(10))


def test_what_a_read_only_store_holds_is_reused_unless_it_is_damaged(rows, monkeypatch):
    result = mfpipe.embed(rows, store="store", method="pca")
    expected = result.evaluate()["trustworthiness"]
    refuse_writes(monkeypatch)
    assert set(statuses(result.evaluate()).values()) == {"reused"}
    for chunk in Path("store/checkpoints").glob("scores-*/queries/*/0/c/0"):
        if chunk.is_file():
            chunk.write_bytes(b"")
    again = result.evaluate()
    assert statuses(again)["scores"] == "computed"
    assert again["trustworthiness"] == expected


def test_a_fit_into_a_read_only_store_is_refused(rows, monkeypatch):
    Store.at("store").create()
    refuse_writes(monkeypatch)
    with pytest.raises(mfpipe.InputError, match=r"Cannot write to the store.*Read-only"):
        mfpipe.embed(rows, store="store")


def test_damage_that_a_transform_of_an_array_meets_is_repaired_by_the_next_run(rows):
    expected = mfpipe.embed(rows, store="store").transform(rows[:30] + 0.01)
    next(Path("store/checkpoints").glob("geodesics-*/paths/distances/0/c/0")).write_bytes(b"")
    with pytest.raises(mfpipe.MfpipeError, match="damaged or missing"):
        mfpipe.open("store").transform(rows[:30] + 0.01)
    np.testing.assert_array_equal(mfpipe.embed(rows, store="store").transform(rows[:30] + 0.01), expected)
