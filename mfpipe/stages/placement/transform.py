"""Place rows that were not fitted: those outside a --fit-rows sample, and new ones."""

import math

import numpy as np

from mfpipe.arrays import Array, Rows
from mfpipe.execution import Cost, Facts, Job, Size, stage
from mfpipe.io.table import Table
from mfpipe.kernels.neighbors.novelty import NOVEL_SHARE
from mfpipe.stages.input.ingest import Input
from mfpipe.stages.input.prepare import Preparation
from mfpipe.stages.placement.assemble import place_points, placing_bytes
from mfpipe.stages.placement.model import Model
from mfpipe.store import Checkpoint, Chunk, Outputs, Step

LONGEST_PADDING = 2**16  # Rows. The only chunk of a short array is padded to --block-rows, but no further than this.
# New rows have drifted if over this share are novel, which is five times the share of the fitted rows.
DRIFTED_SHARE = 0.05
DRIFTED_NOVELTY = 1.5  # Or if their typical novelty is over this.


def placing_cost(size: Size) -> Cost:
    reading = 4 * size.input_block * max(size.input_bytes, size.row_bytes)
    stored = size.n_rows * (8 * size.d + 8)  # The float64 coordinates, the piece and the novelty.
    return Cost(
        task=reading + placing_bytes(size, size.input_block),
        cache=2 * size.n * size.row_bytes,
        index=size.index_bytes,
        disk=stored,
    )


@stage(version=2, cost=placing_cost)
def place(
    job: Job, table: Table, model: Model, ingest: Checkpoint, extend: Checkpoint, clusters: Checkpoint | None
) -> Facts:
    """Reads new rows from `table`, and the model. Writes their `embedding`, `piece` and `novelty`, in input order.

    `ingest` is that of the new rows. `extend`, the model's last checkpoint, stands for it in the key. If it has
    `clusters`, the rows get a `cluster` too.
    """
    rows = job.map("rows", ingest["n_blocks"], _place_block, Input(table, ingest), model)
    sums = {name: sum(rows.collect(name, ingest["n_blocks"])) for name in ("n_placed", "n_novel", "log_novelty")}
    lost = ingest["n_valid"] - sums["n_placed"]
    notes = [f"{lost:,} rows have no neighbour among the fitted rows. Their coordinates are NaN."] if lost else []
    return sums | {
        **({"clusters": clusters.key} if clusters else {}),
        "summary": {"drift": drift([sums]), "novelty_threshold": model.graph.novelty.threshold},
        "notes": notes,
    }


def drift(placings: list[Facts]) -> dict[str, float | bool]:
    """How far some placed rows lie from the fitted data, as a whole."""
    n, n_novel, logs = (sum(each[name] for each in placings) for name in ("n_placed", "n_novel", "log_novelty"))
    typical = float(np.expm1(logs / max(n, 1)))
    by_chance = 3 * math.sqrt(NOVEL_SHARE * n)  # Three standard deviations of the count, if nothing has drifted.
    # In a handful of rows, a high typical novelty is chance too, unless one of them is novel.
    drifted = n_novel > DRIFTED_SHARE * n + by_chance or (n_novel > 0 and typical > DRIFTED_NOVELTY)
    return {"typical_novelty": typical, "novel_share": n_novel / max(n, 1), "drifted": drifted}


def drift_warning(found: dict[str, float | bool]) -> str:
    return (
        f"The new rows have drifted: {found['novel_share']:.0%} are novel, where {NOVEL_SHARE:.0%} of the fitted rows "
        "would be. Their coordinates mean little."
    )


def place_rows(model: Model, rows: Rows, layout: Step | None = None) -> dict[str, Array]:
    """The `embedding`, `piece` and `novelty` of rows as the user has them. Each row is placed on its own."""
    points, homes = model.cells.locate(Preparation(model["prepare"])(rows))
    order = np.argsort(homes, kind="stable")
    placed = place_points(model, layout or model["extend"].step("layout"), points[order], homes[order])
    back = np.argsort(order)
    return {name: column[back] for name, column in placed.items() if name != "far"} | model.densities(points.rows)


def as_chunks(ingest: Checkpoint, block: int, numbers: Array, columns: dict[str, Array]) -> Outputs:
    """Columns for the input rows `numbers` of a block, with NaN or -1 in its other rows."""
    start, block_rows, chunks = block * ingest["block_rows"], ingest["block_rows"], {}
    for name, column in columns.items():
        shape = min(block_rows, ingest["n_rows"] - start), *column.shape[1:]
        filled = np.full(shape, np.nan if column.dtype.kind == "f" else -1, column.dtype)
        filled[numbers - start] = column
        chunks[name] = Chunk(filled, ingest["n_rows"], min(block_rows, max(ingest["n_rows"], LONGEST_PADDING)))
    return chunks


def _place_block(source: Input, model: Model, block: int) -> Outputs:
    numbers, rows = source.read(block)
    columns = place_rows(model, rows)
    novelty = columns["novelty"][columns["piece"] >= 0].astype(np.float64)
    n_novel = np.sum(novelty > model.graph.novelty.threshold)
    sums = {"n_placed": len(novelty), "n_novel": n_novel, "log_novelty": np.log1p(novelty).sum()}
    return as_chunks(source.ingest, block, numbers, columns) | sums
