"""Judge a result, or estimate an input's dimension."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfpipe.arrays import Array
from mfpipe.execution import Monitor
from mfpipe.io.labels import Labels
from mfpipe.pipeline.fitted import Fitted
from mfpipe.pipeline.intake import open_input, take_in
from mfpipe.pipeline.recipes import dimension_stages
from mfpipe.pipeline.runner import Runner, run_job
from mfpipe.report.findings import find_problems
from mfpipe.settings import GraphOptions, ScoreOptions
from mfpipe.stages.graph.build import undirected
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.quality.dimension import dimension
from mfpipe.stages.quality.residual_variance import geometry
from mfpipe.stages.quality.trustworthiness import baseline, scores
from mfpipe.store import Checkpoint, Store


@dataclass(frozen=True)
class Evaluation:
    figures: dict[str, Any]
    numbers: Array  # The input rows that served as queries.
    coordinates: Array  # Theirs.
    errors: Array  # The share of each one's neighbours in the embedding that are not its neighbours in the input.
    shepard: Array  # (pairs, 2) distances in the input and in the embedding.


def evaluate(fitted: Fitted, labels: Labels | None, scoring: ScoreOptions, monitor: Monitor) -> Evaluation:
    def work(runner: Runner) -> Evaluation:
        runner.adopt(fitted.pointer)
        found = judge(runner, scoring.score_neighbors, labels)
        about = {name: fitted.summary[name] for name in ("name", "method", "n_rows")}
        return dataclasses.replace(found, figures=about | found.figures | {"stages": runner.summary()["stages"]})

    return run_job(fitted.store, scoring, monitor, work)


def judge(runner: Runner, k: int, labels: Labels | None) -> Evaluation:
    """Score the fit whose checkpoints the runner holds."""
    has_graph = runner.checkpoints["graph"]["effort"] is not None
    runner.options |= {"judged_neighbors": k, "n_components": runner.checkpoints["fit"]["n_components"]}
    runner.context.pop("undirected", None)
    runner.walk([baseline, scores, *([undirected] if has_graph else []), geometry, dimension])
    found = runner.checkpoints
    scored, paths, queries = found["scores"].manifest["facts"], found["geometry"], found["scores"].step("queries")

    def figures_of(space: str) -> dict[str, Any]:
        curve = {"residual_variance": paths[space][-1], "residual_variance_by_dimension": paths[space]}
        accuracy = {"knn_accuracy": _accuracy(found, space, labels)} if labels and labels.names else {}
        return dict(scored[space]) | curve | accuracy

    figures = figures_of("embedding") | {
        name: scored[name] for name in ("n_neighbors", "n_scored", "n_queries", "exact")
    }
    figures |= {
        "n_components": runner.options["n_components"],
        "pca": figures_of("pca") | {"variance_kept": found["baseline"]["share"]},
        "least_residual_variance_by_dimension": paths["best"],
        "detours": paths["detours"],
        "dimension": found["dimension"]["summary"],
    }
    free = {
        kind: text
        for name in ("graph", "fit", "extend")
        for kind, text in found[name].manifest["facts"].get("findings", {}).items()
    }
    largest = found["graph"].step("rows").gather("piece", Cells(found["partition"]).starts, queries.read(0, "ids")) == 0
    problems = find_problems(figures, free, queries.read(0, "embedding")[largest][:: largest.sum() // 2000 + 1])
    figures |= {"findings": list(problems.values()), "finding_kinds": list(problems)}
    step, unit = found["scores"].step("scores"), found["fit"]["unit"]
    shepard = step.read(0, "shepard") * [found["prepare"]["unit"], unit]
    return Evaluation(
        figures,
        queries.read(0, "numbers"),
        queries.read(0, "embedding") * unit,
        step.read(0, "embedding-error"),
        shepard,
    )


def _accuracy(found: dict[str, Checkpoint], space: str, labels: Labels) -> float | None:
    """The share of labelled queries whose label is the commonest among their labelled neighbours."""
    cells, ids = Cells(found["partition"]), found["scores"].step("nearest").read(0, f"{space}-ids")
    members = cells.blocks.gather("members", cells.starts, ids.ravel())
    theirs = labels.values[members.indices[members.indptr[:-1]]].reshape(ids.shape)
    votes = (theirs[:, :, None] == theirs[:, None, :]).sum(axis=2) * (theirs >= 0)
    own = labels.values[found["scores"].step("queries").read(0, "numbers")]
    right = (theirs[np.arange(len(own)), votes.argmax(axis=1)] == own)[own >= 0]
    return float(right.mean()) if len(right) else None


def estimate_dimension(source: Any, store: Store, settings: GraphOptions, monitor: Monitor) -> dict[str, Any]:
    """A later fit reuses the search."""
    stages, opened = dimension_stages(settings), open_input(source, settings)

    def work(runner: Runner) -> dict[str, Any]:
        take_in(runner, opened, settings, stages)
        runner.walk(stages)
        return runner.summary()

    return run_job(store, settings, monitor, work)
