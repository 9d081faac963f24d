import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr

import mfpipe
from mfpipe.pipeline.recipes import stages_of
from mfpipe.settings import Settings
from tests.helpers import embed, statuses

# Dies, with no chance to tidy up, once some block of the named stage is done.
KILLED_RUN = """
import os, signal, sys
from mfpipe.execution import Monitor
from mfpipe.pipeline.fit import fit
from mfpipe.settings import Settings
from mfpipe.store import Store

class Killer(Monitor):
    def stage(self, name, work):
        self.armed = name == sys.argv[2]
        return work()

    def progress(self, step, done, total):
        if self.armed and done > (total - 1) // 2 and step != "check":
            os.kill(os.getpid(), signal.SIGKILL)

fit("roll.npy", Store.at("store"), Settings(method=sys.argv[1], block_rows=400), Killer())
"""

STAGES = {stage.name: method for method in ("lle", "isomap") for stage in stages_of(Settings(method=method))}
STAGES["ingest"] = STAGES.pop("prepare")  # Without --pca, that stage has no blocks.


def receipts():
    return {path: path.stat().st_mtime_ns for path in Path("store").glob("checkpoints/*/*/receipts/*.json")}


@pytest.mark.slow
@pytest.mark.parametrize("stage", STAGES)
def test_after_a_kill_only_unfinished_blocks_are_redone(stage, roll, roll_file):
    method = STAGES[stage]
    assert subprocess.run([sys.executable, "-c", KILLED_RUN, method, stage]).returncode == -signal.SIGKILL
    before = receipts()
    resumed = mfpipe.embed(roll_file, store="store", method=method, block_rows=400)
    found = list(statuses(resumed.summary).items())
    at = found.index((stage, "resumed"))
    assert all(status == "reused" for _, status in found[:at])
    assert all(before.get(path, written) == written for path, written in receipts().items())
    np.testing.assert_array_equal(resumed.embedding[:], embed(roll[0], method=method, block_rows=400))


def computed(result):
    return [name for name, status in statuses(result.summary).items() if status != "reused"]


def test_only_what_a_change_affects_is_computed(roll_file):
    mfpipe.embed(roll_file)
    assert computed(mfpipe.embed(roll_file)) == []
    assert computed(mfpipe.embed(roll_file, n_components=3)) == ["mds", "nystrom", "extend", "result"]
    assert computed(mfpipe.embed(roll_file, method="lle")) == ["weights", "cuts", "eigensolve", "extend", "result"]


def test_a_result_from_another_source_is_replaced_only_on_request(roll, roll_file):
    first = mfpipe.embed(roll_file)
    kept = first.embedding[:]
    np.save("other.npy", roll[0][:1000])
    with pytest.raises(mfpipe.InputError, match="replace=True"):
        mfpipe.embed("other.npy")
    np.testing.assert_array_equal(mfpipe.open().embedding[:], kept)
    mfpipe.embed("other.npy", replace=True)
    assert mfpipe.open().embedding.shape == (1000, 2)
    np.testing.assert_array_equal(zarr.open(first.path, mode="r")[:], kept)


def test_an_input_changed_in_place_is_embedded_afresh(roll_file):
    mfpipe.embed(roll_file)
    times = roll_file.stat()
    rows = np.load(roll_file, mmap_mode="r+")
    rows[[5, 6]] = rows[[6, 5]]
    rows.flush()
    os.utime(roll_file, ns=(times.st_atime_ns, times.st_mtime_ns))
    np.testing.assert_array_equal(embed(roll_file), embed(np.array(rows)))


def test_an_array_leaves_no_files_and_its_memory_goes_with_the_result(roll):
    import gc

    import fsspec

    gc.collect()
    held = len(fsspec.filesystem("memory").store)
    embedding = mfpipe.embed(roll[0]).embedding
    gc.collect()
    assert np.isfinite(embedding[:]).all()
    del embedding
    gc.collect()
    assert len(fsspec.filesystem("memory").store) == held
    assert not os.listdir()
