"""From a stored result to a file."""

import dataclasses
from functools import partial

from mfpipe.execution import Monitor
from mfpipe.io.writers.destination import check_output, staged, suffix_of
from mfpipe.io.writers.formats import WRITERS
from mfpipe.io.writers.output_table import Edges, Kept, OutputTable
from mfpipe.pipeline.fitted import Fitted
from mfpipe.pipeline.runner import Runner, run_job
from mfpipe.pipeline.shard_index import id_type_of, table_of_shards
from mfpipe.settings import Resources
from mfpipe.stages.neighbors.export import connectivities, knn
from mfpipe.store import Checkpoint, Step


def export(fitted: Fitted, output: str, resources: Resources, monitor: Monitor) -> None:
    """Only the graph of a .h5ad file takes any computing."""
    check_output(output, WRITERS, fitted.inputs)
    if fitted.has_grown:
        write_table(output, whole_table(fitted))
        return
    if not _wants_graph(fitted, output):
        write_table(output, table_of(fitted))
        return
    run_job(fitted.store, resources, monitor, lambda runner: write_result(runner, fitted, output))


def write_result(runner: Runner, fitted: Fitted, output: str) -> None:
    table = whole_table(fitted)
    if not fitted.has_grown and _wants_graph(fitted, output):
        runner.adopt(fitted.pointer)
        ingest, settings = runner.checkpoints["ingest"], fitted.pointer["settings"]
        graphs = {
            "distances": edges_of(ingest, runner.run(knn)),
            "connectivities": edges_of(ingest, runner.run(connectivities)),
        }
        # scanpy counts the row itself among its neighbours.
        k = runner.checkpoints["neighbors"]["k"] + 1
        search = {
            "n_neighbors": k,
            "metric": settings["metric"],
            "method": "umap",
        }
        table = dataclasses.replace(table, graphs=graphs, search=search)
    write_table(output, table)


def write_table(output: str, table: OutputTable) -> None:
    with staged(output) as path:
        WRITERS[suffix_of(output)](path, table)


def table_of(fitted: Fitted) -> OutputTable:
    """The rows of the fit."""
    name, axes = fitted.summary["name"], axis_names(fitted.summary["name"], fitted.summary["n_components"])
    table = table_of_step(name, axes, fitted.model["ingest"], fitted.blocks, "embedding", extras_of(fitted))
    return with_clusters(table, fitted, fitted.model["cluster_column"].step("rows")) if fitted.is_clustered else table


def whole_table(fitted: Fitted) -> OutputTable:
    """With the rows that updates have placed since the fit."""
    return table_of_shards(fitted, fitted.pointer["shards"], table_of(fitted)) if fitted.has_grown else table_of(fitted)


def with_clusters(table: OutputTable, fitted: Fitted, step: Step) -> OutputTable:
    if not fitted.is_clustered:
        return table
    extras = table.extras | {"cluster": partial(step.read_once, name="cluster")}
    names = fitted.cluster_names or range(fitted.summary["n_clusters"])
    return dataclasses.replace(table, extras=extras, clusters=names)


def extras_of(fitted: Fitted) -> list[str]:
    """The columns that an output table has after the coordinates."""
    applies = {"piece": fitted.summary.get("n_pieces", 1) > 1, "log_density": fitted.model.log_density is not None}
    return [name for name in applies if applies[name]]


def axis_names(name: str, n_components: int) -> list[str]:
    return [f"{name}_{axis + 1}" for axis in range(n_components)]


def table_of_step(
    name: str, columns: list[str], ingest: Checkpoint, step: Step, values: str, extras: list[str]
) -> OutputTable:
    """A step's outputs for the rows of an input, beside that input's ids."""
    ids = ingest.step("blocks")
    return OutputTable(
        name,
        ingest["n_rows"],
        ingest["n_blocks"],
        columns,
        partial(step.read_once, name=values),
        id_column=ingest["id_column"],
        ids=None if ids.read(0, "ids") is None else partial(ids.read_once, name="ids"),
        id_type=id_type_of(ingest),
        extras={extra: partial(step.read_once, name=extra) for extra in extras},
        kept={
            title: Kept(partial(ids.read_once, name=f"kept{at}"), type_name)
            for at, (title, type_name) in enumerate(ingest.manifest["facts"].get("kept", ()))
        },
    )


def edges_of(ingest: Checkpoint, graph: Checkpoint) -> Edges:
    step, blocks = graph.step("rows"), range(ingest["n_blocks"])
    n_entries = sum(step.shape(block, "lists")[0] for block in blocks)
    return Edges(ingest["n_rows"], n_entries, lambda: (step.read_once(block, "lists") for block in blocks))


def _wants_graph(fitted: Fitted, output: str) -> bool:
    """With --fit-rows there is no graph of all rows."""
    return suffix_of(output) == ".h5ad" and "neighbors" in fitted.pointer["checkpoints"] and not fitted.is_of_a_sample
