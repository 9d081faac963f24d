"""The start of every job that reads an input."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from mfpipe.errors import InputError
from mfpipe.execution import Job, Stage
from mfpipe.execution.local import LocalExecutor
from mfpipe.io.sources import Source, open_source
from mfpipe.io.table import Stream, Table
from mfpipe.io.views import Concatenation, Copied
from mfpipe.pipeline.budget import require_room
from mfpipe.pipeline.runner import Runner
from mfpipe.settings import BIT_METRICS, InputOptions, PrepareOptions
from mfpipe.stages.input.bit_layout import bit_layout, count_bits
from mfpipe.stages.input.defaults import Glance, settled
from mfpipe.stages.input.ingest import as_floats, ingest, survey
from mfpipe.stages.input.one_hot import one_hot
from mfpipe.stages.input.parse import ParsedTable, identify, parse
from mfpipe.store.patience import FIRST_CONTACT_SECONDS, patiently


def open_input(source: Any, reading: InputOptions) -> Source:
    """Open an input before a job begins, and wait out the passing faults of a remote one."""
    return patiently(partial(open_source, source, reading), FIRST_CONTACT_SECONDS)


def estimated_shape(opened: Source, options: dict[str, Any]) -> dict[str, Any]:
    """What `ingest` will find, as far as the start of the input tells."""
    estimate, first = opened.estimate(), opened.first
    head = first.read(0, min(first.n_rows, 64)) if isinstance(first, Table) and first.n_rows else None
    bits = None
    if head is not None and options["metric"] in BIT_METRICS:
        bits = bit_layout([count_bits(head)], estimate.n_columns, options)
    return {
        "bits": bits,
        "n_rows": max(estimate.n_rows, 1),
        "n_columns": estimate.n_columns,
        "row_width": estimate.n_columns if estimate.values_per_row is None else 2 * estimate.values_per_row,
        "dtype": "float64" if head is None else as_floats(head).dtype.name,
    }


def likely_preparation(opened: Source, options: dict[str, Any]) -> dict[str, Any]:
    """How the options will be settled, as far as the start of the input tells. Genes that must be parsed are taken for
    counts."""
    first = opened.first
    are_counts = first.holds_genes
    if are_counts and isinstance(first, Table):
        are_counts = Glance.at(as_floats(first.read(0, min(first.n_rows, 64))), first, options).are_counts
    return settled(first, Glance(are_counts and not options["categorical"], None), options)


def intake_stages(opened: Source) -> list[Stage]:
    return [parse, ingest] if opened.estimate().parsed else [ingest]


def take_in(
    runner: Runner,
    opened: Source,
    settings: InputOptions,
    later: Sequence[Stage] = (),
    from_fit: dict[str, Any] | None = None,
) -> list[int]:
    """Parse an input if need be, then check and hash it, which gives the first key. Returns the rows in each shard.

    The options that depend on the input are settled, unless they come `from_fit`, as those of new rows do.
    If the store has nothing to reuse, a job whose `later` stages cannot fit is refused before even that.
    """
    given = settings.model_dump() | {"categories": None} | (from_fit or {})
    is_fit = from_fit is None and isinstance(settings, PrepareOptions)
    runner.options |= given | (likely_preparation(opened, given) if is_fit else {})
    runner.shape = estimated_shape(opened, runner.options)
    if later and not runner.store.checkpoints():
        require_room(later, runner.size, runner.destination)
    whole, counts = as_one_table(runner, opened)

    def look(job: Job) -> None:
        runner.options |= given
        table = one_hot(job, whole, settings.categorical, given["categories"]) if settings.categorical else whole
        runner.context["table"] = table
        runner.options["survey"], glance = survey(job, table, runner.options)
        opened.confirm()
        if is_fit:
            runner.options["settled"] = settled(table, glance, runner.options)
            runner.options |= runner.options["settled"]
        elif given.get("fitted_raw") and table.holds_genes and not glance.are_counts:
            raise InputError(
                f"{table.name} does not hold raw counts, as the fitted rows did. Choose its counts with --key, such as "
                "layers/counts or raw/X."
            )

    runner.context |= {"table": whole, "given": {}}  # `Given` fills the second in, once the rows are counted.
    runner.run(ingest, before=look, later=later)
    return counts


def as_one_table(runner: Runner, opened: Source) -> tuple[Table, list[int]]:
    """All shards as a table that workers can read, parsed if need be, and the rows in each."""
    copy = not isinstance(runner.executor, LocalExecutor) and opened.in_memory  # For workers elsewhere.
    if not opened.in_memory:
        problem = f"cannot read {opened.name}. Put it on shared storage"
        runner.executor.require(partial(patiently, opened.files[0].info), problem)
    with _in_this_process(runner) if copy else contextlib.nullcontext():
        tables = _as_tables(runner, opened, copy)
    return tables[0] if len(tables) == 1 else Concatenation(opened.name, tables), [each.n_rows for each in tables]


def _as_tables(runner: Runner, opened: Source, copy: bool) -> list[Table]:
    shards = [Copied(shard) if copy and isinstance(shard, Table) else shard for shard in opened.shards]
    streams = {at: shard for at, shard in enumerate(shards) if isinstance(shard, Stream)}
    tables = {at: shard for at, shard in enumerate(shards) if isinstance(shard, Table)}
    if streams:
        work = [(stream, opened.files[at] if opened.files else None) for at, stream in streams.items()]

        def look(job: Job) -> None:
            runner.options["content"] = identify(job, work, opened.reading.key)

        runner.context["streams"] = work
        parsed = runner.run(parse, before=look)
        tables |= {at: ParsedTable(parsed, number, stream) for number, (at, stream) in enumerate(streams.items())}
    return [tables[at] for at in range(len(shards))]


@contextlib.contextmanager
def _in_this_process(runner: Runner) -> Iterator[None]:
    elsewhere, runner.executor = runner.executor, LocalExecutor(1)
    try:
        yield
    finally:
        runner.executor.close()
        runner.executor = elsewhere
