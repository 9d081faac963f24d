"""Give a result its clusters."""

import dataclasses
from typing import Any

from mfpipe.errors import InputError
from mfpipe.execution import Monitor
from mfpipe.io.files import File
from mfpipe.io.labels import Labels
from mfpipe.io.sources import address_of
from mfpipe.io.writers.destination import check_output, suffix_of
from mfpipe.io.writers.formats import WRITERS
from mfpipe.methods.umap import fuzzy_graph
from mfpipe.pipeline.export import whole_table, write_result, write_table
from mfpipe.pipeline.fitted import CLUSTERING, Fitted
from mfpipe.pipeline.recipes import require_clustering
from mfpipe.pipeline.reopening import reopen
from mfpipe.pipeline.runner import Runner, run_job
from mfpipe.pipeline.shard_index import Entry, entries
from mfpipe.pipeline.transform import apply, open_new_rows
from mfpipe.settings import ClusterChoice, ClusterOptions, InputOptions
from mfpipe.stages.analysis.clusters import cluster_column, clusters
from mfpipe.stages.input.labels import hash_labels
from mfpipe.stages.layout.affinities import targets
from mfpipe.stages.placement.transform import place
from mfpipe.store import Checkpoint

KEPT_TWICE = 'In outputs, "cluster" now holds these clusters, and the kept column of that name is "cluster.1".'


def cluster(
    fitted: Fitted,
    options: ClusterOptions,
    monitor: Monitor,
    output: str | None = None,
    known: Labels | None = None,
    source: Any = None,
) -> tuple[Fitted, dict[str, Any]]:
    """The result with its clusters, and a summary. `known` labels are spread. `source` is an input held in memory."""
    require_clustering(fitted.summary["method"], options, has_labels=known is not None)
    if known is not None and not known.names:
        raise InputError("--labels gives measurements, but only classes can be spread. Leave unknown ones empty.")
    if output:
        check_output(output, WRITERS, [*fitted.inputs, options.labels, address_of(source)])

    def work(runner: Runner) -> tuple[Fitted, dict[str, Any]]:
        found = cluster_with(runner, fitted.latest(), options, options.seed, known, source)
        stages = [dataclasses.asdict(report) for report in runner.reports.values()]
        if output and suffix_of(output) == ".npy":  # It has room for the clusters alone.
            table = whole_table(found)
            write_table(output, dataclasses.replace(table, columns=[], values=table.extras["cluster"]))
        elif output:
            write_result(runner, found, output)
        return found, {"name": found.summary["name"], "stages": stages} | found.pointer["clusters"]

    return run_job(fitted.store, options, monitor, work)


def cluster_with(
    runner: Runner, fitted: Fitted, choice: ClusterChoice, seed: int, known: Labels | None = None, source: Any = None
) -> Fitted:
    """Find the clusters, give them to the shards that have been placed, and record them under the result's name."""
    given: dict[str, Any] = {}
    runner.context = {"given": given}
    runner.adopt(fitted.pointer, without=("targets", *CLUSTERING))
    runner.options |= {"resolution": choice.resolution, "n_clusters": choice.n_clusters, "cluster_seed": seed}
    runner.run(fuzzy_graph, later=[clusters, cluster_column])
    if known is not None:
        given["supervise"] = known
        runner.options |= {"supervise": "", "targets_hash": hash_labels(known)}
        runner.run(targets)
    found = runner.run(clusters)
    keys = fitted.pointer["checkpoints"]
    is_stored = keys.get(clusters.name) == found.key and Checkpoint(found.files, keys[cluster_column.name]).is_sound
    if fitted.is_of_a_sample and not is_stored:
        given["table"] = reopen(runner, fitted, source)
    column = runner.run(cluster_column)

    if keys.get(cluster_column.name) != column.key:  # What explained the earlier clusters goes with them.
        fitted = fitted.changed(explanation=None)
    summary = {
        "n_clusters": len(column["sizes"]),
        "sizes": column["sizes"],
        "names": found["names"],
        "notes": found["notes"] + ([KEPT_TWICE] if "cluster" in (fitted.options["keep"] or ()) else []),
    }
    clustered = fitted.changed(
        checkpoints=keys | {clusters.name: found.key, cluster_column.name: column.key}, clusters=summary
    )
    shards = [_with_clusters(runner, clustered, entry) for entry in fitted.pointer["shards"]]
    return clustered.changed(shards=shards).recorded(runner)


def _with_clusters(runner: Runner, fitted: Fitted, entry: Entry) -> Entry:
    """A shard that was placed before there were these clusters is placed again, if its file is still as it was."""
    keys = fitted.pointer["checkpoints"]
    if entry["rows"] == keys["result"] or not entry["n_rows"]:
        return entry
    placed = Checkpoint(fitted.store.files, entry["rows"])
    if placed.is_sound and placed.manifest["facts"].get("clusters") == keys[clusters.name]:
        return entry
    try:
        if File(entry["address"]).stamp() != entry["stamp"]:
            raise InputError("It has changed since it was placed.")
        apply(runner, fitted, open_new_rows(fitted, entry["address"], InputOptions.parse({})), place)
    except (InputError, FileNotFoundError) as error:
        runner.monitor.say(f"The rows of {entry['address']} get no cluster. {error}")
        return entry
    ingest, rows = runner.checkpoints["ingest"], runner.checkpoints["place"]
    return entries({entry["address"]: entry["stamp"]}, [entry["n_rows"]], ingest, rows)[0]
