"""Arrow IPC, JSON Lines, xlsx, Delta and Spark's vectors, and the columns that any table gives as text."""

import gzip
import json
import sys
from pathlib import Path

import deltalake
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp

from mfpipe.errors import InputError
from mfpipe.io import lines, table
from mfpipe.io.readers import arrow_ipc, json_lines
from tests.io.reading import streamed, taken

N = 40
X = np.random.default_rng(0).normal(size=(N, 3)).round(6)
NAMES, NOTES = [f"doc{row}" for row in range(N)], ["one\ntwo", 'a "b", c', "", "é"] * 10
FRAME = pd.DataFrame(
    {"name": NAMES, "note": NOTES, "year": 2000 + np.arange(N) % 3} | dict(zip("abc", X.T, strict=True))
)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(lines, "PIECE_BYTES", 500)
    monkeypatch.setattr(table, "BATCH_VALUES", 20)
    monkeypatch.setattr(json_lines, "HEAD_ROWS", 5)
    monkeypatch.setattr(arrow_ipc, "HEAD_ROWS", 5)


def ipc_stream(path, frame=FRAME):
    whole = pa.table(frame)
    with pa.ipc.new_stream(path, whole.schema) as writer:
        writer.write_table(whole, max_chunksize=3)


WRITERS = {
    "x.csv": lambda path: FRAME.to_csv(path, index=False),
    "x.parquet": FRAME.to_parquet,
    "x.feather": lambda path: FRAME.to_feather(path, chunksize=17),
    "x.arrow": ipc_stream,
    "x.jsonl.gz": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "x.json": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "x.xlsx": lambda path: FRAME.to_excel(path, index=False),
    "delta": lambda path: deltalake.write_deltalake(path, FRAME),
    "frame": lambda path: None,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_table_gives_numbers_ids_and_texts(name):
    WRITERS[name](name)
    source = FRAME if name == "frame" else name
    found = streamed(source, keep="note", categorical="year")
    assert (found.rows.tolist(), found.ids, found.columns) == (X.tolist(), NAMES, ["a", "b", "c"])
    assert found.texts == {"note": NOTES, "year": list(map(str, FRAME["year"]))}
    assert found.layout.text_columns == {"note": None, "year": "int64"}
    found = streamed(source, columns="year", categorical="year")
    assert found.rows.shape == (N, 0) and len(found.texts["year"]) == N


def test_columns_of_an_array_come_as_text():
    np.savez("x.npz", X)
    for source in ("x.npz", X, sp.csr_array(X)):
        found = streamed(source, keep="1")
        assert (found.rows.tolist(), list(map(float, found.texts["1"]))) == (X[:, ::2].tolist(), X[:, 1].tolist())


@pytest.mark.parametrize(
    ("name", "cut"), [("x.feather", 30), ("x.arrow", 8), ("x.jsonl.gz", 30), ("x.json", 9), ("x.xlsx", 30)]
)
def test_truncated_table_is_an_input_error(name, cut):
    WRITERS[name](name)
    Path(name).write_bytes(Path(name).read_bytes()[:-cut])
    with pytest.raises(InputError, match=f"{name}.*truncated"):
        streamed(name)


def test_hugging_face_folder():
    Path("set").mkdir()
    for name, rows in {"data-00000-of-00002": X[:9], "data-00001-of-00002": X[9:], "cache-0a1b": X}.items():
        ipc_stream(f"set/{name}.arrow", {"embedding": rows.tolist()})
    Path("set/state.json").write_text('{"_split": null}')
    np.testing.assert_array_equal(streamed("set").rows, X)


def test_a_table_beside_the_usual_shards_is_passed_over():
    Path("in").mkdir()
    np.save("in/x.npy", X)
    WRITERS["x.json"]("in/about.jsonl")
    found = streamed("in")
    assert found.rows.tolist() == X.tolist() and "about.jsonl" in found.notes[0]


def test_json_types_may_change_after_the_head():
    records = [{"id": row, "v": [row, 1] if row < 20 else [0.5, row]} for row in range(N)]
    Path("x.jsonl").write_text("\n\n".join(map(json.dumps, records)), encoding="utf-8-sig")
    found = streamed("x.jsonl")
    assert (found.rows.tolist(), found.ids) == ([record["v"] for record in records], list(range(N)))
    Path("x.jsonl.gz").write_bytes(gzip.compress("\n".join(map(str, X.tolist())).encode()))
    np.testing.assert_array_equal(streamed("x.jsonl.gz").rows, X)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"v": [1]}', "has 1 values"),
        ("{}", "has 0 values"),
        ('{"v": [1, "x"]}', "holds"),
        ('{"v": [1, 2]} {"v": [1, 2]}', "is not JSON"),
        ("null", "is not one JSON object"),
    ],
)
def test_faulty_json_line_is_placed(line, cause):
    Path("x.jsonl").write_text('{"v": [1.5, 2]}\n' * 50 + f"\n{line}\n")
    with pytest.raises(InputError, match=f"x.jsonl: line 52 {cause}"):
        taken("x.jsonl")


def test_sheet_with_a_title_margins_and_empty_rows():
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Results")
    rows = [[None, name, note, *row] for name, note, row in zip(NAMES, NOTES, X.tolist(), strict=True)]
    for row in [[None, "Trial of 2024"], [], [None, "name", "note", "a", "b", "c"], *rows[:9], [], *rows[9:]]:
        sheet.append(row)
    book.save("x.xlsx")
    with pytest.raises(InputError, match='--key with one of: "Sheet", "Results"'):
        streamed("x.xlsx")
    found = streamed("x.xlsx", key="Results")
    assert (found.rows.tolist(), found.ids, found.columns) == (X.tolist(), NAMES, ["a", "b", "c"])
    sheet["E30"] = "#DIV/0!"
    book.save("x.xlsx")
    with pytest.raises(InputError, match=r'x.xlsx\[Results\]: line 30, column "b" holds "#DIV/0!"'):
        taken("x.xlsx", key="Results")


@pytest.mark.parametrize(("name", "module", "extra"), [("x.xlsx", "openpyxl", "xlsx"), ("delta", "deltalake", "delta")])
def test_missing_library_is_named_with_its_install_line(name, module, extra, monkeypatch):
    WRITERS[name](name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf'needs {module}.*pip install "mfpipe\[{extra}\]"'):
        streamed(name)


def test_delta_gives_only_current_rows_with_their_partitions():
    frame = FRAME.assign(place=["a b", "50%/x=y"] * 20)
    deltalake.write_deltalake("t", frame.assign(a=0.0), partition_by=["year", "place"])
    deltalake.write_deltalake("t", frame[:30], mode="overwrite")
    deltalake.write_deltalake("t", frame[30:], mode="append")
    deltalake.DeltaTable("t").delete("name = 'doc7'")
    found = streamed("t", keep="year,place")
    expected = frame.set_index("name").loc[found.ids]
    assert sorted(found.ids) == sorted(set(NAMES) - {"doc7"})
    np.testing.assert_array_equal(found.rows, expected[["a", "b", "c"]])
    assert found.texts == {"year": list(map(str, expected["year"])), "place": list(expected["place"])}
    Path(deltalake.DeltaTable("t").file_uris()[0]).unlink()
    with pytest.raises(InputError, match="parquet does not exist"):
        streamed("t")


def test_delta_features_that_change_rows_are_refused():
    deltalake.write_deltalake("t", FRAME, configuration={"delta.enableDeletionVectors": "true"})
    assert streamed("t").ids == NAMES
    first = Path("t/_delta_log/00000000000000000000.json")
    [added] = [action["add"] for action in map(json.loads, first.read_text().splitlines()) if "add" in action]
    # The example of an inline deletion vector in Delta's protocol.
    vector = {"storageType": "i", "pathOrInlineDv": "^Bg9^0rr910000000000iXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L"}
    vector |= {"sizeInBytes": 44, "cardinality": 6}
    actions = [{"remove": {"path": added["path"], "dataChange": True}}, {"add": added | {"deletionVector": vector}}]
    first.with_stem(f"{1:020}").write_text("\n".join(map(json.dumps, actions)))
    with pytest.raises(InputError, match="with deletion vectors"):
        streamed("t")
    first.write_text(first.read_text()[:-40])
    with pytest.raises(InputError, match="t cannot be read"):
        streamed("t")
    deltalake.write_deltalake("mapped", FRAME, configuration={"delta.columnMapping.mode": "name"})
    with pytest.raises(InputError, match="with column mapping"):
        streamed("mapped")


def spark_file(vectors):
    fields = {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
    pq.write_table(pa.table({"label": X[:, 0], "features": pa.array(vectors, pa.struct(fields))}), "x.parquet")


@pytest.mark.parametrize("n_dense", [0, 15, N])
def test_spark_vectors(n_dense):
    rows = X * (X > 0)
    vectors = [{"type": 0, "size": 3, "indices": np.flatnonzero(row), "values": row[row > 0]} for row in rows]
    vectors[:n_dense] = [{"type": 1, "values": row} for row in rows[:n_dense]]
    spark_file(vectors)
    found = streamed("x.parquet")
    assert found.rows.tolist() == rows.tolist() and sp.issparse(found.stored) == (n_dense < N)
    assert streamed("x.parquet", columns="features[2],label").rows.tolist() == np.c_[rows[:, 2], X[:, 0]].tolist()
    vectors[4:7] = [{"type": 0, "size": 3, "indices": [3], "values": [1]}, None, {"type": 1, "values": [1, 2]}]
    spark_file(vectors)
    found = streamed("x.parquet")
    is_faulty = np.isnan(found.rows).any(axis=1)
    assert np.flatnonzero(is_faulty).tolist() == [4, 5, 6] and "indices" in found.fault[2]
    np.testing.assert_array_equal(found.rows[~is_faulty], rows[~is_faulty])
