"""What commands print on stdout: one JSON object, or the same facts in words."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from pydantic import ByteSize

from mfpipe.cli.options import Request

Found = dict[str, Any]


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
    copies = found["n_rows"] - found["n_invalid"] - found["n_distinct"]
    yield (
        f"{found['n_rows']:,} rows by {found['n_columns']:,} columns"
        + f", of which {copies:,} repeat another" * bool(copies)
    )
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
