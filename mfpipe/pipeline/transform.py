"""Use a fitted result: place new rows, take coordinates back to the input space, or generate rows."""

import dataclasses
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mfpipe.arrays import Array
from mfpipe.errors import InputError
from mfpipe.execution import Monitor, Stage
from mfpipe.io.files import File
from mfpipe.io.sources import Source, address_of, open_like
from mfpipe.io.writers.destination import check_output
from mfpipe.io.writers.formats import WRITERS
from mfpipe.io.writers.output_table import OutputTable
from mfpipe.pipeline.export import axis_names, extras_of, table_of_step, with_clusters, write_table
from mfpipe.pipeline.fitted import Fitted
from mfpipe.pipeline.intake import take_in
from mfpipe.pipeline.runner import Runner, run_job
from mfpipe.settings import InputOptions, SampleOptions
from mfpipe.stages.analysis.clusters import clusters
from mfpipe.stages.input.ingest import rows_per_block
from mfpipe.stages.input.one_hot import Categories, one_hot_names
from mfpipe.stages.input.prepare import Preparation
from mfpipe.stages.placement.generate import sample
from mfpipe.stages.placement.inverse import inverse
from mfpipe.stages.placement.transform import drift_warning, place
from mfpipe.store import Store
from mfpipe.store.patience import FIRST_CONTACT_SECONDS, patiently


@dataclass(frozen=True)
class Mapped:
    """What a transform or an inverse gave. `arrays` is filled if it was not written to a file."""

    summary: dict[str, Any]
    arrays: dict[str, Array]
    table: OutputTable  # It can be read for as long as the job's store lasts.


def transform(
    fitted: Fitted,
    source: Any,
    store: Store,
    reading: InputOptions,
    monitor: Monitor,
    output: str | None,
    files: list[File] | None = None,
) -> Mapped:
    """Checkpoints go to `store`, which need not be the result's own."""
    return _map(fitted, open_new_rows(fitted, source, reading, files), place, source, store, monitor, output)


def invert(
    fitted: Fitted, source: Any, store: Store, reading: InputOptions, monitor: Monitor, output: str | None
) -> Mapped:
    if fitted.pointer["settings"]["metric"] == "precomputed":
        raise InputError("This result was fitted on precomputed distances, so it has no input space to go back to.")
    name, d = fitted.summary["name"], fitted.summary["n_components"]
    # The blocks must suit the rows that come out, which are far wider than those that go in.
    block_rows = reading.block_rows or rows_per_block(2**30, 2 * fitted.model.widest)
    invalid = reading.invalid if "invalid" in reading.model_fields_set else fitted.options["invalid"]
    reading = reading.model_copy(update={"block_rows": block_rows, "invalid": invalid.replace("impute", "skip")})
    opened = _open_like(
        source, reading, {"columns": axis_names(name, d), "id_column": fitted.summary["id_column"]}, strict=False
    )
    _require_columns(opened, d, f"the result {name!r} has {d} axes")
    return _map(fitted, opened, inverse, source, store, monitor, output)


def generate(fitted: Fitted, store: Store, settings: SampleOptions, monitor: Monitor, output: str | None) -> Mapped:
    if not fitted.model.generate:
        raise InputError(f"{fitted.summary['method']} cannot generate rows. Fit --method vae or normalizing-flow.")
    if output:
        check_output(output, WRITERS, fitted.inputs)

    def work(runner: Runner) -> Mapped:
        runner.require_method(fitted.summary["method"])
        runner.context = {name: fitted.model[name] for name in ("ingest", "fit")} | {"model": fitted.model}
        runner.options |= fitted.options | {"rows": settings.rows, "sample_seed": settings.seed}
        made = runner.run(sample)
        values = partial(made.step("rows").read_once, name="rows")
        table = OutputTable("sample", settings.rows, made["n_blocks"], _input_columns(fitted), values)
        return _delivered(fitted, runner, table, output)

    return run_job(store, settings, monitor, work)


def open_new_rows(fitted: Fitted, source: Any, reading: InputOptions, files: list[File] | None = None) -> Source:
    """Open an input with the fit's key and columns, unless the options say otherwise. `files` narrows it."""
    if files:
        return Source(source, open_new_rows(fitted, files[0].url, reading).reading, list(files))
    settings, summary = fitted.options, fitted.summary
    reading = _as_in_the_fit(fitted, reading)
    n_numbers = summary["n_columns"] - len(one_hot_names(_categories(fitted) or {}))
    names = summary["columns"] and (summary["columns"][:n_numbers] or settings["categorical"])
    like = {"columns": names, "id_column": summary["id_column"]}
    like |= {name: settings[name] for name in ("key", "delimiter", "header", "keep", "transpose")}
    opened = _open_like(source, reading, like)
    if opened.first.n_columns != n_numbers and settings["columns"] and not (summary["columns"] or reading.columns):
        opened = _open_like(source, reading.model_copy(update={"columns": settings["columns"]}), like)  # By number.
    _require_columns(opened, n_numbers, f"the result {summary['name']!r} was fitted on {n_numbers:,}")
    return opened


def apply(runner: Runner, fitted: Fitted, opened: Source, stage: Stage) -> None:
    """Take an input in, and run one stage over it with the fitted model."""
    model = dataclasses.replace(fitted, store=Store.at(fitted.store.url)).model  # Read afresh, as on a retry.
    runner.require_method(fitted.summary["method"])
    sized = ("partition", "neighbors", "fit", "extend")  # These say how much memory the model takes.
    needed = (*sized, clusters.name)
    runner.context = {name: model[name] for name in needed if name in model.checkpoints} | {"model": model}
    options = fitted.options
    from_fit = {name: value for name, value in options.items() if name not in InputOptions.model_fields} | {
        "n_components": fitted.summary["n_components"],
        "categories": _categories(fitted),
        "fitted_id_column": fitted.summary["id_column"],
        "fitted_dense": not model["prepare"]["sparse"],
        "fitted_bits": model["ingest"].manifest["facts"].get("bits"),
        "fitted_raw": fitted.found_raw_counts,
    }
    if stage is inverse:  # Any finite coordinates are valid.
        from_fit |= {"metric": "euclidean", "normalize": "none", "periodic": None}
    take_in(runner, opened, opened.reading, [stage], from_fit)
    runner.run(stage)


def _open_like(source: Any, reading: InputOptions, like: dict[str, Any], strict: bool = True) -> Source:
    return patiently(partial(open_like, source, reading, like, strict), FIRST_CONTACT_SECONDS)


def _as_in_the_fit(fitted: Fitted, reading: InputOptions) -> InputOptions:
    invalid = reading.invalid if "invalid" in reading.model_fields_set else fitted.options["invalid"]
    if invalid == "impute" and not Preparation(fitted.model["prepare"]).imputes:
        raise InputError(
            "The fit learnt no means to fill cells in with. Fit with --invalid impute, or pass --invalid skip."
        )
    if reading.categorical not in (None, fitted.options["categorical"]):
        raise InputError("New rows have the --categorical columns of the fit. Leave it out.")
    return reading.model_copy(update={"invalid": invalid, "categorical": fitted.options["categorical"]})


def _categories(fitted: Fitted) -> Categories | None:
    categories: Categories | None = fitted.model["ingest"].manifest["facts"].get("categories")
    return categories


def _require_columns(opened: Source, count: int, expectation: str) -> None:
    if (found := opened.first.n_columns) != count:
        raise InputError(
            f"{opened.name} has {found:,} columns, but {expectation}. Choose them with --columns or --key."
        )


def _map(
    fitted: Fitted, opened: Source, stage: Stage, source: Any, store: Store, monitor: Monitor, output: str | None
) -> Mapped:
    if output:
        check_output(output, WRITERS, [address_of(source), *fitted.inputs])

    def work(runner: Runner) -> Mapped:
        apply(runner, fitted, opened, stage)
        return _delivered(fitted, runner, _table(fitted, runner, stage), output)

    return run_job(store, opened.reading, monitor, work)


def _delivered(fitted: Fitted, runner: Runner, table: OutputTable, output: str | None) -> Mapped:
    summary = {"name": fitted.summary["name"], "n_rows": table.n_rows} | runner.summary()
    if summary.get("drift", {}).get("drifted"):
        runner.monitor.say(f"Warning: {drift_warning(summary['drift'])}")
    if output:
        write_table(output, table)
    columns = {} if output else {"values": table.values} | table.extras
    return Mapped(summary, {name: np.concatenate(list(table.parts(column))) for name, column in columns.items()}, table)


def _input_columns(fitted: Fitted) -> list[str]:
    return list(fitted.summary["columns"] or (f"x{column}" for column in range(fitted.summary["n_columns"])))


def _table(fitted: Fitted, runner: Runner, stage: Stage) -> OutputTable:
    summary, ingest, step = fitted.summary, runner.checkpoints["ingest"], runner.checkpoints[stage.name].step("rows")
    if stage is inverse:
        return table_of_step("inverse", _input_columns(fitted), ingest, step, "rows", [])
    axes = axis_names(summary["name"], summary["n_components"])
    table = table_of_step(summary["name"], axes, ingest, step, "embedding", [*extras_of(fitted), "novelty"])
    return with_clusters(table, fitted, step)
