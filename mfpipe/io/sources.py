"""From what the user points at to its readers."""

import contextlib
import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mfpipe.errors import InputError
from mfpipe.io.choose_reader import IN_MEMORY, OPTIONS_OF, is_given, kind_of_object, open_file, open_object
from mfpipe.io.columns import quoted
from mfpipe.io.files import File, public
from mfpipe.io.formats import format_of
from mfpipe.io.shards import Listing, find_shards, list_shards
from mfpipe.io.table import Layout, Stream, Table
from mfpipe.io.transposed import NotTransposableError
from mfpipe.settings import InputOptions

ESTIMATE_SHARDS = 16


@dataclass(frozen=True)
class Estimate:
    """The shape of an input. Rows are approximate for text, and for more than `ESTIMATE_SHARDS` shards."""

    n_rows: int
    n_columns: int
    values_per_row: float | None  # None if dense.
    parsed: bool  # Whether a copy goes into the store.


class Source:
    """An input, of which only the start of the first shard has been read."""

    def __init__(self, source: Any, reading: InputOptions, files: list[File] | None = None) -> None:
        """`files` narrows a folder or glob to some of its shards."""
        self.reading = reading
        if address_of(source) is None:
            self.name, self.files, self.first = IN_MEMORY, [], open_object(source, reading)
            return
        listing = Listing(files) if files else list_shards(os.fspath(source))
        self.name, self.files = public(os.fspath(source)), listing.shards
        # Spark and Dask write shards with no rows, which say nothing of the columns.
        while not (first := open_file(self.files[0], reading)).n_rows and len(self.files) > 1:
            del self.files[0]
        first.notes = [*first.notes, *listing.notes]
        self.first = first

    @property
    def in_memory(self) -> bool:
        """Whether no other process can read it."""
        return not self.files or self.name.startswith("memory://")

    @cached_property
    def shards(self) -> list[Table | Stream]:
        """A reader for each file. All have the columns of the first, in its order."""
        return [self.first, *map(self._open_like_first, self.files[1:])]

    def estimate(self) -> Estimate:
        others = self.files[1:]
        some = [self._open_like_first(file) for file in others[:: len(others) // ESTIMATE_SHARDS + 1]]
        n_rows = self.first.n_rows + sum(each.n_rows for each in some) * len(others) // max(len(some), 1)
        parsed = any(isinstance(each, Stream) for each in (self.first, *some))
        return Estimate(n_rows, self.first.n_columns, self.first.values_per_row, parsed)

    def confirm(self) -> None:
        """Raise InputError if a file has changed since it was opened."""
        for file in self.files:
            with file.reading():
                file.confirm()

    def _open_like_first(self, file: File) -> Table | Stream:
        first, given = self.first, self.reading.columns
        numbers = [str(number) for number in first.numbers or ()] or None
        if given is None:
            self._refuse_other_columns(file)
        options = {"columns": given or first.columns or numbers, "id_column": first.id_column}
        shard = open_file(file, self.reading.model_copy(update=options))
        if shard.n_rows and (shard.n_columns, shard.columns) != (first.n_columns, first.columns):
            raise _mismatch(shard, first, f"has {shard.n_columns:,} columns to embed, not {first.n_columns:,}")
        return shard

    def _refuse_other_columns(self, file: File) -> None:
        shard = open_file(file, self.reading)
        ours, theirs = _all_columns(self.first), _all_columns(shard)
        if not shard.n_rows or ours == theirs:
            return
        if (self.first.columns is None) != (shard.columns is None):
            raise _mismatch(shard, self.first, "has no column names" if self.first.columns else "has column names")
        if shard.columns is None:
            raise _mismatch(shard, self.first, f"has {len(theirs):,} columns, not {len(ours):,}")
        differences = {"lacks": ours - theirs, "adds": theirs - ours}
        said = [f"{verb} {quoted(sorted(names))}" for verb, names in differences.items() if names]
        raise _mismatch(shard, self.first, " and ".join(said))


def address_of(source: Any) -> str | None:
    """Where an input lives, without credentials, or None for one in memory."""
    if not isinstance(source, str | os.PathLike):
        return None
    file = File(os.fspath(source))
    return os.path.realpath(file.local_path) if file.local_path else file.name


def open_source(source: Any, reading: InputOptions) -> Source:
    """Cheap, and writes nothing. `take_in` turns the result into a table."""
    return Source(source, reading)


def open_like(source: Any, reading: InputOptions, like: dict[str, Any], strict: bool = True) -> Source:
    """Open an input with the `key`, `columns`, `id_column`, `keep`, `delimiter`, `header` and `transpose` that another
    had, where it has such things and the options do not say otherwise. With `strict`, an input with column names must
    have those columns."""

    def inheriting(*names: str) -> Source:
        inherited = {name: like[name] for name in names if like.get(name) is not None and not is_given(reading, name)}
        return Source(source, reading.model_copy(update=inherited))

    kind = kind_of_object(source) if address_of(source) is None else format_of(find_shards(os.fspath(source))[0])
    optional = OPTIONS_OF.get(kind, [])
    turned = ["transpose"] if like.get("transpose") and "transpose" not in reading.model_fields_set else []
    # Names tell which way round an input is. Without them, it is taken to lie as the other did.
    for way in [turned, []] if turned and like.get("columns") else [turned]:
        # The fullest inheritance that the input allows: an array has no key, and no names to choose columns or ids by.
        for beside in (["id_column", "keep"], ["id_column"], ["keep"], []):
            with contextlib.suppress(InputError):
                if all(like.get(name) is not None for name in beside):
                    return inheriting(*optional, *way, "columns", *beside)
    try:
        opened = inheriting(*optional, *turned)
    except NotTransposableError:
        if not turned:
            raise
        return open_like(source, reading, like | {"transpose": False}, strict)
    return inheriting(*optional, *turned, "columns") if strict and opened.first.columns else opened


def _all_columns(shard: Layout) -> set[str]:
    used = shard.columns or map(str, shard.numbers or range(shard.n_columns))
    others = {*shard.left_out, *shard.text_columns, *([] if shard.id_column is None else [shard.id_column])}
    return {*used, *others}


def _mismatch(shard: Layout, first: Layout, difference: str) -> InputError:
    return InputError(
        f"{shard.name} does not match {first.name}: it {difference}. "
        "Give all shards the same columns, or name those that they share with --columns."
    )
