"""Turn each category of a --categorical column into a column of 0 and 1, after the input's numbers."""

import math
import re
from collections import Counter

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, Rows, from_counts
from mfpipe.errors import InputError
from mfpipe.execution import Job
from mfpipe.io.table import Table

MOST_CATEGORIES = 1000  # In one column. With more, it names the rows and does not group them.
BLOCK_ROWS = 2**16

type Categories = dict[str, list[str]]  # Of each column. A missing cell is the category "".


class OneHotTable(Table):
    def __init__(self, table: Table, categories: Categories) -> None:
        self.adopt(table)
        self._table, self.categories, self.n_empty = table, categories, table.n_empty
        added = one_hot_names(categories)
        self.n_columns += len(added)
        self.columns = None if table.columns is None else [*table.columns, *added]
        if self.values_per_row is not None:
            self.values_per_row += len(categories)

    def read(self, start: int, stop: int) -> Rows:
        rows, texts = self._table.read(start, stop), self._table.texts(start, stop)
        flags = [_flags(texts[title], known) for title, known in self.categories.items()]
        if isinstance(rows, np.ndarray):
            return np.hstack([rows, *(each.toarray() for each in flags)])
        return sp.hstack([rows, *flags], format="csr")

    def ids(self, start: int, stop: int) -> Array | None:
        return self._table.ids(start, stop)

    def texts(self, start: int, stop: int) -> dict[str, Array]:
        return self._table.texts(start, stop)

    def locate(self, row: int, column: int | None = None) -> str:
        return self._table.locate(row, column)

    def fault(self, row: int) -> tuple[int | None, str] | None:
        return self._table.fault(row)


def one_hot(job: Job, table: Table, titles: list[str], fitted: Categories | None) -> OneHotTable:
    """The table with the categories that it has, or with those that were `fitted`. Any other is then all zeros."""
    counts: dict[str, Counter[str]] = {title: Counter() for title in titles}
    for found in job.ask("categories", math.ceil(table.n_rows / BLOCK_ROWS), _count_block, table, titles):
        for title in titles:
            counts[title] += found[title]
            _refuse_too_many(table, title, len(counts[title]))
    encoded = OneHotTable(table, fitted or {title: sorted(counts[title]) for title in titles})
    for title, known in encoded.categories.items():
        if unseen := counts[title] - Counter(dict.fromkeys(known, table.n_rows)):
            example = unseen.most_common(1)[0][0]
            note = f'{unseen.total():,} rows have a "{title}" that the fit never saw, such as "{example}".'
            encoded.notes = [*encoded.notes, f"{note} They count as none of its categories."]
    return encoded


def one_hot_names(categories: Categories) -> list[str]:
    return [f"{title}={category}" for title, known in categories.items() for category in known]


def _count_block(table: Table, titles: list[str], block: int) -> dict[str, Counter[str]]:
    texts = table.texts(block * BLOCK_ROWS, min((block + 1) * BLOCK_ROWS, table.n_rows))
    counts: dict[str, Counter[str]] = {title: Counter() for title in titles}
    for title in titles:
        for cell, count in Counter(texts[title].tolist()).items():
            counts[title][_category(cell)] += count
        _refuse_too_many(table, title, len(counts[title]))
    return counts


def _refuse_too_many(table: Table, title: str, count: int) -> None:
    if count > MOST_CATEGORIES:
        raise InputError(
            f'{table.name}: column "{title}" has over {MOST_CATEGORIES:,} categories. '
            "Take it out of --categorical, or merge its rare ones."
        )


def _category(cell: str) -> str:
    """One spelling for what formats write differently: 3 and 3.0, True and TRUE."""
    if cell.lower() in ("true", "false"):
        return cell.lower()
    return cell.removesuffix(".0") if re.fullmatch(r"-?\d+\.0", cell) else cell


def _flags(cells: Array, known: list[str]) -> sp.csr_array:
    place, texts = {category: at for at, category in enumerate(known)}, cells.tolist()
    places = {cell: place.get(_category(cell), -1) for cell in set(texts)}
    columns = np.array([places[cell] for cell in texts], np.int32)
    is_known = columns >= 0
    return from_counts(np.ones(is_known.sum(), np.float32), columns[is_known], is_known, len(known))
