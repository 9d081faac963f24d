"""Text files in which a line is a record, plain or gzipped."""

import codecs
import contextlib
import gzip
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np

from mfpipe.errors import InputError
from mfpipe.io.files import File

PIECE_BYTES = 2**22
LONGEST_LINE = 2**26
_SPACE, _NEWLINE = b" \n"


@contextlib.contextmanager
def unzipped(file: File) -> Iterator[tuple[IO[bytes], Any]]:
    """The file as it is stored, and its text."""
    with file.open() as raw:
        zipped = raw.read(2) == b"\x1f\x8b"
        raw.seek(0)
        yield raw, gzip.GzipFile(fileobj=raw) if zipped else raw


def pieces(file: File, skip: int = 0) -> Iterator[tuple[int, bytes]]:
    """Runs of whole lines after the first `skip`, each with the number of its first line, from 1."""
    line = skip + 1
    with unzipped(file) as (_, text):
        for _ in range(skip):
            text.readline(LONGEST_LINE)
        try:
            while piece := text.read(PIECE_BYTES):
                rest = text.readline(LONGEST_LINE)
                if len(rest) == LONGEST_LINE:
                    raise InputError(f"{file.name} has a line of over {LONGEST_LINE:,} bytes. Check its format.")
                piece = (piece + rest).removeprefix(codecs.BOM_UTF8)
                yield line, piece
                line += int(np.count_nonzero(np.frombuffer(piece, np.uint8) == _NEWLINE))
        except EOFError:
            raise InputError(
                f"{file.name} is truncated: its gzip stream ends at byte {file.info()['size']:,}. Copy it again."
            ) from None


def filled_lines(first: int, piece: bytes) -> list[tuple[int, bytes]]:
    """The lines that are not blank, with their numbers."""
    return [(number, line) for number, line in enumerate(piece.split(b"\n"), first) if line and not line.isspace()]


def head_lines(file: File, most: int) -> tuple[list[tuple[int, bytes]], int]:
    """Up to `most` lines that are not blank, with their numbers, and about how many the file has."""
    found: list[tuple[int, bytes]] = []
    number = 0
    with unzipped(file) as (raw, text):
        while len(found) < most and text.tell() < LONGEST_LINE and (line := text.readline(LONGEST_LINE)):
            found += filled_lines(number := number + 1, line.removeprefix(codecs.BOM_UTF8))
        more = text.read(2**20)  # gzip reads ahead, so a few lines would not tell its ratio.
        return found, round((len(found) + more.count(b"\n")) * file.info()["size"] / max(raw.tell(), 1))


def squeeze(piece: bytes) -> bytes:
    """One space between cells, and none around a line."""
    codes = np.frombuffer(piece.replace(b"\t", b" "), np.uint8)
    after_gap = np.concatenate([[True], codes[:-1] <= _SPACE])
    codes = codes[~((codes == _SPACE) & after_gap)]
    before_end = np.concatenate([codes[1:] < _SPACE, [True]])
    return codes[~((codes == _SPACE) & before_end)].tobytes()


def parse_table(piece: bytes, types: Sequence[str | None], threads: bool) -> Any:
    """An Arrow table from lines of cells with one space between them. ValueError if a cell is not of its type.

    A column whose type is None is passed over.
    """
    import pyarrow as pa
    import pyarrow.csv

    names = [str(at) for at in range(len(types))]
    declared = {name: kind for name, kind in zip(names, types, strict=True) if kind}
    return pyarrow.csv.read_csv(
        pa.BufferReader(piece or b"\n"),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=threads),
        pyarrow.csv.ParseOptions(delimiter=" ", quote_char=False),
        pyarrow.csv.ConvertOptions(column_types=declared, include_columns=list(declared), null_values=[]),
    )
