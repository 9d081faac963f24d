"""From an input to a named result, or to its neighbour graph."""

from collections.abc import Iterator
from typing import Any

from mfpipe.arrays import Sparse
from mfpipe.errors import InputError
from mfpipe.execution import Monitor, Stage
from mfpipe.io.outputs import WRITERS, check_output, write_graph
from mfpipe.io.sources import address_of, open_source
from mfpipe.methods import Method, find_method
from mfpipe.pipeline.fitted import Fitted
from mfpipe.pipeline.intake import take_in
from mfpipe.pipeline.runner import running
from mfpipe.settings import Reading, Searching, Settings, flag
from mfpipe.stages.extend import extend
from mfpipe.stages.ingest import content_hash, ingest
from mfpipe.stages.knn import knn
from mfpipe.stages.model import Model
from mfpipe.stages.neighbors import neighbors
from mfpipe.stages.partition import partition
from mfpipe.stages.prepare import prepare
from mfpipe.stages.result import result
from mfpipe.store import DamageError, Store

INTO_CELLS = (prepare, partition)
TO_RESULT = (extend, result)


def fit(source: Any, store: Store, settings: Settings, monitor: Monitor, output: str | None = None) -> Fitted:
    """Fit, resuming and reusing what the store holds, and publish the result under its name."""
    method = method_for(settings)
    opened, address = open_source(source, settings), address_of(source)
    if output:
        check_output(output, WRITERS, [address, store.url])

    def work() -> Fitted:
        take_in(runner, opened, settings)
        origin = {"address": address, "content": content_hash(runner.options["survey"])}
        _refuse_to_replace(runner.store, settings, origin)
        runner.walk([*INTO_CELLS, *method.stages])
        runner.context["fit"] = runner.context[method.stages[-1].name]
        runner.context["model"] = Model(runner.checkpoints, method.place)
        runner.walk(TO_RESULT)
        fitted = Fitted.of(runner, settings, origin)
        if runner.reports["result"].status == "reused":
            fitted.check()
        runner.lease.confirm()
        runner.store.publish(settings.result_name, fitted.pointer)
        if output:
            fitted.export(output)
        return fitted

    with running(store, settings, monitor) as runner:
        return runner.repairing(work)


def neighbor_graph(source: Any, store: Store, settings: Searching, monitor: Monitor, output: str) -> dict[str, Any]:
    """Write the kNN graph alone, and return a summary. A later fit reuses the search."""
    opened = open_source(source, settings)
    check_output(output, [".npz"], [address_of(source), store.url])

    def work() -> dict[str, Any]:
        take_in(runner, opened, settings)
        runner.walk([*INTO_CELLS, neighbors, knn])
        ingested, step = runner.checkpoints["ingest"], runner.checkpoints["knn"].step("rows")

        def blocks() -> Iterator[Sparse]:
            return (step.read(block, "lists") for block in range(ingested["n_blocks"]))

        write_graph(output, blocks, ingested["n_rows"], sum(step.collect("n_entries", ingested["n_blocks"])))
        return runner.summary()

    with running(store, settings, monitor) as runner:
        return runner.repairing(work)


def stages_of(settings: Settings) -> tuple[Stage, ...]:
    return (ingest, *INTO_CELLS, *find_method(settings.method).stages, *TO_RESULT)


def method_for(settings: Settings) -> Method:
    """The chosen method, provided that one of its stages uses each option that was set."""
    stages = stages_of(settings)
    used = {"method", "name", "replace", *Reading.model_fields, *(name for stage in stages for name in stage.options)}
    for option in sorted(settings.model_fields_set - used):
        raise InputError(f"{flag(option)} has no effect on --method {settings.method}. Leave it out.")
    return find_method(settings.method)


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
