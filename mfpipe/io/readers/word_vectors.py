"""The text format of word2vec, fastText and GloVe: a word and its numbers on each line, with nothing quoted."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from mfpipe.arrays import Array
from mfpipe.io.array_stores.reorder import corrupt
from mfpipe.io.columns import not_a_number, to_number
from mfpipe.io.files import File
from mfpipe.io.lines import filled_lines, head_lines, parse_table, pieces
from mfpipe.io.table import Batch, Fault, Stream

HEAD_LINES = 100
_COUNTS = re.compile(rb"\s*(\d+)[ \t]+(\d+)\s*")
_NUMBER = rb"[-+]?[\d.]+(?:[eE][-+]?\d+)?"
_WORD_LINE = re.compile(rb"([^ \t]+)(?: [^ \t]+)*?(?: %b){2,}+\s*" % _NUMBER)
_PUNCTUATION = re.compile(rb"[!-/:-@\[-`{-~]+")


def looks_like_words(head: bytes) -> bool:
    """Whether text starts with word2vec's count line, or with GloVe's lines and a mark such as "," for a word.

    Names and numbers with neither are an ordinary table.
    """
    lines = [line for line in head.split(b"\n")[:-1][:HEAD_LINES] if line.strip()]
    if len(lines) < 2:
        return False
    counts = _COUNTS.fullmatch(lines[0].removeprefix(b"\xef\xbb\xbf"))
    body = lines[1:] if counts else lines
    usual = Counter(len(line.split()) for line in body).most_common(1)[0][0]
    if counts:
        return usual == int(counts[2]) + 1 > 2
    if usual < 3 or not _WORD_LINE.fullmatch(body[0]):
        return False
    words = [match[1] for match in map(_WORD_LINE.fullmatch, body) if match]
    n_numbers = sum(bool(re.fullmatch(_NUMBER, word)) for word in words)
    return 2 * (len(words) - n_numbers) > len(body) and any(map(_PUNCTUATION.fullmatch, words))


class WordVectorStream(Stream):
    """A word is whatever comes before a line's numbers, so it may hold any character but a line feed."""

    id_column = "word"

    def __init__(self, file: File, threads: bool) -> None:
        self.name, self._file, self._threads = file.name, file, threads
        head, self.n_rows = head_lines(file, HEAD_LINES)
        self._skip = 0
        if head and (counts := _COUNTS.fullmatch(head[0][1])):
            self._skip, self.n_rows, self.n_columns = head[0][0], int(counts[1]), int(counts[2])
        else:
            widths = Counter(len(line.split()) - 1 for _, line in head)
            self.n_columns = max(widths, key=widths.__getitem__, default=0)
        if head and not self.n_columns:
            raise corrupt(self.name, f"line {head[0][0]} has no vector")

    def batches(self) -> Iterator[Batch]:
        n_seen = 0
        for first, piece in pieces(self._file, self._skip):
            if found := filled_lines(first, piece):
                n_seen += len(found)
                lines = [line for _, line in found]
                words, rows, fault = self._parse_quickly(piece, lines) or self._parse_by_line(lines)
                ids = np.array([word.decode(errors="backslashreplace") for word in words], "T")
                yield Batch(rows, ids, np.array([number for number, _ in found]), fault)
        if self._skip and n_seen != self.n_rows:
            raise corrupt(self.name, f"line {self._skip} counts {self.n_rows:,} words, but it has {n_seen:,}")

    def _parse_quickly(self, piece: bytes, lines: list[bytes]) -> tuple[list[bytes], Array, None] | None:
        """If no word holds a space. word2vec and fastText end each line with one."""
        is_padded = all(line.endswith((b" ", b" \r")) for line in lines)
        types = [None, *["double"] * self.n_columns, *([None] if is_padded else [])]
        with contextlib.suppress(ValueError):
            table = parse_table(piece, types, self._threads)
            if table.num_rows == len(lines):
                rows = np.concatenate([part.to_tensor().to_numpy() for part in table.to_batches() if part.num_rows])
                return [line[: line.index(b" ")] for line in lines], rows, None
        return None

    def _parse_by_line(self, lines: list[bytes]) -> tuple[list[bytes], Array, Fault | None]:
        words, rows = [], np.full((len(lines), self.n_columns), np.nan)
        fault: Fault | None = None
        for row, line in enumerate(lines):
            word, cells = self._split(line)
            words.append(word)
            if len(cells) != self.n_columns:
                fault = fault or (row, None, f"has {len(cells):,} values, where other lines have {self.n_columns:,}")
                continue
            try:
                rows[row] = list(map(float, cells))
            except ValueError:
                numbers = [_number(cell) for cell in cells]
                rows[row] = np.array(numbers, np.float64)
                if None in numbers and not fault:
                    column = numbers.index(None)
                    fault = (row, column, not_a_number(cells[column].decode(errors="replace")))
        return words, rows, fault

    def _split(self, line: bytes) -> tuple[bytes, list[bytes]]:
        """A word may hold spaces, as GloVe's ". . ." does. But one that goes on with a number has too many values."""
        word, *cells = line.rsplit(None, self.n_columns)
        if line[:1].isspace() and len(cells) == self.n_columns - 1:  # The word is itself blank.
            return line[: line.index(word) - 1] or b" ", [word, *cells]
        parts = word.split()
        if len(parts) > 1 and _number(parts[-1]) is not None:
            return parts[0], [*parts[1:], *cells]
        return word, cells


def _number(cell: bytes) -> float | None:
    return to_number(cell.decode(errors="replace"))
