"""Several methods, values of k and seeds, all from one neighbour search."""

import itertools
import time
from typing import Any

import numpy as np
from scipy.spatial import procrustes

from mfpipe.errors import ConvergenceError, InputError
from mfpipe.execution import Monitor, Stage
from mfpipe.io.labels import Labels, load_labels
from mfpipe.methods import find_method
from mfpipe.pipeline.evaluate import Evaluation, judge
from mfpipe.pipeline.intake import open_input, take_in
from mfpipe.pipeline.recipes import fitting_stages, refuse_unused, search_stage
from mfpipe.pipeline.runner import Runner, run_job
from mfpipe.settings import SCORE_NEIGHBORS, STARTS, Settings
from mfpipe.stages.input.partition import partition
from mfpipe.stages.input.prepare import prepare
from mfpipe.stages.neighbors.knn import fewer_neighbors, neighbors
from mfpipe.stages.placement.assemble import extend
from mfpipe.stages.quality.dimension import dimension
from mfpipe.store import Store

FIGURES = (
    "trustworthiness",
    "continuity",
    "neighbor_preservation",
    "residual_variance",
    "knn_accuracy",
    "finding_kinds",
)

type Trial = tuple[str, int | None, int]  # A method, its k if it has a graph, and a seed.


def compare(source: Any, store: Store, settings: Any, monitor: Monitor, labels: Any = None) -> dict[str, Any]:
    """`settings` is a `CompareOptions`. The search is for the largest k, with the first seed. No result is named.

    `labels`, such as an array with one for each row, take the place of `settings.labels`.
    """
    if settings.radius or settings.metric == "precomputed":
        raise InputError(
            "compare varies --n-neighbors and ranks all rows, so it takes no --radius or precomputed graph."
        )
    if settings.supervise or settings.init not in STARTS:
        raise InputError(
            "compare judges what methods find by themselves, so it takes no --supervise, and no coordinates as --init."
        )
    if settings.wants_clusters:
        raise InputError("compare names no result, so there is none to cluster. Use `mfpipe run` for that.")
    search = [prepare, partition, search_stage(settings), *([dimension] if settings.n_components == "auto" else [])]
    recipes = {method: _recipe(method) for method in settings.method}
    refuse_unused(settings, [*search, *itertools.chain(*recipes.values())], "any of these methods")
    single = {"method": settings.method[0], "n_neighbors": max(settings.n_neighbors), "seed": settings.seed[0]}
    first = Settings.parse(settings.model_dump() | single)
    opened, spec = open_input(source, first), (settings.labels or None) if labels is None else labels

    def work(runner: Runner) -> dict[str, Any]:
        take_in(runner, opened, first, search)
        runner.walk(search)
        summary, shared = runner.summary(), runner.context | {"search": runner.context["neighbors"]}
        given = None if spec is None else load_labels(source, spec, first, summary["n_rows"])
        rows = []
        scored: dict[Trial, Evaluation] = {}
        for method, seed in itertools.product(settings.method, settings.seed):
            for k in sorted(settings.n_neighbors) if find_method(method).searches else [None]:
                runner.context = dict(shared)
                runner.options |= {"method": method, "n_neighbors": k or first.n_neighbors, "seed": seed}
                runner.options["n_landmarks"] = settings.landmarks_for(method)
                row, found = _try(runner, recipes[method], given)
                rows.append({"method": method, "n_neighbors": k, "seed": seed} | row)
                scored |= {(method, k, seed): found} if found else {}
        return summary | {"results": rows} | _conclusions(scored)

    return run_job(store, settings, monitor, work)


def _recipe(method: str) -> list[Stage]:
    return [fewer_neighbors if stage is neighbors else stage for stage in (*fitting_stages(method), extend)]


def _try(runner: Runner, stages: list[Stage], labels: Labels | None) -> tuple[dict[str, Any], Evaluation | None]:
    started = time.perf_counter()
    try:
        runner.walk(stages)
    except (InputError, ConvergenceError) as error:
        return {"error": str(error)}, None
    seconds = round(time.perf_counter() - started, 3)
    runner.context["neighbors"] = runner.context["search"]  # So that the dimension is estimated only once.
    found = judge(runner, SCORE_NEIGHBORS, labels)
    return {"seconds": seconds} | {name: found.figures[name] for name in FIGURES if name in found.figures}, found


def _agreement(a: Evaluation, b: Evaluation) -> float:
    """1 less the Procrustes disparity, on the sampled rows that both placed."""
    _, in_a, in_b = np.intersect1d(a.numbers, b.numbers, return_indices=True)
    return float(1 - procrustes(*(each / np.abs(each).max() for each in (a.coordinates[in_a], b.coordinates[in_b])))[2])


def _conclusions(scored: dict[Trial, Evaluation]) -> dict[str, Any]:
    """Each method is taken at its best k: that with no short circuits, and then the most neighbours kept."""

    def merit(trials: list[Trial]) -> tuple[bool, float]:
        figures = [scored[trial].figures for trial in trials]
        sound = not any("short_circuits" in each["finding_kinds"] for each in figures)
        return sound, float(np.mean([each["neighbor_preservation"] for each in figures]))

    by_k: dict[str, dict[int | None, list[Trial]]] = {}
    for trial in scored:
        by_k.setdefault(trial[0], {}).setdefault(trial[1], []).append(trial)
    best = {method: max(trials.values(), key=merit) for method, trials in by_k.items()}
    ks = {
        method: trials[0][1] for method, trials in sorted(best.items(), key=lambda item: merit(item[1]), reverse=True)
    }
    pairs = itertools.combinations(best, 2)
    return {
        "recommended_n_neighbors": next((k for k in ks.values() if k), None),
        "best_n_neighbors": ks,
        "agreement": [
            {"methods": [a, b], "agreement": _agreement(scored[best[a][0]], scored[best[b][0]])} for a, b in pairs
        ],
        "stability": {
            method: min(_agreement(scored[a], scored[b]) for a, b in itertools.combinations(trials, 2))
            for method, trials in best.items()
            if len(trials) > 1
        },
    }
