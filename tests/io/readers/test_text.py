import csv
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from mfpipe.errors import InputError
from mfpipe.io.files import File
from mfpipe.io.readers import text
from mfpipe.settings import InputOptions
from tests.io.reading import taken

ROWS = [[1.5, 2], [3, 4.25], [5.5, 6]]


def written(content):
    Path("x.csv").write_bytes(content.encode())
    return "x.csv"


@pytest.mark.parametrize(
    ("content", "columns", "ids"),
    [
        ("1.5,2\n3,4.25\n5.5,6", None, None),
        ("Run 7 of 2024\n\na,b\n1.5,2\n\n3,4.25\n,\n5.5,6\n", ["a", "b"], None),
        ("Title;;\r\nid;a;b\r\n007;1,5;2\r\n8;3;4,25\r\n9;5,5;6\r\n", ["a", "b"], ["007", "8", "9"]),
        ("a,b,\r1.5,2,\r3,4.25,\r5.5,6,\r", ["a", "b"], None),
        (",0,1\n4,1.5,2\n2,3,4.25\n9,5.5,6\n", ["0", "1"], [4, 2, 9]),
        ('"a" "b"\n"1" 1.5 2\n"2" 3 4.25\n"3" 5.5 6\n', ["a", "b"], [1, 2, 3]),
        ("# a b\n 1.5   2\n 3\t4.25 \n 5.5   6\n", ["a", "b"], None),
        ("id,a,b\n7.0,1.5,2\n8.0,3,4.25\n9.0,5.5,6\n", ["a", "b"], ["7.0", "8.0", "9.0"]),
        ("Run 7\na b\n1.5 2\n3 4.25\n5.5 6\n", ["a", "b"], None),
        ("1,5 2\n3 4,25\n5,5 6\n", None, None),
        ('name,a,b\n"p,\nq",1.5,2\nr,3,4.25\ns,5.5,6\n', ["a", "b"], ["p,\nq", "r", "s"]),
    ],
)
def test_dialects(content, columns, ids):
    found = taken(written(content))
    assert (found.rows.tolist(), found.columns, found.ids) == (ROWS, columns, ids)


def test_counter_and_text_are_left_out_and_said_so():
    found = taken(written("n,a,kind\n" + "".join(f"{row + 1},{row * row},t\n" for row in range(9))))
    assert (found.columns, found.id_column) == (["a"], "n")
    assert 'Columns left out: "kind"' in found.notes[1]
    assert taken("x.csv", columns="a,n").rows[2].tolist() == [4, 3]


@pytest.mark.parametrize("row", [0, 3, 390])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1.5,oops", ', column "b" holds "oops"'),
        ("1.5,", ', column "b" is NaN or empty'),
        ("inf,2", ', column "a" is infinite'),
        ("1.5", " has 1 cells"),
        ("1.5,2,3", " has 3 cells"),
    ],
)
def test_faults_are_named_by_line_or_skipped_in_place(monkeypatch, row, line, message):
    monkeypatch.setattr(text, "PIECE_BYTES", 1500)
    monkeypatch.setattr(text, "HEAD_BYTES", 1000)
    lines = [line if at == row else f"{at}.5,7" for at in range(400)]
    written("a,b\n\n" + "\n".join(lines))
    with pytest.raises(InputError, match=f"x.csv: line {row + 3}{message}"):
        taken("x.csv")
    rows = taken("x.csv", invalid="skip").rows
    assert (len(rows), np.flatnonzero(~np.isfinite(rows).all(axis=1)).tolist()) == (400, [row])


@pytest.mark.parametrize(("delimiter", "last"), [(",", "0.5"), (";", "0,5")])
def test_integers_may_turn_to_floats_late(delimiter, last):
    assert taken(written(f"7{delimiter}3\n" * 50_000 + f"7{delimiter}{last}")).rows[-1].tolist() == [7, 0.5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ("a,b\n", "no rows"),
        ("a\tb\n1,234\t5\n2,500\t6\n", "decimals or thousands"),
        ('a,b\n0.5,"1,23.5"\n1.5,2.5\n', 'line 2, column "b" holds "1,23.5"'),
        ("a,b\n0.5,(3)\n1.5,(4)\n", 'line 2, column "b"'),
        ("name,a\np,1.5\nq,2\nTotal,3.5\n", "line 4 looks like a line of totals"),
    ],
)
def test_refusals(content, message):
    with pytest.raises(InputError, match=message):
        taken(written(content))


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    rows=arrays(float, st.tuples(st.integers(2, 30), st.integers(2, 5)), elements=st.floats(-1e30, 1e30)),
    delimiter=st.sampled_from(",;\t "),
    header=st.booleans(),
    note=st.text('ab ,;"\n', max_size=6),
    piece=st.integers(20, 400),
)
def test_any_table_comes_back_exactly(monkeypatch, rows, delimiter, header, note, piece):
    monkeypatch.setattr(text, "PIECE_BYTES", piece)
    with open("x.csv", "w", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerows([[*(f"c{at}" for at in range(rows.shape[1])), "note"]] * header)
        writer.writerows([*row, f"x{note}x"] for row in rows.tolist())
    batches = text.TextStream(File("x.csv"), InputOptions()).batches()
    np.testing.assert_array_equal(np.concatenate([batch.rows for batch in batches]), rows)
