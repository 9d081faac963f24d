"""What commands print on stdout: one JSON object, or the same facts in words."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from mfpipe.addresses import Address
from mfpipe.cli.options import Request
from mfpipe.cli.terminal import printable
from mfpipe.settings import readable

type Found = dict[str, Any]
SCORES = {
    "trustworthiness": "trust",
    "continuity": "contin.",
    "neighbor_preservation": "kept",
    "shepard_correlation": "Shepard",
    "residual_variance": "residual",
    "knn_accuracy": "accuracy",
}
MOST_LISTED = 30
FIGURES = ("peak_memory_bytes", "disk_bytes")


def show(request: Request[Any], found: Found, in_words: Callable[[Found], Iterator[str]]) -> None:
    if request.output:
        found = found | {"output": str(Address(request.output))}
    if request.json:
        print(json.dumps(found))
        return
    lines = [*in_words(found), *found.get("notes", [])]
    if request.output:
        lines.append(f"Wrote {found['output']}")
    print(*map(printable, lines), sep="\n")


def describe_input(found: Found) -> Iterator[str]:
    copies = found["n_fitted"] - found.get("n_distinct", found["n_fitted"])
    yield (
        f"{found['n_rows']:,} rows by {found['n_columns']:,} columns"
        + f", of which {copies:,} repeat another" * bool(copies)
    )
    if found["n_fitted"] + found["n_invalid"] < found["n_rows"]:
        yield f"Fitted on a sample of {found['n_fitted']:,} rows"
    if columns := found["columns"]:
        yield f"Columns used: {', '.join(columns if len(columns) <= 12 else [*columns[:8], '...', *columns[-3:]])}"
    if found.get("recall") is not None:
        yield "Neighbours: " + ("exact" if found["exact"] else f"measured recall {found['recall']:.3f}")
    if "search_device" in found:
        doubts = f", and {found['n_searched_on_cpu']:,} rows again on the CPU" if found["n_searched_on_cpu"] else ""
        yield f"Searched on {found['search_device']}{doubts}"


def describe_fit(found: Found) -> Iterator[str]:
    yield from describe_input(found)
    if "solver" in found:
        parts = f" in {found['solver_parts']} parts" * (found["solver_parts"] > 1)
        yield f"Eigensolve: {found['solver']}{parts}, residual {found['residual']:.1e}"
    if found.get("path_parts", 1) > 1:
        yield f"Shortest paths: in {found['path_parts']} parts"
    if "held_out_loss" in found:
        why = "the held-out loss stopped falling" if found["stopped_early"] else "--max-steps"
        yield f"Trained on the {found['device']} until {why}: {found['steps']:,} steps"
    if "stress" in found:
        yield f"Kruskal's stress, to the landmarks: {found['stress']:.4f}"
    if "n_clusters" in found:
        yield f"Clusters: {found['n_clusters']:,}"
    yield f"Result {found['name']!r}: {found['n_components']} axes by {found['method']}, in {found['store']}"


def describe_status(found: Found) -> Iterator[str]:
    yield f"Store {found['store']}, {readable(sum(each['bytes'] for each in found['checkpoints']))}"
    if found["writer"]:
        yield f"Being written by {found['writer']}"
    yield "Results:" if found["results"] else "No finished result."
    for each in found["results"]:
        shape = f"{each['n_rows']:,} rows by {each['n_components']}"
        yield f"  {each['name']}: {each['method']}, {shape}, from {each['source'] or 'an array'}, {each['finished']}"
    yield "Checkpoints:"
    for each in found["checkpoints"]:
        state = (
            ", ".join(each["used_by"]) or "unused"
            if each["finished"]
            else f"unfinished, {each['blocks_done']} blocks done"
        )
        yield f"  {each['key']:<36} {readable(each['bytes']):>10}  {state}"


def describe_demo(found: Found) -> Iterator[str]:
    yield from describe_fit(found)
    yield f"R² against the roll's true coordinates: {found['r_squared']:.4f} (1 is perfect)"
    yield f"Picture: {found['picture']}"


def describe_plan(found: Found) -> Iterator[str]:
    yield f"{found['n_rows']:,} rows by {found['n_columns']:,} columns"
    yield f"{'stage':<12}{'will be':<10}{'memory':>11}{'disk':>11}  why"
    for each in found["stages"]:
        memory, disk = ("~" * each["estimate"] + readable(each[key]) if each[key] else "" for key in FIGURES)
        why = "; ".join(filter(None, [each["why"], each["path"]]))
        yield f"{each['name']:<12}{each['status']:<10}{memory:>11}{disk:>11}  {why}"
    memory, disk, budget = (readable(found[key]) for key in (*FIGURES, "memory_budget_bytes"))
    yield f"Peak memory {memory}, of a budget of {budget}. Peak disk {disk}."
    if any(each["estimate"] for each in found["stages"]):
        yield "~ marks an estimate that depends on the graph. It is checked again once the graph exists."


def describe_verify(found: Found) -> Iterator[str]:
    yield from (f"Damaged or missing: {path}" for path in found["damaged"])
    if found["ok"]:
        yield f"All {found['n_checkpoints']} checkpoints in {found['store']} are whole."
    else:
        yield "Repeat the commands that made them. Only what is damaged will be computed again."


def describe_gc(found: Found) -> Iterator[str]:
    if found["writer"]:
        yield f"Nothing was freed, since {found['writer']} is writing to the store. Try again when it has finished."
        return
    yield from (f"  {key}" for key in found["freed"])
    verb = "Would free" if found["dry_run"] else "Freed"
    yield f"{verb} {readable(found['bytes'])} in {len(found['freed'])} checkpoints."


def describe_mapping(found: Found) -> Iterator[str]:
    yield f"{found['n_rows']:,} rows, with the result {found['name']!r}"
    if drift := found.get("drift"):
        yield f"Novelty: typically {drift['typical_novelty']:.2f}, where 1 is like the fitted rows"
        yield f"{drift['novel_share']:.1%} of the rows are novel, with a novelty over {found['novelty_threshold']:.2f}"


def describe_dimension(found: Found) -> Iterator[str]:
    yield from describe_input(found)
    yield f"{'rows':>12}{'radius':>12}{'MLE':>8}{'Two-NN':>8}"
    for each in found["scales"]:
        yield f"{each['n_rows']:>12,}{each['radius']:>12.3g}{each['mle']:>8.2f}{each['two_nn']:>8.2f}"
    if found["pca_shares"]:
        yield "Variance along the principal axes: " + " ".join(f"{share:.1%}" for share in found["pca_shares"][:10])
    yield f"Suggested dimension: {found['suggested']}"


def describe_evaluation(found: Found) -> Iterator[str]:
    yield f"{found['n_queries']:,} rows ranked against {found['n_scored']:,}, with {found['n_neighbors']} neighbours"
    yield f"{'':<24}{found['method']:<18}PCA"
    for name in (each for each in SCORES if found.get(each) is not None):
        cells = (f"{each[name]:.4f}" + _plus_or_minus(each.get(f"{name}_error")) for each in (found, found["pca"]))
        yield f"{name.replace('_', ' '):<24}" + "".join(f"{cell:<18}" for cell in cells).rstrip()
    yield from [f"- {finding}" for finding in found["findings"]] or ["No problem was found."]


def _plus_or_minus(error: float | None) -> str:
    return f" ± {error:.4f}" if error else ""


def describe_comparison(found: Found) -> Iterator[str]:
    yield from describe_input(found)
    names = [name for name in SCORES if any(each.get(name) is not None for each in found["results"])]
    yield (
        f"{'method':<15}{'k':>4}{'seed':>6}"
        + "".join(f"{SCORES[name]:>10}" for name in names)
        + f"{'seconds':>9}  findings"
    )
    for each in found["results"]:
        trial = f"{each['method']:<15}{each['n_neighbors'] or '':>4}{each['seed']:>6}"
        if "error" in each:
            yield f"{trial}  {each['error']}"
        else:
            figures = "".join(f"{each[name]:>10.4f}" for name in names)
            findings = ", ".join(each["finding_kinds"]).replace("_", " ")
            yield f"{trial}{figures}{each['seconds']:>9.1f}  {findings}".rstrip()
    yield from (f"Agreement of {' and '.join(each['methods'])}: {each['agreement']:.3f}" for each in found["agreement"])
    yield from (f"Stability of {method} across seeds: {value:.4f}" for method, value in found["stability"].items())
    if found["recommended_n_neighbors"]:
        yield f"Recommended: --n-neighbors {found['recommended_n_neighbors']}"


def describe_clusters(found: Found) -> Iterator[str]:
    yield f"{found['n_clusters']:,} clusters in the result {found['name']!r}"
    for name, size in list(zip(found["names"] or range(found["n_clusters"]), found["sizes"], strict=True))[
        :MOST_LISTED
    ]:
        yield f"{size:>12,}  {_one_line(name)}"
    if found["n_clusters"] > MOST_LISTED:
        yield f"{sum(found['sizes'][MOST_LISTED:]):>12,}  in the others"


def describe_explanation(found: Found) -> Iterator[str]:
    for axis in found["axes"]:
        yield f"Axis {axis['axis']}"
        yield "  columns: " + ", ".join(f"{each['column']} {each['correlation']:+.2f}" for each in axis["columns"])
        yield from (f"  {end + ':':<8} {_row(axis[end][0])}" for end in ("low", "high"))
    for cluster in found["clusters"]:
        yield f"Cluster {_one_line(cluster['cluster'])}, {cluster['n_rows']:,} rows"
        if cluster["words"]:
            yield "  words:   " + ", ".join(cluster["words"])
        yield "  columns: " + ", ".join(str(each["column"]) for each in cluster["columns"])
        yield from (f"  typical: {_row(each)}" for each in cluster["typical"])
    if not found["clusters"]:
        yield "To explain clusters too, first run `mfpipe cluster`."


def describe_path(found: Found) -> Iterator[str]:
    for at, (name, distance) in enumerate(zip(found["ids"], found["distances"], strict=True)):
        yield f"{distance:>12.6g}  " + _row(
            {"id": name, "kept": {title: cells[at] for title, cells in found["kept"].items()}}
        )
    yield f"Length {found['length']:.6g}, through {len(found['ids']):,} rows"


def _row(row: Found) -> str:
    return _one_line("  ".join(map(str, [row["id"], *row["kept"].values()])))


def _one_line(text: Any) -> str:
    return " ".join(str(text).split())[:100]
