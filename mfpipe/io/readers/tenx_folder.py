"""10x Genomics' folders: a Matrix Market file of features by cells, and a list of each."""

import itertools
import re
from collections.abc import Iterator

import numpy as np

from mfpipe.errors import InputError
from mfpipe.io.array_stores.reorder import corrupt
from mfpipe.io.files import File
from mfpipe.io.genes import keep_genes
from mfpipe.io.lines import pieces
from mfpipe.io.readers.matrix_market import MatrixMarketStream
from mfpipe.io.table import Batch, Stream

BARCODE = "barcode"
_MATRIX = re.compile(r"(.*)matrix\.mtx(\.gz)?")


def lists_beside(matrix: File) -> tuple[File, File] | None:
    """The barcodes and the features that go with a matrix, or None if it stands alone. GEO gives all a prefix."""
    with matrix.reading():
        fs, path = matrix.locate()
        if not (match := _MATRIX.fullmatch(path)):
            return None

        def first_of(*stems: str) -> str | None:
            return next(
                filter(fs.exists, (f"{match[1]}{stem}.tsv{end}" for stem in stems for end in (".gz", ""))), None
            )

        barcodes, features = first_of("barcodes"), first_of("features", "genes")
    if barcodes and features:
        return matrix.beside(barcodes), matrix.beside(features)
    if barcodes or features:
        lacking = "features.tsv.gz or genes.tsv" if barcodes else "barcodes.tsv.gz"
        raise InputError(f"{matrix.name} is a 10x Genomics matrix with no {lacking} beside it. Put that back.")
    return None


class TenxFolderStream(Stream):
    id_column = BARCODE

    def __init__(self, matrix: File, barcodes: File, features: File, threads: bool) -> None:
        self._matrix, self._barcodes = MatrixMarketStream(matrix, True, threads), barcodes
        self.name, self.n_rows, self.values_per_row = matrix.name, self._matrix.n_rows, self._matrix.values_per_row
        records = [line.split("\t") for line in _lines(features)]
        self._require(features, len(records), self._matrix.n_columns)
        # The fields are an id, a name and, from Cell Ranger 3 on, a type.
        names = [record[min(1, len(record) - 1)] for record in records]
        has_types = all(len(record) > 2 for record in records)
        self._genes = keep_genes(self, names, [record[2] for record in records] if has_types else [])
        # Only the matrix is the shard's file, so the lists enter the key here.
        self.dialect = [each.sha256(0, each.info()["size"]) for each in (barcodes, features)]

    def batches(self) -> Iterator[Batch]:
        self._require(self._barcodes, sum(1 for _ in _lines(self._barcodes)), self.n_rows)
        barcodes = (line.partition("\t")[0] for line in _lines(self._barcodes))
        for batch in self._matrix.batches():
            ids = np.array(list(itertools.islice(barcodes, batch.rows.shape[0])), "T")
            yield Batch(batch.rows if self._genes is None else batch.rows[:, self._genes], ids)

    def _require(self, file: File, n_lines: int, expected: int) -> None:
        if n_lines != expected:
            raise corrupt(file.name, f"it has {n_lines:,} lines, where {self.name} needs {expected:,}")


def _lines(file: File) -> Iterator[str]:
    with file.reading():
        for _, piece in pieces(file):
            yield from filter(None, map(str.strip, piece.decode().split("\n")))
