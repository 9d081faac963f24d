"""Whatever the table, the rows out are the rows in, or a refusal names the cause."""

import csv
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mfpipe.errors import InputError
from mfpipe.io.readers import text
from tests.io.reading import streamed

MANY = settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
ODD_IDS = ['"Heroes', '12"', '"', 'a"b', "#tag", "#", "Apollo 11", "é", "a, b", "p;q", "two\nlines", '"\n"x']


@st.composite
def tables(draw):
    """Rows of measurements, and an id for each."""
    n_rows, n_columns = draw(st.integers(12, 40)), draw(st.integers(2, 8))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    rows = (rng.normal(size=(n_rows, n_columns)) * draw(st.sampled_from([1, 3000]))).round(4)
    odd = draw(st.dictionaries(st.integers(0, n_rows - 1), st.sampled_from(ODD_IDS), max_size=4))
    return rows, [odd.get(row, f"w{row}") for row in range(n_rows)]


@MANY
@given(
    table=tables(),
    delimiter=st.sampled_from(",;\t| "),
    header=st.sampled_from(["none", "words", "years", "bands"]),
    title=st.sampled_from(["", "# comment", "Results of the 3 surveys that were made in the spring of 2024"]),
    newline=st.sampled_from(["\n", "\r\n"]),
    numbers=st.sampled_from(["1163.9", "1163,9", "1,163.9", "1.163,9"]),
    is_quoted=st.booleans(),
    piece=st.integers(50, 2000),
)
def test_text(monkeypatch, table, delimiter, header, title, newline, numbers, is_quoted, piece):
    monkeypatch.setattr(text, "PIECE_BYTES", piece)
    rows, ids = table
    if not is_quoted:  # A writer that never quotes cannot put a delimiter or a line break in a cell.
        ids = [each.replace(delimiter, "_").replace("\n", "_") for each in ids]
        numbers = "1163.9" if delimiter == "," else numbers
    marks = str.maketrans(",.", ".,") if numbers.endswith(",9") else {}
    form = ",.4f" if len(numbers) == 7 else ".4f"
    names = {"words": "c{}".format, "years": lambda at: str(2001 + at), "bands": lambda at: f"{400.5 + 10 * at}"}
    lines = [
        [name, *(format(value, form).translate(marks) for value in row)] for name, row in zip(ids, rows, strict=True)
    ]
    if header != "none":
        lines.insert(
            0,
            [
                "id" if header == "bands" else "name",
                *(names[header](at).translate(marks) for at in range(rows.shape[1])),
            ],
        )
    with open("x.csv", "w", newline="", encoding="utf-8") as file:
        file.write(title + newline if title else "")
        if is_quoted:
            csv.writer(file, delimiter=delimiter, lineterminator=newline).writerows(lines)
        else:
            file.writelines(delimiter.join(line) + newline for line in lines)
    try:
        found = streamed("x.csv", id_column="0" if header == "none" else None)
    except InputError as refusal:
        assert "--header" in str(refusal) or "--delimiter" in str(refusal)
        return
    assert found.rows.tolist() == rows.tolist()
    assert found.ids in (ids, None if len(set(ids)) < len(ids) else ids)


@MANY
@given(
    table=tables(),
    form=st.sampled_from(["columns", "list", "large list", "fixed list", "struct", "text"]),
    group=st.integers(1, 50),
    gap=st.none() | st.integers(0, 11),
)
def test_parquet(table, form, group, gap):
    rows, ids = table
    lists = [None if at == gap else row for at, row in enumerate(rows.tolist())]
    width = rows.shape[1]
    kinds = {"list": pa.list_(pa.float64()), "large list": pa.large_list(pa.float64())}
    if form == "columns":
        columns = {f"c{at}": [row and row[at] for row in lists] for at in range(width)}
    elif form == "struct":
        columns = {"v": [row and {"type": 1, "values": row} for row in lists], "price": rows[:, 0]}
    elif form == "text":
        columns = {"v": [row and str(row) for row in lists], "price": rows[:, 0]}
    else:
        columns = {"v": pa.array(lists, kinds.get(form, pa.list_(pa.float64(), width))), "price": rows[:, 0]}
    pq.write_table(pa.table({"name": ids} | columns), Path("x.parquet"), row_group_size=group)
    try:
        found = streamed("x.parquet", id_column="name")
    except InputError as refusal:
        assert (form == "struct" or (form == "text" and width == 1)) and 'column "v" holds vectors' in str(refusal)
        return
    np.testing.assert_array_equal(found.rows, [row or [np.nan] * width for row in lists])
    assert found.ids == ids
