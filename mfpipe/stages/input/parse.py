"""Copy inputs that can only be streamed into the store, once. Everything later reads that copy."""

import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from mfpipe.arrays import Array, Rows, buffers, offsets, stack, tiles
from mfpipe.execution import MIB, Cost, Facts, Job, stage
from mfpipe.io.files import File
from mfpipe.io.table import Batch, Stream, Table
from mfpipe.io.views import spans
from mfpipe.stages.input.bit_layout import is_bytes
from mfpipe.stages.input.ingest import as_floats, hash_ids
from mfpipe.store import Checkpoint, Outputs
from mfpipe.store.checkpoint import digest

HASH_BYTES = 2**26  # Hashed by one task, so that a large file is hashed in parallel.

type Shard = tuple[Stream, File | None]  # One in memory has no file.


def identify(job: Job, shards: Sequence[Shard], options: Any) -> str:
    """A hash of the shards' bytes and of how they are read. Their names and times play no part."""
    pieces: list[tuple[Any, ...]] = []
    for stream, file in shards:
        pieces += _byte_ranges(file) if file else [(stream,)]
    hashes = job.ask("hash", len(pieces), _hash, pieces)
    layouts = [[type(each).__name__, each.columns, each.numbers, each.id_column, each.dialect] for each, _ in shards]
    return digest([hashes, [piece[3:] for piece in pieces], layouts, options, *shards[0][0].text_columns])


@stage(version=2, cost=lambda size: Cost(task=170 * MIB, disk=size.n_rows * size.input_bytes))
def parse(job: Job, streams: Sequence[Shard], *, content: str) -> Facts:
    """Reads the input's streams. Writes their `rows` and `ids` batch by batch, as `ParsedTable` reads them.

    There is one task for each shard, which saves each batch as it comes.
    """
    index = job.checkpoint.step("shards")
    for shard in index.finished():
        if len(job.checkpoint.step(_step(shard)).finished()) < len(index.read(shard, "counts")):
            index.discard(shard)  # One of its batches was damaged.
    job.map("shards", len(streams), _parse_shard, job.checkpoint, streams)
    for shard in range(len(streams)):
        job.keep(_step(shard), len(index.read(shard, "counts")))
    return {"n_shards": len(streams)}


class ParsedTable(Table):
    """One shard of a `parse` checkpoint."""

    def __init__(self, checkpoint: Checkpoint, shard: int, stream: Stream) -> None:
        self.adopt(stream)
        found = checkpoint.step("shards").receipt(shard)["facts"]
        self._step, self._starts = checkpoint.step(_step(shard)), offsets(found["counts"])
        self.n_rows, self.n_empty, self._id_type = int(self._starts[-1]), found["n_empty"], found.get("id_type")
        self._holds_bytes = found.get("holds_bytes", False)
        if self.values_per_row is not None:
            self.values_per_row = found["n_values"] / max(self.n_rows, 1)

    def read(self, start: int, stop: int) -> Rows:
        rows = stack(self._parts("rows", start, stop))
        return rows.astype(np.uint8) if self._holds_bytes else rows

    def ids(self, start: int, stop: int) -> Array | None:
        if self._id_type is None:
            return None
        return np.concatenate([part.astype(self._id_type) for part in self._parts("ids", start, stop)])

    def texts(self, start: int, stop: int) -> dict[str, Array]:
        numbered = enumerate(self.text_columns)
        return {title: np.concatenate(self._parts(f"text{at}", start, stop)) for at, title in numbered}

    def locate(self, row: int, column: int | None = None) -> str:
        batch, within, _ = next(spans(self._starts, row, row + 1))
        lines = self._step.read(batch, "lines")
        if lines is None:
            return super().locate(row, column)
        line = lines + within if isinstance(lines, int) else lines[within]
        return f"{self.name}: line {line:,}{self.name_column(column)}"

    def fault(self, row: int) -> tuple[int | None, str] | None:
        batch, within, _ = next(spans(self._starts, row, row + 1))
        fault = self._step.read(batch, "fault")
        return (fault[1], fault[2]) if fault and fault[0] == within else None

    def _parts(self, name: str, start: int, stop: int) -> list[Any]:
        return [self._step.read_once(batch, name)[low:high] for batch, low, high in spans(self._starts, start, stop)]


def _step(shard: int) -> str:
    return f"shard{shard}"


def _byte_ranges(root: File) -> list[tuple[File, int, int, str]]:
    with root.reading():
        fs, path = root.locate()
        info = root.info()
        sizes = {"": (root, info["size"])}
        if info["type"] == "directory":
            inside = sorted(fs.find(path, detail=True).items())
            sizes = {found.removeprefix(path): (root.beside(found), each["size"]) for found, each in inside}
    return [(file, at.start, at.stop, name) for name, (file, size) in sizes.items() for at in tiles(size, HASH_BYTES)]


def _hash(pieces: list[tuple[Any, ...]], piece: int) -> str:
    subject, *span = pieces[piece]
    if isinstance(subject, File):
        return subject.sha256(*span[:2])
    hasher = hashlib.sha256(repr((subject.n_rows, subject.n_columns)).encode())
    for batch in subject.batches():
        for buffer in buffers(as_floats(batch.rows)):
            hasher.update(buffer.data)
        hasher.update(str(hash_ids(batch.ids)).encode())
        for texts in batch.texts.values():
            hasher.update(str(hash_ids(texts)).encode())
        hasher.update(b"uint8" if is_bytes(batch.rows) else b"")
    return hasher.hexdigest()


def _parse_shard(checkpoint: Checkpoint, shards: Sequence[Shard], shard: int) -> Outputs:
    (stream, file), step = shards[shard], checkpoint.step(_step(shard))
    counts: list[int] = []
    n_values, n_empty, id_type, holds_bytes = 0, 0, None, True
    for batch in _one_ahead(stream.batches()):
        n_empty += batch.n_empty
        if batch.rows.shape[0]:
            outputs = _outputs(batch, stream)
            step.write(len(counts), outputs)
            counts.append(batch.rows.shape[0])
            n_values += outputs["rows"].size
            holds_bytes &= is_bytes(batch.rows)
            if batch.ids is not None and id_type != "T":
                id_type = "T" if outputs["ids"].dtype.kind == "T" else "int64"
    if file:  # Without its receipt, none of the shard counts as done.
        with file.reading():
            file.confirm()
    return {
        "counts": counts,
        "n_values": int(n_values),
        "n_empty": n_empty,
        "id_type": id_type,
        "holds_bytes": holds_bytes,
    }


def _one_ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Read the next batch while this one is saved. A single shard would otherwise leave all cores but one idle."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = reader.submit(next, batches, None)
            yield batch


def _outputs(batch: Batch, stream: Stream) -> Outputs:
    lines = batch.lines
    unbroken = lines is not None and lines[-1] - lines[0] < len(lines)
    return {
        "rows": as_floats(batch.rows),
        "ids": _integers_if_exact(batch.ids) if stream.ids_may_be_integers and batch.ids is not None else batch.ids,
        "lines": lines[0] if lines is not None and unbroken else lines,
        "fault": batch.fault and list(batch.fault),
    } | {f"text{at}": batch.texts[title] for at, title in enumerate(stream.text_columns)}


def _integers_if_exact(ids: Array) -> Array:
    """Integers only if they spell the same text again, which 007 does not."""
    try:
        integers = ids.astype(np.int64)
    except ValueError, OverflowError:
        return ids
    return integers if (integers.astype("T") == ids).all() else ids
