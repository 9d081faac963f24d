from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
import zarr

from mfpipe.store import Chunk, DamageError, Segments, Step, Store


@pytest.fixture(params=["disk", "memory"])
def step(request):
    return Step((Store.at("store") if request.param == "disk" else Store.in_memory()).files, "step")


def test_outputs_come_back_as_written(step):
    dense, sparse = np.arange(12.0).reshape(4, 3), sp.csr_array(np.eye(4, 9, dtype=np.float32))
    text, bounds = np.array(["é", "", "=1"], "T"), np.array([0, 1, 1, 4])
    outputs = {"dense": Segments(dense, bounds), "sparse": Segments(sparse, bounds), "text": text, "none": dense[:0]}
    step.write(3, outputs | {"count": np.int64(7)})
    assert step.finished() == {3}
    assert step.read(3, "count") == 7
    assert step.read(3, "none").shape == step.read(3, "dense", 1).shape == (0, 3)
    np.testing.assert_array_equal(step.read(3, "text"), text)
    np.testing.assert_array_equal(step.read(3, "dense"), dense)
    np.testing.assert_array_equal(step.read(3, "dense", 2), dense[1:])
    np.testing.assert_array_equal(step.read(3, "sparse", 2).toarray(), sparse[1:].toarray())


def test_plain_zarr_reads_what_a_step_wrote(step):
    rows = np.arange(10.0).reshape(5, 2)
    for block, part in enumerate((rows[:3], rows[3:])):
        step.write(block, {"joint": Chunk(part, 5, 3), "own": part > 4, "text": np.array(["a", "ß"], "T")})
    for name, expected in {"joint": rows, "own/1": rows[3:] > 4, "text/0": ["a", "ß"]}.items():
        np.testing.assert_array_equal(zarr.open(f"{step.files.url}/step/{name}", mode="r")[:], expected)


@pytest.mark.parametrize("file", ["rows/0/c/0", "receipts/0.json"])
@pytest.mark.parametrize("harm", ["flip", "truncate", "delete"])
def test_damage_is_never_read_as_data(file, harm):
    step = Step(Store.at("store").files, "step")
    step.write(0, {"rows": np.arange(100)})
    path = Path("store/step", file)
    raw = bytearray(path.read_bytes())
    raw[len(raw) // 2] ^= 1
    path.unlink() if harm == "delete" else path.write_bytes(raw if harm == "flip" else raw[:20])
    with pytest.raises(DamageError):
        step.read(0, "rows")
