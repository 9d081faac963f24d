"""One label for each row of an input."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from mfpipe.arrays import Array, tiles
from mfpipe.errors import InputError
from mfpipe.io.columns import to_number
from mfpipe.io.files import File
from mfpipe.io.npy import read_header
from mfpipe.io.sources import open_source
from mfpipe.io.table import Stream, as_ids
from mfpipe.settings import Reading

BATCH_ROWS = 2**16


def read_labels(source: Any, spec: str, reading: Reading) -> Iterator[Array]:
    """Batches of int64 or text, from the input's column or key `spec`, or from the one-column file of that name.

    Numbers that are not stored as integers come as text, and a missing label as "". The caller checks the count.
    """
    file = File(spec)
    if file.suffixes[-1:] in (["npy"], ["csv"], ["tsv"], ["txt"]) and ("://" in spec or os.path.exists(file.url)):
        yield from _from_npy(file) if file.suffixes[-1] == "npy" else _from_text(file)
        return
    for shard in open_source(source, reading.model_copy(update={"id_column": spec})).shards:
        table: Any = getattr(shard, "table", shard)
        if isinstance(table, Stream):
            yield from (batch.ids for batch in table.batches() if batch.ids is not None)
        else:
            yield from (table.ids(part.start, part.stop) for part in tiles(table.n_rows, BATCH_ROWS))


def _from_npy(file: File) -> Iterator[Array]:
    with file.open() as opened:
        shape, _, dtype = read_header(file.name, opened)
        if not shape or shape[1:] not in ((), (1,)) or dtype.kind not in "biufSU":
            raise InputError(f"{file.name} holds {dtype} of shape {shape}. Save one number or string for each row.")
        for part in tiles(shape[0], BATCH_ROWS):
            count = part.stop - part.start
            yield as_ids(np.frombuffer(opened.read(count * dtype.itemsize), dtype, count))


def _from_text(file: File) -> Iterator[Array]:
    with file.open() as opened:
        is_first = True
        while lines := opened.readlines(2**22) if file.local_path else opened.readlines():
            cells = [line.decode("utf-8-sig").strip().strip('"') for line in lines if line.strip()]
            if is_first and _has_header(cells):
                del cells[0]
            is_first = False
            yield np.array(cells, "T")


def _has_header(cells: list[str]) -> bool:
    """A word above numbers, or a word that never comes again above labels that do."""
    if len(cells) < 2 or to_number(cells[0]) is not None:
        return False
    others = set(cells[1:])
    repeat = 2 * len(others) < len(cells)
    return cells[0] not in others and (repeat or all(to_number(cell) is not None for cell in others))
