"""Choose the rows for the map, so that rare groups and sparse regions stay on it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mfpipe.arrays import Array
from mfpipe.io.labels import Labels
from mfpipe.io.writers.output_table import OutputTable
from mfpipe.kernels.neighbors.hashing import scramble

MOST_GROUPS = 1000  # A column with more values than this does not group the rows.
GROUP_ROWS = 300  # What each group keeps at least, if it has so many and there is room.
GRID, REGION_ROWS = 64, 5  # The same for each square of a grid over the frame.
MOST_CHARACTERS = 400  # Of an id or a kept cell.


@dataclass(frozen=True)
class Drawn:
    """Rows of one table that have coordinates."""

    numbers: Array
    points: Array  # (n, 2)
    ids: list[str]
    extras: dict[str, Array]
    kept: dict[str, list[str]]


def draw_rows(
    table: OutputTable,
    labels: Labels | None,
    frame: Array,
    count: int,
    always: Array,
    n_characters: int = MOST_CHARACTERS,
) -> Drawn:
    """At most `count` rows, in three passes. `frame` is (2, 2): the low and the high corner. Rows in `always` stay."""
    numbers = _choose(table, labels, frame, count, always) if table.n_rows > count else np.arange(table.n_rows)
    parts, start = [], 0
    for block, values in enumerate(table.parts(table.values)):
        own = numbers[slice(*np.searchsorted(numbers, [start, start + len(values)]))] - start
        own = own[np.isfinite(values[own, 0])]
        parts.append(
            Drawn(
                start + own,
                in_the_plane(values, start)[own],
                _shortened(table.ids(block)[own] if table.ids else start + own, max(n_characters, 40)),
                {name: column(block)[own] for name, column in table.extras.items()},
                {title: _shortened(column.cells(block)[own], n_characters) for title, column in table.kept.items()},
            )
        )
        start += len(values)
    return Drawn(
        np.concatenate([part.numbers for part in parts]),
        np.concatenate([part.points for part in parts]),
        [each for part in parts for each in part.ids],
        {name: np.concatenate([part.extras[name] for part in parts]) for name in table.extras},
        {title: [each for part in parts for each in part.kept[title]] for title in table.kept},
    )


def in_the_plane(values: Array, start: int) -> Array:
    """The first two axes of the rows from `start`, or the only one and each row's number."""
    return values[:, :2] if values.shape[1] > 1 else np.column_stack([values, start + np.arange(len(values))])


def _shortened(cells: Array, n_characters: int) -> list[str]:
    return [str(cell)[:n_characters] for cell in cells.tolist()]


def _choose(table: OutputTable, labels: Labels | None, frame: Array, count: int, always: Array) -> Array:
    """Each row holds a random ticket, scaled down if one of its groups is rare, and the lowest win."""
    sizes: dict[str, Counter[object]] = {}
    too_many: set[str] = set()
    for _, _, groupings in _groupings(table, labels, frame, too_many):
        for name, (distinct, _, counts) in groupings.items():
            sizes.setdefault(name, Counter()).update(dict(zip(distinct, counts, strict=True)))
            if len(sizes[name]) > (GRID**2 if name == "region" else MOST_GROUPS):
                too_many.add(name)
    numbers, tickets = np.empty(0, np.int64), np.empty(0)
    for own, is_placed, groupings in _groupings(table, labels, frame, too_many):
        wanted = np.full(len(own), count / table.n_rows)  # The share of its rarest group that is to be drawn.
        for name, (distinct, codes, _) in groupings.items():
            least = min(REGION_ROWS if name == "region" else GROUP_ROWS, count / 4 / len(sizes[name]))
            wanted = np.maximum(wanted, 1.5 * least / np.array([sizes[name][each] for each in distinct])[codes])
        drawn = np.where(np.isin(own, always), 0, scramble(own, 0) / 2**64 / wanted)
        numbers, tickets = np.append(numbers, own[is_placed]), np.append(tickets, drawn[is_placed])
        if len(numbers) > count:
            best = np.argpartition(tickets, count)[:count]
            numbers, tickets = numbers[best], tickets[best]
    return np.sort(numbers)


def _groupings(
    table: OutputTable, labels: Labels | None, frame: Array, skipped: set[str]
) -> Iterator[tuple[Array, Array, dict[str, tuple[list[object], Array, Array]]]]:
    """For each block: its rows' numbers, which have coordinates, and for each way to group them the distinct values,
    each row's place among those, and their counts."""
    start = 0
    for block, values in enumerate(table.parts(table.values)):
        squares = np.nan_to_num((in_the_plane(values, start) - frame[0]) / np.ptp(frame, axis=0) * GRID)
        columns = {"region": squares.clip(0, GRID - 1).astype(np.int32) @ [GRID, 1]}
        columns |= {name: table.extras[name](block) for name in ("piece", "cluster") if name in table.extras}
        columns |= {
            f"kept {title}": each.cells(block) for title, each in table.kept.items() if f"kept {title}" not in skipped
        }
        if labels and labels.names:
            columns["labels"] = labels.values[start : start + len(values)]
        found = {name: np.unique(each, False, True, True) for name, each in columns.items() if name not in skipped}
        groupings = {name: (distinct.tolist(), codes, counts) for name, (distinct, codes, counts) in found.items()}
        yield np.arange(start, start + len(values)), np.isfinite(values[:, 0]), groupings
        start += len(values)
