"""The start of every job that reads an input."""

import contextlib
from collections.abc import Iterator

from mfpipe.execution import Job
from mfpipe.execution.local import LocalExecutor
from mfpipe.io.sources import Source
from mfpipe.io.table import Stream, Table
from mfpipe.io.views import Concatenation, Copied
from mfpipe.pipeline.runner import Runner
from mfpipe.settings import Reading
from mfpipe.stages.ingest import ingest, survey
from mfpipe.stages.parse import ParsedTable, identify, parse


def take_in(runner: Runner, opened: Source, settings: Reading, copy: bool = False) -> None:
    """Parse an input if need be, then check and hash it, which gives the key of the first stage.

    With `copy`, an input that only this process can read is first copied into the store, for workers elsewhere.
    """
    runner.options |= settings.model_dump()
    copy = copy and opened.in_memory
    with _in_this_process(runner) if copy else contextlib.nullcontext():
        tables = _as_tables(runner, opened, copy)
    table = runner.context["table"] = tables[0] if len(tables) == 1 else Concatenation(opened.name, tables)

    def look(job: Job) -> None:
        runner.options["survey"] = survey(job, table, settings.block_rows, runner.options["metric"], settings.invalid)
        opened.confirm()

    runner.run(ingest, before=look)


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
