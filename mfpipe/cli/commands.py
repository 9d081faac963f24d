"""The commands."""

import contextlib
import dataclasses
import os
import sys
from collections.abc import Callable
from typing import Any

from cyclopts import App

from mfpipe import __version__
from mfpipe.cli import printing
from mfpipe.cli.options import Request, takes
from mfpipe.cli.printing import show
from mfpipe.errors import InputError
from mfpipe.settings import (
    DEFAULT_STORE,
    ClusterOptions,
    CompareOptions,
    DemoOptions,
    EvaluateOptions,
    ExplainOptions,
    ExploreOptions,
    GcOptions,
    GraphOptions,
    Options,
    ReportOptions,
    ResultOptions,
    SampleOptions,
    ServeOptions,
    Settings,
    TransformOptions,
    UpdateOptions,
)

app = App(
    name="mfpipe",
    help="Manifold learning for data larger than memory.",
    version=__version__,
    help_format="plaintext",
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)


@app.command(sort_key=0)
@takes(DemoOptions, "output")
def demo(request: Request[DemoOptions]) -> None:
    """Make a Swiss roll, embed it, print the quality and save a picture."""
    from mfpipe.cli.progress import terminal_monitor
    from mfpipe.pipeline.demo import FOLDER, run_demo

    store = f"{FOLDER}/store.zarr" if request.store == DEFAULT_STORE else request.store
    found = run_demo(request.settings, store, request.output or f"{FOLDER}/roll.png", terminal_monitor())
    show(request, found, printing.describe_demo)


@app.command(sort_key=1)
@takes(Settings, "source!", "output", "prefect")
def run(request: Request[Settings]) -> None:
    """Fit an embedding. Resumes and reuses checkpoints by itself."""
    if request.prefect:
        from mfpipe.flows import embed
        from mfpipe.pipeline.recipes import stages_of

        stages_of(request.settings)
        found = embed(request.source, request.store, request.output, request.settings)
    else:
        from mfpipe.cli.progress import terminal_monitor
        from mfpipe.pipeline.fit import fit
        from mfpipe.store import Store

        found = fit(
            request.source, Store.at(request.store), request.settings, terminal_monitor(), request.output
        ).summary
    show(request, found, printing.describe_fit)


@app.command(sort_key=2)
@takes(Settings, "source!", "output", "prefect")
def plan(request: Request[Settings]) -> None:
    """Show what `run` would reuse, and the memory and disk that it would take. Writes nothing."""
    from mfpipe.cli.progress import terminal_monitor
    from mfpipe.pipeline.plan import plan
    from mfpipe.store import Store

    found = plan(request.source, Store.at(request.store), request.settings, terminal_monitor())
    show(dataclasses.replace(request, output=None), found, printing.describe_plan)


@app.command(sort_key=3)
@takes(GraphOptions, "source!", "output!")
def graph(request: Request[GraphOptions]) -> None:
    """Write the kNN graph alone, as a SciPy CSR matrix in a .npz file."""
    from mfpipe.cli.progress import terminal_monitor
    from mfpipe.pipeline.fit import neighbor_graph
    from mfpipe.store import Store

    found = neighbor_graph(
        request.source, Store.at(request.store), request.settings, terminal_monitor(), request.output or ""
    )
    show(request, found, printing.describe_input)


@app.command(sort_key=4)
@takes(TransformOptions, "source!", "output!")
def transform(request: Request[TransformOptions]) -> None:
    """Place new rows with a fitted result, and score how novel each is."""
    from mfpipe.pipeline.transform import transform

    _map_rows(transform, request)


@app.command(sort_key=5)
@takes(TransformOptions, "source!", "output!")
def inverse(request: Request[TransformOptions]) -> None:
    """Take coordinates back to the input space."""
    from mfpipe.pipeline.transform import invert

    _map_rows(invert, request)


@app.command(sort_key=5)
@takes(SampleOptions, "output!")
def sample(request: Request[SampleOptions]) -> None:
    """Generate new rows from a vae or normalizing-flow result."""
    from mfpipe.cli.progress import terminal_monitor
    from mfpipe.pipeline.transform import generate

    fitted = _result_of(request)
    made = generate(fitted, fitted.store, request.settings, terminal_monitor(), request.output)
    show(request, made.summary, printing.describe_mapping)


def _map_rows(job: Callable[..., Any], request: Request[TransformOptions]) -> None:
    from mfpipe.cli.progress import terminal_monitor

    fitted = _result_of(request)
    mapped = job(fitted, request.source, fitted.store, request.settings, terminal_monitor(), request.output)
    show(request, mapped.summary, printing.describe_mapping)


@app.command(sort_key=6)
@takes(GraphOptions, "source!")
def dimension(request: Request[GraphOptions]) -> None:
    """Estimate the intrinsic dimension, at several scales."""
    from mfpipe.cli.progress import terminal_monitor
    from mfpipe.pipeline.evaluate import estimate_dimension
    from mfpipe.store import Store

    found = estimate_dimension(request.source, Store.at(request.store), request.settings, terminal_monitor())
    show(request, found, printing.describe_dimension)


@app.command(sort_key=6)
@takes(EvaluateOptions)
def evaluate(request: Request[EvaluateOptions]) -> None:
    """Score a result beside PCA, and say what is wrong with it."""
    from mfpipe.cli.progress import terminal_monitor
    from mfpipe.pipeline.evaluate import evaluate
    from mfpipe.pipeline.labelling import labels_of

    fitted = _result_of(request)
    found = evaluate(fitted, labels_of(fitted, request.settings.labels), request.settings, terminal_monitor())
    show(request, found.figures, printing.describe_evaluation)


@app.command(sort_key=7)
@takes(ReportOptions, "output!")
def report(request: Request[ReportOptions]) -> None:
    """Write a result's findings, map and scores as one .html file, or the picture alone as .png, .svg or .pdf."""
    from mfpipe.cli.progress import terminal_monitor
    from mfpipe.pipeline.labelling import labels_of
    from mfpipe.pipeline.reporting import report

    fitted = _result_of(request)
    findings = report(
        fitted,
        request.output or "",
        labels_of(fitted, request.settings.labels),
        request.settings,
        terminal_monitor(),
        request.settings.new,
    )
    show(request, {"findings": findings}, lambda found: iter(found["findings"]))


@app.command(sort_key=7)
@takes(CompareOptions, "source!")
def compare(request: Request[Any]) -> None:
    """Try several methods, values of k and seeds on one neighbour search."""
    from mfpipe.cli.progress import terminal_monitor
    from mfpipe.pipeline.compare import compare
    from mfpipe.store import Store

    found = compare(request.source, Store.at(request.store), request.settings, terminal_monitor())
    show(request, found, printing.describe_comparison)


@app.command(sort_key=5.1)
@takes(ClusterOptions, "output")
def cluster(request: Request[ClusterOptions]) -> None:
    """Find clusters in a result's neighbour graph, or spread a few known labels to all rows."""
    from mfpipe.cli.progress import terminal_monitor
    from mfpipe.pipeline.clustering import cluster
    from mfpipe.pipeline.labelling import labels_of

    fitted, given = _result_of(request), request.settings.labels
    known = labels_of(fitted, given) if given else None
    show(
        request,
        cluster(fitted, request.settings, terminal_monitor(), request.output, known)[1],
        printing.describe_clusters,
    )


@app.command(sort_key=5.2)
@takes(ExplainOptions, "source")
def explain(request: Request[ExplainOptions]) -> None:
    """List the columns and words behind each axis and cluster. INPUT is needed only if it has moved since the fit."""
    from mfpipe.cli.progress import terminal_monitor
    from mfpipe.pipeline.explaining import explain

    found = explain(_result_of(request), request.settings, terminal_monitor(), request.source or None)
    show(request, found.pointer["explanation"], printing.describe_explanation)


@app.command(sort_key=5.3)
@takes(ResultOptions, "start!", "end!", "output")
def path(request: Request[ResultOptions]) -> None:
    """List the rows along the shortest path through the graph between two, and give its length."""
    from mfpipe.cli.progress import terminal_monitor
    from mfpipe.pipeline.explaining import path_between

    ends = request.start, request.end
    found = path_between(_result_of(request), *ends, request.settings, terminal_monitor(), request.output)
    show(request, found, printing.describe_path)


@app.command(sort_key=7)
@takes(ExploreOptions)
def explore(request: Request[ExploreOptions]) -> None:
    """Open every row of a result in the Embedding Atlas viewer, on 127.0.0.1, until Ctrl-C."""
    import webbrowser

    from mfpipe.pipeline.exploring import explore
    from mfpipe.pipeline.labelling import labels_of

    fitted = _result_of(request)
    with explore(fitted, labels_of(fitted, request.settings.labels), request.settings) as viewer:
        show(request, {"url": viewer.url}, lambda found: iter([f"The viewer is at {found['url']}. Ctrl-C stops it."]))
        sys.stdout.flush()
        if sys.stdout.isatty() and (sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()):
            webbrowser.open(viewer.url)
        with contextlib.suppress(KeyboardInterrupt):
            viewer.wait()


def _result_of(request: Request[Any]) -> Any:
    from mfpipe.pipeline.fitted import Fitted
    from mfpipe.store import Store

    return Fitted.open(Store.at(request.store), request.settings.name)


@app.command(sort_key=9)
@takes(ServeOptions, "source!", "output")
def serve(request: Request[ServeOptions]) -> None:
    """Keep a result up to date on a schedule: fit once, then place the new shards of INPUT."""
    if not request.settings.cron:
        raise InputError('Say when to run with --cron, such as "0 2 * * *" for 02:00 UTC each night.')
    from mfpipe.cli.progress import LineMonitor
    from mfpipe.flows.serving import serve

    settings = UpdateOptions.parse(request.settings.model_dump(exclude_unset=True, exclude={"cron"}))
    serve(request.source, request.store, request.output, settings, request.settings.cron, LineMonitor().say)


@app.command(sort_key=8)
@takes(ResultOptions, "output!")
def export(request: Request[ResultOptions]) -> None:
    """Write a stored result as .npy, .zarr, .parquet, .csv or .h5ad."""
    from mfpipe.cli.progress import terminal_monitor
    from mfpipe.pipeline.export import export

    fitted = _result_of(request)
    export(fitted, request.output or "", request.settings, terminal_monitor())
    show(request, fitted.summary, printing.describe_fit)


@app.command(sort_key=10)
@takes(Options)
def status(request: Request[Options]) -> None:
    """List the results and checkpoints in a store."""
    from mfpipe.pipeline import maintenance
    from mfpipe.store import Store

    show(request, maintenance.status(Store.at(request.store)), printing.describe_status)


@app.command(sort_key=11)
@takes(Options)
def verify(request: Request[Options]) -> None:
    """Check a store against its checksums. Exits with 1 if anything is damaged."""
    from mfpipe.pipeline import maintenance
    from mfpipe.store import Store

    found = maintenance.verify(Store.at(request.store))
    show(request, found, printing.describe_verify)
    sys.exit(0 if found["ok"] else 1)


@app.command(name="gc", sort_key=12)
@takes(GcOptions)
def collect_garbage(request: Request[GcOptions]) -> None:
    """Free the checkpoints that no result needs."""
    from mfpipe.pipeline import maintenance
    from mfpipe.store import Store

    show(request, maintenance.collect_garbage(Store.at(request.store), request.settings.dry_run), printing.describe_gc)
