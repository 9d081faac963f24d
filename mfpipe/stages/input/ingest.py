"""Read the input once to check and hash it. Whoever reads it again must find the same numbers."""

import hashlib
import math
from dataclasses import asdict, dataclass
from typing import Any

import google_crc32c
import numpy as np

from mfpipe.arrays import Array, Rows, buffers, dense, from_counts, with_values
from mfpipe.errors import InputError
from mfpipe.execution import Cost, Facts, Job, stage
from mfpipe.io.columns import quoted
from mfpipe.io.table import Table
from mfpipe.settings import BIT_METRICS
from mfpipe.stages.input.bit_layout import BitLayout, bit_layout, bit_notes, count_bits, require_bits
from mfpipe.stages.input.defaults import Glance
from mfpipe.stages.input.validity import Validity
from mfpipe.store import Checkpoint, Outputs
from mfpipe.store.checkpoint import digest

BLOCK_VALUES = 2**23  # 32 MiB of float32.
FEWEST_BLOCK_ROWS, MOST_BLOCK_ROWS = 64, 2**16
WIDEST_RANGE = 1e12  # Of the largest value over the typical one. Beyond it, squared distances overflow float32.


def rows_per_block(n_rows: int, values_per_row: float) -> int:
    """The grid depends on the data's shape alone, so the answer does not depend on the machine."""
    fit_in_memory = BLOCK_VALUES // max(values_per_row, 1)
    share_the_work = max(2048, math.ceil(n_rows / 8))  # Eight blocks for parallel tasks, unless they would be tiny.
    return int(max(FEWEST_BLOCK_ROWS, min(MOST_BLOCK_ROWS, fit_in_memory, share_the_work)))


def input_block_rows(
    n_rows: int, n_columns: int, width: float, options: dict[str, Any], bits: BitLayout | None = None
) -> int:
    """Rows that are to be made dense or unpacked, a block at a time, need blocks of the size that they will have."""
    if bits:
        width = max(width, bits["row_width"])
    made_dense = (options["metric"] == "correlation" or options.get("fitted_dense")) and not options.get("pca")
    return int(options["block_rows"] or rows_per_block(n_rows, n_columns if made_dense else width))


def row_width(table: Table) -> float:
    """A row's size in 4-byte words, if stored in float32."""
    return table.n_columns if table.values_per_row is None else 2 * table.values_per_row


@dataclass(frozen=True)
class Input:
    """A table, read by the blocks in which it was ingested."""

    table: Table
    ingest: Checkpoint

    @property
    def n_blocks(self) -> int:
        return int(self.ingest["n_blocks"])

    def read(self, block: int) -> tuple[Array, Rows]:
        """The numbers of a block's valid rows, and those rows."""
        start, rows = _read(self.table, self.ingest["block_rows"], block)
        blocks = self.ingest.step("blocks")
        if _checksum(rows) != blocks.read(block, "crc32c"):
            raise InputError(
                f"{self.table.locate(start)}: the input changed during the run, or since the fit. "
                "Run the fit again once it is complete."
            )
        valid = blocks.read(block, "valid")
        numbers = np.arange(start, start + rows.shape[0])
        return (numbers, rows) if valid is None else (numbers[valid], rows[valid])

    def draw(self, count: int, seed: tuple[int, ...], block: int) -> Array:
        """Where, among a block's valid rows, its share of a random sample of `count` rows lies."""
        before, after = self.ingest.step("index").read(0, "valid_starts")[block : block + 2].tolist()
        total = self.ingest["n_valid"]
        if count >= total:
            return np.arange(after - before)
        share = after * count // total - before * count // total
        return np.sort(np.random.default_rng([*seed, block]).choice(after - before, share, replace=False))


def survey(job: Job, table: Table, options: dict[str, Any]) -> tuple[dict[str, Any], Glance]:
    """Check and hash the whole input, and write nothing. The first that comes back goes into the key of `ingest`."""
    if not table.n_rows:
        raise InputError(f"{table.name} has no rows. Check that it was written in full.")
    block_rows, blocks, bits = _survey_blocks(job, table, options)
    n_invalid = sum(block["n_invalid"] for block in blocks)
    faults = [block.pop("fault") for block in blocks]
    glances = [block.pop("glance") for block in blocks]
    if n_invalid and (options["invalid"] == "error" or n_invalid == table.n_rows):
        row, column, what = next(fault for fault in faults if fault)
        column, what = table.fault(row) or (column, what)
        fix = "Fix them, or pass --invalid skip."
        if n_invalid == table.n_rows:
            fix = "Every row is invalid: check the columns, and choose them with --columns."
        if what == "is NaN or empty" and _could_impute(options):
            fix += " --invalid impute fills such cells in."
        rows = "rows" if n_invalid > 1 else "row"
        raise InputError(f"{table.locate(row, column)} {what} ({n_invalid:,} such {rows}). {fix}")
    surveyed = {
        "shape": [table.n_rows, table.n_columns],
        "columns": table.columns,
        "id_column": table.id_column,
        "notes": _notes(table) + bit_notes(bits),
        "block_rows": block_rows,
        "blocks": blocks,
    }
    # Only ids that are held as text need their type.
    ids, validity = table.ids(0, 1) if table.id_type else None, Validity.under(options)
    particular = {
        "bits": bits,
        "id_type": ids is not None and ids.dtype.kind == "T" and table.id_type,
        "kept": [[title, table.text_columns[title]] for title in _kept(table, options)],
        "highly_variable": options.get("top_columns") == "highly_variable" and table.highly_variable,
        "categories": getattr(table, "categories", None),
        "validity": n_invalid and validity != Validity(options["metric"]) and asdict(validity),
    }
    return surveyed | {name: value for name, value in particular.items() if value}, sum(glances[1:], glances[0])


def _could_impute(options: dict[str, Any]) -> bool:
    is_fit = "fitted_dense" not in options
    return is_fit and options["invalid"] != "impute" and options["metric"] not in ("precomputed", *BIT_METRICS)


def _kept(table: Table, options: dict[str, Any]) -> list[str]:
    """The ids go along anyway. New rows must have the same kept columns as the fit, whatever names them."""
    return [title for title in options["keep"] or () if title != options.get("fitted_id_column", table.id_column)]


def _survey_blocks(
    job: Job, table: Table, options: dict[str, Any]
) -> tuple[int, list[dict[str, Any]], BitLayout | None]:
    """The rows in a block, what each block holds, and the layout of the bits if the metric compares those."""
    shape, metric = (table.n_rows, table.n_columns, row_width(table)), options["metric"]
    rules = {name: options.get(name, "none") for name in ("metric", "invalid", "normalize", "scale")}
    rules |= {"periodic": options.get("periodic"), "keep": _kept(table, options)}

    def check(block_rows: int) -> list[dict[str, Any]]:
        return job.ask("check", math.ceil(table.n_rows / block_rows), _survey_block, table, block_rows, rules)

    block_rows = input_block_rows(*shape, options)
    blocks = check(block_rows)
    if metric not in BIT_METRICS:
        return block_rows, blocks, None
    counts = [block["bits"] for block in blocks]
    bits = bit_layout(counts, table.n_columns, options)
    require_bits(table.name, counts, bits, metric)
    # Only now is the stored rows' width known. If it calls for smaller blocks, those need checksums of their own.
    suited = input_block_rows(*shape, options, bits)
    return suited, blocks if suited == block_rows else check(suited), bits


def content_hash(surveyed: dict[str, Any]) -> str:
    return digest([surveyed["shape"], [block["sha256"] for block in surveyed["blocks"]]])


@stage(version=1, cost=lambda size: Cost(task=3 * size.input_block * max(size.input_bytes, 16)))
def ingest(job: Job, table: Table, *, survey: dict[str, Any], metric: str) -> Facts:
    """Reads the input, and what `survey` found in it. Writes each block's checksum, `valid` rows, `ids` and
    the cells of the columns that are kept, as `kept0`, `kept1` and so on.

    The rows themselves are not copied. `Input` reads them again, and checks them against those checksums.
    """
    (n_rows, n_columns), block_rows, blocks = survey["shape"], survey["block_rows"], survey["blocks"]
    checksums = np.array([block["crc32c"] for block in blocks])
    n_invalid = np.array([block["n_invalid"] for block in blocks])
    typical = float(np.median([block["typical"] for block in blocks if block["typical"]] or [1.0]))
    _refuse_wild_values(table, block_rows, blocks, typical)
    validity = Validity(**survey.get("validity", {"metric": metric}))
    kept = [title for title, _ in survey.get("kept", ())]
    job.map("blocks", len(blocks), _record_block, table, block_rows, validity, kept, checksums, n_invalid)
    job.once("index", _index, n_rows, block_rows, n_invalid)
    skipped = int(n_invalid.sum())
    notes = [f"{skipped:,} invalid rows were skipped. Their coordinates are NaN."] if skipped else []
    if n_missing := sum(block.get("n_missing", 0) for block in blocks):
        notes.append(f"{n_missing:,} missing cells were filled in with the fitted means of their columns.")
    return {
        "n_rows": n_rows,
        "n_valid": n_rows - skipped,
        "n_columns": n_columns,
        "columns": table.columns,
        "id_column": table.id_column,
        "id_type": survey.get("id_type"),
        "n_blocks": len(blocks),
        "block_rows": block_rows,
        "sparse": table.values_per_row is not None,
        "row_width": row_width(table),
        "dtype": "float64" if any(block["wide"] for block in blocks) else "float32",
        "typical": typical,
        "summary": {
            "n_rows": n_rows,
            "n_columns": n_columns,
            "columns": table.columns,
            "id_column": table.id_column,
            "n_invalid": skipped,
        },
        "notes": survey["notes"] + notes,
    } | {name: survey[name] for name in ("bits", "kept", "categories") if name in survey}


def _notes(table: Table) -> list[str]:
    notes = []
    if table.id_column is not None:
        notes.append(f'Rows are named by column "{table.id_column}".')
    if table.left_out:
        notes.append(f"Columns left out: {quoted(table.left_out)}. Choose others with --columns.")
    if table.n_empty:
        notes.append(f"Lines with only empty cells are not rows: {table.n_empty:,} left out.")
    return [*notes, *table.notes]


def hash_ids(ids: Array | None) -> str | None:
    if ids is None:
        return None
    return hashlib.sha256("\0".join(ids.tolist()).encode() if ids.dtype.kind == "T" else ids.tobytes()).hexdigest()


def _read(table: Table, block_rows: int, block: int) -> tuple[int, Rows]:
    start = block * block_rows
    return start, as_floats(table.read(start, min(start + block_rows, table.n_rows)))


def as_floats(rows: Rows) -> Rows:
    """float32 if that loses nothing, and otherwise float64, so that equal numbers give equal bytes in any format."""
    if isinstance(rows, np.ndarray):
        return _narrowest(rows)
    rows = from_counts(_narrowest(rows.data), rows.indices, np.diff(rows.indptr), rows.shape[1])
    if not rows.has_canonical_format:
        rows = rows.copy()  # Sorting works in place, and these may be the user's own arrays.
        rows.sum_duplicates()
    return rows


def _narrowest(values: Array) -> Array:
    if np.can_cast(values.dtype, np.float32):
        return np.ascontiguousarray(values, np.float32)
    wide = np.ascontiguousarray(values, np.float64)
    with np.errstate(over="ignore"):
        exact = all(np.array_equal(part.astype(np.float32), part, equal_nan=True) for part in (wide[:16], wide))
    return wide.astype(np.float32) if exact else wide


def _checksum(rows: Rows) -> int:
    checksum = 0
    for buffer in buffers(rows):
        checksum = google_crc32c.extend(checksum, buffer.reshape(-1).view(np.uint8))
    return checksum


def _survey_block(table: Table, block_rows: int, options: dict[str, Any], block: int) -> dict[str, Any]:
    span, validity = (block * block_rows, min((block + 1) * block_rows, table.n_rows)), Validity.under(options)
    rows = table.read(*span)
    found: dict[str, Any] = {}
    if validity.metric in BIT_METRICS:
        found["bits"] = count_bits(rows)  # While the rows still have their own dtype.
    if kept := options["keep"]:
        texts = table.texts(*span)
        found["kept"] = [hash_ids(texts[title]) for title in kept]
    rows, hasher = as_floats(rows), hashlib.sha256()
    for buffer in buffers(rows):
        hasher.update(buffer.data)
    invalid = validity.invalid_rows(rows)
    valid = rows[~invalid] if invalid.any() else rows
    if validity.imputes and (missing := ~np.isfinite(buffers(valid)[0])).any():
        found["n_missing"], valid = int(missing.sum()), _roughly_filled(valid, missing)
    values = buffers(valid)[0]
    largest = max(float(values.max(initial=0)), -float(values.min(initial=0)))
    some = dense(abs(valid[:: valid.shape[0] // 64 + 1]).max(axis=1)) if valid.shape[0] else values.ravel()
    first = int(invalid.argmax())
    return found | {
        "sha256": hasher.hexdigest(),
        "ids": hash_ids(table.ids(*span)),
        "crc32c": _checksum(rows),
        "wide": rows.dtype == np.float64,
        "largest": largest,
        "typical": float(np.quantile(some[some > 0], 0.5, method="lower")) if some.any() else largest,
        "n_invalid": int(invalid.sum()),
        "fault": (span[0] + first, *validity.describe(dense(rows[first : first + 1])[0])) if invalid.any() else None,
        "glance": Glance.at(valid, table, options),
    }


def _roughly_filled(rows: Rows, missing: Array) -> Rows:
    """With some other value of its column in each missing cell, which will do for judging sizes."""
    if not isinstance(rows, np.ndarray):
        return with_values(rows, np.where(missing, 0, rows.data))
    others = np.nan_to_num(rows[missing.argmin(axis=0), np.arange(rows.shape[1])], posinf=0, neginf=0)
    return np.where(missing, others, rows)


def _refuse_wild_values(table: Table, block_rows: int, blocks: list[dict[str, Any]], typical: float) -> None:
    for block, found in enumerate(blocks):
        if found["largest"] > WIDEST_RANGE * typical:
            start, rows = _read(table, block_rows, block)
            row, column = (int(at[0]) for at in (abs(rows) == found["largest"]).nonzero())
            raise InputError(
                f"{table.locate(start + row, column)} is {rows[row, column]:.3g}, where typical values are about "
                f"{typical:.3g}. If it marks a missing value, make it NaN and pass --invalid skip. If not, rescale it."
            )


def _record_block(
    table: Table, block_rows: int, validity: Validity, kept: list[str], checksums: Array, n_invalid: Array, block: int
) -> Outputs:
    span = block * block_rows, min((block + 1) * block_rows, table.n_rows)
    texts = table.texts(*span) if kept else {}
    return {
        "crc32c": checksums[block],
        "valid": ~validity.invalid_rows(_read(table, block_rows, block)[1]) if n_invalid[block] else None,
        "ids": table.ids(*span),
    } | {f"kept{at}": texts[title] for at, title in enumerate(kept)}


def _index(n_rows: int, block_rows: int, n_invalid: Array) -> Outputs:
    starts = np.minimum(np.arange(len(n_invalid) + 1) * block_rows, n_rows)
    return {"valid_starts": starts - np.concatenate([[0], np.cumsum(n_invalid)])}
