"""What commands print on stdout: one JSON object, or the same facts in words."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from pydantic import ByteSize

from mfpipe.cli.options import Request

Found = dict[str, Any]
FIGURES = ("peak_memory_bytes", "disk_bytes")


def show(request: Request[Any], found: Found, in_words: Callable[[Found], Iterator[str]]) -> None:
    if request.output:
        found = found | {"output": request.output}
    if request.json:
        print(json.dumps(found))
        return
    print(*in_words(found), *found.get("notes", []), sep="\n")
    if request.output:
        print(f"Wrote {request.output}")


def size(n_bytes: float) -> str:
    return ByteSize(n_bytes).human_readable(separator=" ")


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


def describe_fit(found: Found) -> Iterator[str]:
    yield from describe_input(found)
    if "solver" in found:
        yield f"Eigensolve: {found['solver']}, residual {found['residual']:.1e}"
    yield f"Result {found['name']!r}: {found['n_components']} axes by {found['method']}, in {found['store']}"


def describe_status(found: Found) -> Iterator[str]:
    yield f"Store {found['store']}, {size(sum(each['bytes'] for each in found['checkpoints']))}"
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
        yield f"  {each['key']:<36} {size(each['bytes']):>10}  {state}"


def describe_demo(found: Found) -> Iterator[str]:
    yield from describe_fit(found)
    yield f"R² against the roll's true coordinates: {found['r_squared']:.4f} (1 is perfect)"
    yield f"Picture: {found['picture']}"


def describe_plan(found: Found) -> Iterator[str]:
    yield f"{found['n_rows']:,} rows by {found['n_columns']:,} columns"
    yield f"{'stage':<12}{'will be':<10}{'memory':>11}{'disk':>11}  why"
    for each in found["stages"]:
        memory, disk = ("~" * each["estimate"] + size(each[key]) if each[key] else "" for key in FIGURES)
        yield f"{each['name']:<12}{each['status']:<10}{memory:>11}{disk:>11}  {each['why']}"
    memory, disk, budget = (size(found[key]) for key in (*FIGURES, "memory_budget_bytes"))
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
    yield f"{verb} {size(found['bytes'])} in {len(found['freed'])} checkpoints."


def describe_mapping(found: Found) -> Iterator[str]:
    yield f"{found['n_rows']:,} rows, with the result {found['name']!r}"
    if drift := found.get("drift"):
        yield f"Novelty: typically {drift['typical_novelty']:.2f}, where 1 is like the fitted rows"
        yield f"{drift['novel_share']:.1%} of the rows lie far from the fitted data"
