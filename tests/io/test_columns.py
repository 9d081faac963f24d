"""Columns of vectors that cannot be read, and the types of ids."""

import datetime
import decimal
import errno
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mfpipe
from mfpipe.errors import InputError
from mfpipe.io.writers.formats import WRITERS
from mfpipe.io.writers.output_table import OutputTable
from tests.io.reading import streamed, taken

N = 40
X = np.random.default_rng(0).normal(size=(N, 20))
BESIDE = {"price": X[:, 0], "weight": X[:, 1], "size": X[:, 2]}
IN_BRACKETS = {
    "json": [str(row.tolist()) for row in X],
    "pgvector": [str(row.tolist()).replace(" ", "") for row in X],
    "numpy": [str(row) for row in X],
    "postgres": ["{" + ",".join(map(str, row)) + "}" for row in X],
}
AS_TEXT = {
    "repr": [repr(row) for row in X.astype("f4")],
    "shortened": [np.array2string(row, threshold=5) for row in X],
    "spark": [f"(20,[0,3],[{row[0]},{row[3]}])" for row in X],
    "spaces": [" ".join(map(str, row)) for row in X],
    "semicolons": [";".join(map(str, row)) for row in X],
}
PACKED = AS_TEXT | {
    "struct": [{"type": 1, "values": row.tolist()} for row in X],
    "fields": [dict(zip("xyz", row, strict=False)) for row in X],
    "nested": [row.reshape(4, 5).tolist() for row in X],
    "strings": [list(map(str, row)) for row in X],
    "bytes": [row.tobytes() for row in X],
    "map": pa.array([[(0, row[0])] for row in X], pa.map_(pa.int32(), pa.float64())),
    "empty": pa.array([None] * N, pa.list_(pa.float32())),
}


@pytest.mark.parametrize("form", PACKED)
def test_unreadable_vectors_in_parquet_are_refused(form):
    pq.write_table(pa.table(BESIDE | {"v": PACKED[form]}), "x.parquet")
    with pytest.raises(InputError, match=r'column "v" holds vectors .* --columns'):
        streamed("x.parquet")
    assert streamed("x.parquet", columns="price,weight").rows.tolist() == X[:, :2].tolist()


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize("form", AS_TEXT)
def test_vectors_in_a_text_column_are_refused(form, delimiter):
    pd.DataFrame({"v": AS_TEXT[form]} | BESIDE).to_csv("x.csv", sep=delimiter)
    with pytest.raises(InputError, match='column "v" holds vectors'):
        streamed("x.csv")
    assert streamed("x.csv", columns="price,weight").rows.tolist() == X[:, :2].tolist()


@pytest.mark.parametrize("source", ["x.csv", "x.tsv", "x.parquet", "frame"])
@pytest.mark.parametrize("form", IN_BRACKETS)
def test_vectors_in_brackets_are_read(form, source):
    frame = pd.DataFrame({"v": IN_BRACKETS[form]} | BESIDE)
    if source.endswith("sv"):
        frame.to_csv(source, sep="," if source == "x.csv" else "\t")
    elif source == "x.parquet":
        frame.to_parquet(source)
    source, decimals = frame if source == "frame" else source, 1e-7 if form == "numpy" else 0
    found = streamed(source)
    np.testing.assert_allclose(found.rows, X, rtol=0, atol=decimals)
    assert found.columns == [f"v[{at}]" for at in range(20)]
    np.testing.assert_allclose(streamed(source, columns="v[7],weight").rows, X[:, [7, 1]], rtol=0, atol=decimals)


@pytest.mark.parametrize("top", ["", "name,v\n", "Vectors of 2024,\n\nname,v\n", "sep=,\nname,v\n"])
def test_vectors_in_brackets_are_found_under_any_top(top):
    Path("x.csv").write_text(top + "".join(f'w{at},"{row}"\n' for at, row in enumerate(IN_BRACKETS["json"])))
    np.testing.assert_array_equal(streamed("x.csv").rows, X)


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("[1, 2]", "has 2 values"),
        ("", "has no vector"),
        (str([1] * 20)[:-1], "has no vector"),
        (str([1] * 19 + ["x"]), "holds"),
    ],
)
def test_faulty_vector_in_brackets_is_named(cell, cause):
    pd.DataFrame({"v": [*IN_BRACKETS["json"][:7], cell, *IN_BRACKETS["json"][8:]]}).to_csv("x.csv")
    with pytest.raises(InputError, match=f'x.csv: line 9 {cause}.*column "v"'):
        taken("x.csv")


def test_a_true_list_comes_before_one_in_brackets():
    found = streamed(pa.table({"tags": ["[1, 2, 3]"] * N, "v": X.tolist()}))
    np.testing.assert_array_equal(found.rows, X)


def test_vectors_cut_up_by_the_delimiter_are_refused():
    Path("x.csv").write_text("".join(f"w{at},{row}\n" for at, row in enumerate(IN_BRACKETS["json"])))
    with pytest.raises(InputError, match="holds vectors"):
        streamed("x.csv")


def test_other_nested_columns_are_only_left_out():
    others = {"tags": [["a", "b"]] * N, "bin": ["(0.5, 1.5]"] * N, "about": [{"name": "a", "age": 3}] * N}
    assert taken(pa.table(BESIDE | others)).columns == list(BESIDE)


STEPS = np.arange(N)
IDS = {
    "uint64": pa.array([2**64 - 1 - row for row in range(N)], pa.uint64()),
    "gap": pa.array([None, *range(-3, N - 4)], pa.int64()),
    "nanoseconds": pa.array(1_700_000_000 * 10**9 + 500 * STEPS, pa.timestamp("ns")),
    "zoned": pa.array(1_698_530_000 * 10**6 + 600_100_000 * STEPS, pa.timestamp("us", "Europe/Berlin")),
    "date": pa.array([datetime.date(2020, 1, 1) + datetime.timedelta(row) for row in range(N)]),
    "duration": pa.array(STEPS, pa.duration("ms")),
    "uuid": pa.array([uuid.UUID(int=row << 100).bytes for row in range(N)], pa.uuid()),
    "bytes": pa.array([bytes([row] * 16) for row in range(N)], pa.binary(16)),
    "decimal": pa.array([decimal.Decimal(row) for row in range(N)], pa.decimal128(20, 0)),
}


def exported_ids(source, **options):
    mfpipe.embed(source, method="pca", output="out.parquet", **options)
    return pq.read_table("out.parquet").column(0).combine_chunks()


@pytest.mark.parametrize("kind", IDS)
def test_ids_from_parquet_keep_their_type(kind):
    pq.write_table(pa.table(BESIDE | {"key": IDS[kind]}), "x.parquet")
    assert exported_ids("x.parquet", id_column="key").equals(IDS[kind])


@pytest.mark.parametrize("kind", ["uint64", "zoned", "date", "uuid"])
def test_index_of_a_frame_keeps_its_type(kind):
    index = pd.Index(IDS[kind].to_pylist(), name="key")
    assert exported_ids(pd.DataFrame(BESIDE, index)).equals(IDS[kind])


def test_ids_of_shards_that_differ_in_type_stay_text():
    ids = [np.array(["7"], "T"), np.array(["007"], "T")]
    table = OutputTable("a", 2, 2, ["a_1"], lambda block: X[:1, :1], "id", ids.__getitem__, id_type="uint64")
    WRITERS[".parquet"](Path("out.parquet"), table)
    assert pq.read_table("out.parquet")["id"].to_pylist() == ["7", "007"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_full_disk_under_h5ad_is_enospc():
    with pytest.raises(OSError) as caught:
        WRITERS[".h5ad"](Path("/dev/full"), OutputTable("a", N, 1, ["a_1"], lambda block: X[:, :1]))
    assert caught.value.errno == errno.ENOSPC


def test_h5ad_that_runs_out_of_room_halfway_is_a_plain_oserror():
    script = """
import pathlib, resource, numpy as np
from mfpipe.io.writers.formats import WRITERS
from mfpipe.io.writers.output_table import OutputTable
resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
try:
    WRITERS[".h5ad"](pathlib.Path("out.h5ad"), OutputTable("a", 20_000, 1, ["a_1"], lambda block: np.ones((20_000, 1))))
except OSError as error:
    print(error.errno)
"""
    done = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, f"{errno.EFBIG}\n", "")
