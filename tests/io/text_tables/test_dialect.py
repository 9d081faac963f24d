"""Text tables that are easy to misread."""

from pathlib import Path

import numpy as np
import pytest

from mfpipe.errors import InputError
from mfpipe.io.readers import text
from tests.helpers import statuses
from tests.io.reading import streamed, taken

N = 60
X = np.random.default_rng(0).normal(size=(N, 5)).round(5)
COUNTS = np.random.default_rng(0).integers(0, 5000, size=(N, 5))


def table(delimiter, top=(), odd_ids=None, rows=X):
    """Write x.csv, and return its ids."""
    ids = [(odd_ids or {}).get(row, f"w{row}") for row in range(len(rows))]
    lines = [delimiter.join([name, *map(str, row)]) for name, row in zip(ids, rows.tolist(), strict=True)]
    Path("x.csv").write_text("\n".join([*top, *lines, ""]))
    return ids


def read(content, **options):
    Path("x.csv").write_text(content)
    return streamed("x.csv", **options)


@pytest.mark.parametrize("piece", [100, 2**22])
@pytest.mark.parametrize("delimiter", ",\t ")
@pytest.mark.parametrize(
    "odd_ids",
    [
        {10: '"Heroes', 40: '12"x'},
        {10: '"Heroes', 11: '12"'},
        {0: '"'},
        {5: '"', 59: 'x"'},
        {7: '"Weird"Al'},
        {row: f"#t{row}" for row in range(5)},
        {row: f"#t{row}" for row in range(N)},
        {0: "#"},
    ],
)
@pytest.mark.parametrize("has_header", [False, True])
def test_quotes_and_hashes_in_ids_cost_no_rows(monkeypatch, piece, delimiter, odd_ids, has_header):
    monkeypatch.setattr(text, "PIECE_BYTES", piece)
    ids = table(delimiter, [delimiter.join(["word", *"abcde"])] if has_header else [], odd_ids)
    found = streamed("x.csv")
    assert (found.rows.tolist(), found.ids) == (X.tolist(), ids)


@pytest.mark.parametrize("piece", [30, 2**22])
def test_quoted_line_breaks_and_stray_quotes_may_share_a_file(monkeypatch, piece):
    monkeypatch.setattr(text, "PIECE_BYTES", piece)
    table(",", ["name,a,b,c,d,e"], {3: '5" disk', 9: '"one, ""two""\n\n3,4\nfive"', 20: '"open', 30: '"a, b"'})
    found = streamed("x.csv")
    assert found.rows.tolist() == X.tolist()
    assert [found.ids[row] for row in (3, 9, 20, 30)] == ['5" disk', 'one, "two"\n\n3,4\nfive', '"open', "a, b"]


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("country,2001,2002,2003,2004,2005", X),
        ("country,1990,2000,2005,2010,2012", COUNTS),
        ("sample,400.5,410.5,420.5,430.5,440.5", X),
        ("sample,400.5,410.5,420.5,430.5,440.5", X[:4]),
        ("sample,443,490,560,665,842", X),
        ("sample,1101.3,1105.9,1110.8,1115.2,1121.1", X),
        ("#sample,1,2,3,4,5", X),
    ],
)
def test_header_of_numbers_is_no_row(header, rows):
    table(",", [header], rows=rows)
    found = streamed("x.csv")
    assert (found.rows.tolist(), found.columns) == (rows.tolist(), header.split(",")[1:])
    assert "pass --header no" in found.notes[0]


@pytest.mark.parametrize("first", ["0,0,0,0,0", "1,0,0,0,1", "0.1,0.25,0.3,0.7,0.9"])
def test_plain_first_row_is_no_header(first):
    table(",", [f"origin,{first}"])
    assert len(streamed("x.csv").rows) == N + 1


def test_header_option_settles_what_cannot_be_told_and_enters_the_key():
    table(",", ["cell,7157,1956,672,5290,3845"])
    with pytest.raises(InputError, match=r"line 1 .* --header yes .* --header no"):
        taken("x.csv")
    assert taken("x.csv", header="yes").rows.tolist() == X.tolist()
    assert taken("x.csv", header="no").rows[0].tolist() == [7157, 1956, 672, 5290, 3845]
    assert statuses(vars(taken("x.csv", header="yes")))["parse"] == "reused"


def test_header_option_is_obeyed():
    assert read("Title\n0.5,1.5\n2.5,3.5\n4.5,5.5\n", header="yes").columns == ["0.5", "1.5"]
    assert read("Title\na,b\n2.5,3.5\n4.5,5.5\n", header="yes").columns == ["a", "b"]
    assert len(read("0,1,2,3\n4,2,2,7\n8,1,1,3\n", header="no").rows) == 3
    assert read("a,b\n2.5,3.5\n4.5,5.5\n", header="no").fault[2].startswith('holds "a"')


@pytest.mark.parametrize("top", [[], ["full name\ta\tb\tc\td\te"]])
@pytest.mark.parametrize("name", ["Apollo {}", "New York {} b", "Smith, J, {}"])
def test_spaces_between_tabs_belong_to_their_cell(top, name):
    ids = table("\t", top, {row: name.format(1000 + row) for row in range(N)})
    found = streamed("x.csv")
    assert (found.rows.tolist(), found.ids) == (X.tolist(), ids)


def test_name_and_tab_may_precede_numbers_between_spaces():
    assert read("p\t0.5 1.5 2.5\nq\t3.5 0.5 1.5\n").rows.tolist() == [[0.5, 1.5, 2.5], [3.5, 0.5, 1.5]]


def test_delimiter_option_settles_what_cannot_be_told():
    Path("x.csv").write_text("7 12\t0.5\t1.5\n9 31\t2.5\t0.5\n")
    with pytest.raises(InputError, match=r"--delimiter tab .* --delimiter space"):
        taken("x.csv")
    assert taken("x.csv", delimiter="tab").ids == ["7 12", "9 31"]
    assert taken("x.csv", delimiter="space").rows.tolist() == [[7, 12, 0.5, 1.5], [9, 31, 2.5, 0.5]]


def test_delimiter_enters_the_key():
    Path("x.csv").write_text("1:2,3\n4:5,6\n")
    assert taken("x.csv", delimiter=",", columns="1").rows.tolist() == [[3], [6]]
    assert taken("x.csv", delimiter=":", columns="1").rows.tolist() == [[2.3], [5.6]]


@pytest.mark.parametrize(("option", "delimiter"), [("\\t", "\t"), ("\t", "\t"), ("^", "^"), ("§", "§")])
def test_any_one_character_may_be_the_delimiter(option, delimiter):
    ids = table(delimiter, odd_ids={4: '"a'})
    found = streamed("x.csv", delimiter=option)
    assert (found.rows.tolist(), found.ids) == (X.tolist(), ids)


@pytest.mark.parametrize("option", ["::", '"', "\n"])
def test_impossible_delimiter_is_refused(option):
    with pytest.raises(InputError, match="--delimiter cannot be"):
        read("1,2\n", delimiter=option)


@pytest.mark.parametrize(
    "content",
    [
        'a,b\n"1,163.9",950\n2.5,"1,200"\n"-1,000,000.5",7\n',
        "a\tb\n1,163.9\t950\n2.5\t1,200\n-1,000,000.5\t7\n",
        "a;b\n1.163,9;950\n2,5;1.200\n-1.000.000,5;7\n",
        'a,b\n"1.163,9",950\n"2,5",1.200\n"-1.000.000,5",7\n',
        "a;b\n1\xa0163,9;950\n2,5;1\xa0200\n-1\xa0000\xa0000,5;7\n",
        "a;b\n1 163,9;950\n2,5;1 200\n-1 000 000,5;7\n",
        "a;b\n1'163.9;950\n2.5;1'200\n-1'000'000.5;7\n",
    ],
)
def test_thousands_separators(content):
    assert read(content).rows.tolist() == [[1163.9, 950], [2.5, 1200], [-1000000.5, 7]]


@pytest.mark.parametrize(
    "units", [",m,kg,s,°C,m/s", "-,[m],[kg],[-],[1],[K]", ",m,,,,kg", ",-,-,-,-,-", "text,ell,ell,rod,rod,1"]
)
def test_row_of_units_is_named(units):
    table(",", ["name,a,b,c,d,e", units])
    with pytest.raises(InputError, match="line 2 looks like a row of units"):
        taken("x.csv")
    found = taken("x.csv", invalid="skip")
    assert (found.columns, found.rows[1:].tolist()) == (list("abcde"), X.tolist())


def test_lines_above_the_table_are_counted_in_a_note():
    table(",", ["# made by hand", "Run 7 of 2024", "name,a,b,c,d,e"])
    assert "Titles and comments above the table are not rows: 2 left out." in taken("x.csv").notes
