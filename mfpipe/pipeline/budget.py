"""The size of a job, and whether it fits."""

import bisect
import dataclasses
import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mfpipe.errors import InputError
from mfpipe.execution import Stage
from mfpipe.execution.cost import MIB, Size
from mfpipe.settings import readable
from mfpipe.stages.input.ingest import input_block_rows, rows_per_block
from mfpipe.stages.input.partition import widest_sketch
from mfpipe.store import Checkpoint, Store

UNEVEN = 1.3  # The largest block of cells, over the average one.


def size_of(shape: dict[str, Any], options: dict[str, Any], checkpoints: dict[str, Checkpoint]) -> Size:
    """From the input's `n_rows`, `n_columns`, `row_width`, `dtype` and any `bits`, and what stages have found."""
    found = {
        name: value for each in checkpoints.values() for name, value in each.manifest["facts"].get("size", {}).items()
    }
    n_rows, word = shape["n_rows"], 8 if shape["dtype"] == "float64" else 4
    n = min(n_rows, options.get("fit_rows") or n_rows)
    n_columns = _preprocessed_columns(shape["n_columns"], options)
    width = options.get("pca") or n_columns
    if shape["row_width"] != shape["n_columns"] and options["metric"] != "correlation" and not options.get("pca"):
        width = min(shape["row_width"], 2 * n_columns)  # The rows are sparse, and stay so.
    if bits := shape.get("bits"):
        width = bits["row_width"]
    # A few set bits take less room than their sketch, which may be as wide as any.
    sketch = min(bits["n_columns"], widest_sketch(n)) if bits and bits["sparse"] else min(width / 8, 256)
    block = min(n, UNEVEN * (options["block_rows"] or rows_per_block(n, width)))
    size = Size(
        n_rows=n_rows,
        input_columns=shape["n_columns"],
        n_columns=bits["n_columns"] if bits else n_columns,
        input_block=min(n_rows, input_block_rows(n_rows, shape["n_columns"], shape["row_width"], options, bits)),
        input_bytes=word * shape["row_width"],
        n=n,
        block=block,
        row_bytes=word * (width + sketch),
        k=options.get("n_neighbors", 12),
        options=options,
    )
    start_bytes = 8 * size.d * n_rows if options.get("start_hash") else 0  # Coordinates given as --init.
    return dataclasses.replace(size, base=size.base + start_bytes, **found)


def _preprocessed_columns(n_columns: int, options: dict[str, Any]) -> int:
    periodic, top_columns = options.get("periodic") or [], options.get("top_columns")
    n_columns += n_columns if periodic == ["all"] else len(periodic)
    return min(n_columns, top_columns) if isinstance(top_columns, int) else n_columns


def disk_bytes(stages: Sequence[Stage], size: Size) -> int:
    """The most that the stages will have added to the store at any time."""
    kept, peak = 0.0, 0.0
    for cost in (stage.cost(size) for stage in stages):
        kept += cost.disk
        peak = max(peak, kept + cost.scratch)
    return int(peak)


def refusal(stages: Sequence[Stage], size: Size, store: Store, likely: bool = False) -> str | None:
    """Why these stages cannot run, with what would help. None if they can.

    Unless `likely` is set, a graph that does not exist yet gets the benefit of the doubt.
    """
    if not stages:
        return None
    held = disk_bytes(stages, size) if store.in_process else 0
    taken = size.base + held
    needed, culprit = max((stage.cost(size).likely, stage.name) for stage in stages)
    if (needed if likely else max(stage.cost(size).least for stage in stages)) + taken > size.memory:
        # On a cluster, the lesser of --memory and the workers' own limit is the one to raise.
        cluster = size.options.get("scheduler") and size.memory != size.options.get("memory")
        enough = math.ceil(1.02 * (needed + taken) / (0.8 if cluster else 1) / (64 * MIB)) * 64
        fixes = [f"give each worker --memory-limit {enough}MiB" if cluster else f"pass --memory {enough}MiB"]
        if held:
            fixes.append("name a store on disk")
        elif rows := _rows_that_fit(stages, size):
            fixes.append(f"pass --fit-rows {rows} to fit on a sample")
        return (
            f"The {culprit} stage needs about {readable(needed + taken)} of memory, "
            f"but the budget is {readable(size.memory)}. To go on, {', or '.join(fixes)}."
        )
    if store.files.local:
        free = shutil.disk_usage(
            next(path for path in (Path(store.url), *Path(store.url).parents) if path.exists())
        ).free
        # Part of it may be there already, from a run that was cut off.
        if (wanted := disk_bytes(stages, size)) > free and wanted > free + store.files.size("checkpoints"):
            return (
                f"This needs about {readable(wanted)} of disk, but {store.url} has {readable(free)} free. "
                "Free some space, or pass another --store."
            )
    return None


def require_room(stages: Sequence[Stage], size: Size, store: Store) -> None:
    if problem := refusal(stages, size, store):
        raise InputError(problem)


def _rows_that_fit(stages: Sequence[Stage], size: Size) -> int | None:
    """The largest round sample that fits, whichever way its eigensolve turns out."""
    if "method" not in size.options or size.options["metric"] == "precomputed":
        return None
    choices = [step * 10**power for power in range(3, 10) for step in (1, 2, 3, 5, 7) if step * 10**power < size.n]

    def too_many(n: int) -> bool:
        share, block = n / size.n, min(size.block, UNEVEN * rows_per_block(n, size.row_bytes / 4))
        edges = size.counted_edges and size.counted_edges * share
        options = size.options | {"fit_rows": n}
        sample = dataclasses.replace(
            size,
            n=n,
            block=block,
            counted_edges=edges,
            entries=size.entries * share,
            cut=size.cut * share**0.5,
            options=options,
        )
        return 1.05 * (size.base + max(stage.cost(sample).likely for stage in stages)) > size.memory

    fitting = choices[: bisect.bisect_left(choices, True, key=too_many)]
    return fitting[-1] if fitting else None
