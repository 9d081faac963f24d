"""From an input to a named result, or to its neighbour graph."""

from typing import Any

from mfpipe.errors import InputError
from mfpipe.execution import Monitor, Stage
from mfpipe.io.sources import Source, address_of
from mfpipe.io.writers.destination import check_output, staged
from mfpipe.io.writers.formats import WRITERS, write_npz
from mfpipe.pipeline.clustering import cluster_with
from mfpipe.pipeline.export import edges_of, write_result
from mfpipe.pipeline.fitted import Fitted
from mfpipe.pipeline.given import Given, InMemory
from mfpipe.pipeline.intake import open_input, take_in
from mfpipe.pipeline.recipes import graph_stages, stages_of
from mfpipe.pipeline.runner import Runner, run_job
from mfpipe.pipeline.shard_index import entries
from mfpipe.settings import GraphOptions, Settings
from mfpipe.stages.input.ingest import content_hash
from mfpipe.stages.input.prepare import Preparation
from mfpipe.stages.placement.assemble import extend
from mfpipe.stages.placement.procrustes import extend_aligned
from mfpipe.store import Checkpoint, DamageError, Store


def fit(
    source: Any,
    store: Store,
    settings: Settings,
    monitor: Monitor,
    output: str | None = None,
    in_memory: InMemory | None = None,
) -> Fitted:
    """Fit, resuming and reusing what the store holds, and publish the result under its name.

    `in_memory` has the values of options that were given as arrays or results, and so are not in the settings.
    """
    stages, opened = stages_of(settings), open_input(source, settings)
    if output:
        check_output(output, WRITERS, [address_of(source), store.url, *settings.other_inputs.values()])

    def work(runner: Runner) -> Fitted:
        fitted = fit_with(runner, stages, opened, source, settings, in_memory=in_memory)
        if output:
            write_result(runner, fitted, output)
        return fitted

    return run_job(store, settings, monitor, work)


def fit_with(
    runner: Runner,
    stages: list[Stage],
    opened: Source,
    source: Any,
    settings: Settings,
    earlier: Fitted | None = None,
    in_memory: InMemory | None = None,
) -> Fitted:
    """With an `earlier` result on the same columns, the new coordinates are turned onto that one's."""
    runner.require_method(settings.method)
    stamps = {address_of(file.url) or "": file.stamp() for file in opened.files}  # Before the files are read.
    counts = take_in(runner, opened, as_before(runner.store, source, settings, is_refit=earlier is not None), stages)
    if earlier and earlier.found_raw_counts and settings.normalize == "auto" and runner.options["normalize"] == "none":
        raise InputError(
            f"{opened.name} no longer holds only raw counts, as it did when it was fitted. Take out the shards that do "
            "not, or pass --normalize none to embed them all as they are."
        )
    origin = {"address": address_of(source), "content": content_hash(runner.options["survey"])}
    _refuse_to_replace(runner.store, settings, origin)
    if earlier and _can_place(earlier, runner.checkpoints["ingest"], settings):
        runner.context |= {"earlier": earlier.model, "earlier_extend": earlier.model["extend"]}
        stages = [extend_aligned if stage is extend else stage for stage in stages]
    given = Given(source, opened, settings, in_memory or {})
    given.keep_labels(runner)
    given.offer_to_layout(runner)
    runner.walk(stages)
    shards = entries(stamps, counts, runner.checkpoints["ingest"], runner.checkpoints["result"])
    fitted = Fitted.of(runner, settings, origin, shards, stages).with_earlier_analyses()
    if runner.reports["result"].status == "reused":
        fitted.check()
    runner.lease.confirm()
    runner.store.publish(settings.result_name, fitted.pointer)
    return (
        cluster_with(runner, fitted, settings, settings.seed, source=None if opened.files else source)
        if settings.wants_clusters
        else fitted
    )


def neighbor_graph(source: Any, store: Store, settings: GraphOptions, monitor: Monitor, output: str) -> dict[str, Any]:
    """Write the kNN graph alone, and return a summary. A later fit reuses the search."""
    stages, opened = graph_stages(settings), open_input(source, settings)
    check_output(output, [".npz"], [address_of(source), store.url, *settings.other_inputs.values()])

    def work(runner: Runner) -> dict[str, Any]:
        take_in(runner, opened, settings, stages)
        runner.walk(stages)
        with staged(output) as path:
            write_npz(path, edges_of(runner.checkpoints["ingest"], runner.checkpoints["knn"]))
        return runner.summary()

    return run_job(store, settings, monitor, work)


def _can_place(earlier: Fitted, ingest: Checkpoint, settings: Settings) -> bool:
    """Whether an earlier fit can take the rows of this one."""
    same_columns = all(earlier.summary[name] == ingest[name] for name in ("columns", "n_columns"))
    return same_columns and (settings.invalid != "impute" or Preparation(earlier.model["prepare"]).imputes)


def as_before(store: Store, source: Any, settings: Settings, is_refit: bool) -> Settings:
    """A schedule must go on as it began. So a source that has been fitted unscaled is not refused for its units, and a
    refit does not start to normalise what the fit took as it was."""
    try:
        pointer = store.pointer(settings.result_name)
    except DamageError:
        return settings
    if not pointer or address_of(source) is None or pointer["source"]["address"] != address_of(source):
        return settings
    then, changes = Fitted(store, pointer).options, {}
    if settings.scale is None and then["scale"] == "none":
        changes["scale"] = "none"
    if is_refit and settings.normalize == "auto" and then["normalize"] == "none":
        changes["normalize"] = "none"
    return settings.model_copy(update=changes)


def _refuse_to_replace(store: Store, settings: Settings, origin: dict[str, Any]) -> None:
    """The same address counts as the same source, even if it has changed since, and so do the same numbers."""
    if settings.replace:
        return
    try:
        earlier = store.pointer(settings.result_name)
    except DamageError:
        return
    if earlier and not any(value and value == earlier["source"][key] for key, value in origin.items()):
        raise InputError(
            f"The result {settings.result_name!r} in {store.url} was fitted on another source "
            f"({earlier['source']['address'] or 'an array in memory'}). "
            "Pass --replace to replace it, or another --name or --store to keep both."
        )
