"""Word vectors, the files of nearest-neighbour benchmarks, and safetensors."""

import gzip
import json
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

from mfpipe.errors import InputError
from mfpipe.io import lines
from tests.io.reading import streamed, taken

X = np.random.default_rng(0).normal(size=(12, 4)).astype("f4")
WORDS = ["the", ",", "of", "and", "to", "in", "a", "is", "was", "for", "on", "as"]
ODD_WORDS = [
    '"',
    '""',
    "#",
    "'s",
    "007",
    "1.5",
    "nan",
    "NA",
    ". . .",
    "at a@b.c",
    "\xa0",
    "\x85",
    "a\u2028b",
    "x\ty",
    "é",
]


def word_lines(words):
    return [" ".join([word, *map(repr, row)]) for word, row in zip(words, X.tolist(), strict=True)]


@given(
    odd=st.lists(st.sampled_from(ODD_WORDS), max_size=4),
    name=st.sampled_from(["x.vec", "x.txt", "x.txt.gz", "x"]),
    has_count=st.booleans(),
    ending=st.sampled_from(["\n", " \n", "\r\n"]),
    piece=st.sampled_from([100, 10_000]),
)
def test_any_word_keeps_its_vector(odd, name, has_count, ending, piece):
    words = [*WORDS[:2], *odd, *WORDS[2 + len(odd) :]]
    text = "".join(line + ending for line in (["12 4"] if has_count else []) + word_lines(words)).encode()
    Path(name).write_bytes(gzip.compress(text) if name.endswith("gz") else text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "PIECE_BYTES", piece)
        found = streamed(name)
    assert (found.ids, found.rows.tolist(), found.columns) == (words, X.tolist(), None)


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ("", "line 1 counts 12 words, but it has 11"),
        ("as 1 2", "line 13 has 2 values"),
        ("as 1 2 3 4 5", "line 13 has 5 values"),
        ("as 1 2 x 4", 'line 13, column 2 holds "x"'),
    ],
)
def test_damaged_word_vectors_are_placed(last, cause):
    Path("x.vec").write_text("\n".join(["12 4", *word_lines(WORDS)[:-1], last]))
    with pytest.raises(InputError, match=cause):
        taken("x.vec")


def test_names_and_numbers_stay_a_text_table():
    Path("x.txt").write_text("\n".join(["# a b c d", *word_lines([f"w{at}" for at in range(12)])]))
    assert streamed("x.txt").layout.id_column != "word"


@pytest.mark.parametrize(
    ("suffix", "code"), [("fvecs", "f"), ("bvecs", "B"), ("ivecs", "i"), ("fbin", "f"), ("u8bin", "B"), ("i8bin", "b")]
)
def test_benchmark_vectors(suffix, code):
    rows, path = (X if code == "f" else (X * 50).astype(int).astype(code)).tolist(), Path(f"x.{suffix}")
    start, before_row = (b"", struct.pack("<i", 4)) if "vecs" in suffix else (struct.pack("<II", 12, 4), b"")
    path.write_bytes(start + b"".join(before_row + struct.pack(f"<4{code}", *row) for row in rows))
    assert streamed(path).layout.read(3, 11).tolist() == rows[3:11]
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match=r"row 11, at byte" if "vecs" in suffix else r"shape \(12, 4\) needs"):
        streamed(path)


def test_vector_of_another_length_is_placed():
    Path("x.fvecs").write_bytes(struct.pack("<i2f", 2, 0, 0) * 3 + struct.pack("<i5f", 5, *range(5)))
    with pytest.raises(InputError, match="row 3, at byte 36, has length 5, not 2"):
        streamed("x.fvecs")


def test_safetensors():
    tensors = {"half": X.astype("f2"), "deep": X.reshape(12, 2, 2), "bytes": X.astype("i1"), "bias": X[0]}
    save_file(tensors, "x.safetensors", {"format": "np"})
    for key in ("half", "deep", "bytes"):
        np.testing.assert_array_equal(
            streamed("x.safetensors", key=key).layout.read(2, 9), tensors[key].reshape(12, 4)[2:9]
        )
    with pytest.raises(InputError, match=r"--key with one of: bytes \(12, 4\), deep \(12, 2, 2\), half \(12, 4\)\."):
        streamed("x.safetensors")
    Path("x.safetensors").write_bytes(Path("x.safetensors").read_bytes()[:-1])
    with pytest.raises(InputError, match="truncated: its header needs"):
        streamed("x.safetensors", key="half")


def test_bfloat16():
    header = json.dumps({"x": {"dtype": "BF16", "shape": [2, 2], "data_offsets": [0, 8]}}).encode()
    values = struct.pack("<4H", 0x3F80, 0xC000, 0x4049, 0)
    Path("x.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + values)
    assert streamed("x.safetensors").rows.tolist() == [[1, -2], [3.140625, 0]]
