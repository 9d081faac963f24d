"""What the page's map shows, as compressed JSON for `map.js`."""

import base64
import gzip
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from mfpipe.arrays import Array
from mfpipe.io.columns import to_number
from mfpipe.io.labels import Labels
from mfpipe.report.picture import PALETTE
from mfpipe.report.sampling import MOST_CHARACTERS, MOST_GROUPS, Drawn

MOST_ROWS = 200_000
MOST_BYTES = 12 * 10**6  # Of the compressed data. In base64, with the pictures, the page then stays under 20 MB.
STEPS = 2**20  # Across the frame, in which coordinates are given.
FEWEST_MEASURED = 21  # A kept column of numbers with fewer distinct values holds classes.

type Colouring = dict[str, Any]  # A `title` and a value for each row: `values`, or `codes` among its `names`.


@dataclass(frozen=True)
class MapData:
    encoded: str
    n_rows: int
    n_new: int
    n_characters: int | None  # To which kept text had to be cut, if it had.


def map_data(
    fitted: Drawn,
    new: Sequence[Drawn],
    labels: Labels | None,
    clusters: Sequence[Any],
    errors: dict[int, float],
    frame: Array,
    to_scale: bool,
    n_characters: int = MOST_CHARACTERS,
) -> MapData:
    """The fitted rows come first, and then the new ones. `errors` are those of the scored rows, by number.

    Text has been cut to `n_characters` already.
    """
    parts, n_new = [fitted, *new], sum(len(part.ids) for part in new)

    def of_fitted(values: Array, missing: float) -> Array:
        return np.append(values, np.full(n_new, missing, values.dtype))

    def extra(name: str, missing: float) -> Array:
        return np.concatenate([part.extras.get(name, np.full(len(part.ids), missing)) for part in parts])

    colourings, texts = [], {}
    if labels and labels.names:
        colourings.append(_classes("labels", of_fitted(labels.values[fitted.numbers], -1), labels.names))
    elif labels:
        colourings.append(_measurements("labels", of_fitted(labels.values[fitted.numbers], np.nan)))
    if clusters:
        colourings.append(_classes("cluster", extra("cluster", -1), clusters))
    if new:
        colourings.insert(0, _classes("new rows", of_fitted(np.zeros(len(fitted.ids), int), 1), ["fitted", "new"]))
        colourings.append(_measurements("novelty", extra("novelty", np.nan)))
    for title in fitted.kept:
        cells = [cell for part in parts for cell in part.kept.get(title, [""] * len(part.ids))]
        if colouring := _from_cells(title, cells):
            colourings.append(colouring)
        if not colouring or ("values" in colouring and "".join(cells).isdecimal()):  # Whole numbers may be ids.
            texts[title] = cells
    if "piece" in fitted.extras:
        colourings.append(_classes("piece", piece := extra("piece", -1), range(piece.max() + 1)))
    if "log_density" in fitted.extras:
        colourings.append(_measurements("log density", extra("log_density", np.nan)))
    local = np.array([errors.get(number, np.nan) for number in fitted.numbers.tolist()])

    sides = np.ptp(frame, axis=0)
    shares = (np.concatenate([part.points for part in parts]) - frame[0]) / sides
    x, y = np.rint(shares.clip(0, 1) * STEPS).astype(int).T
    content = {
        "x": x.tolist(),
        "y": y.tolist(),
        "steps": STEPS,
        "shape": sides[1] / sides[0] if to_scale else 0.72,
        "firstNew": len(fitted.ids),
        "ids": [each for part in parts for each in part.ids],
        "colourings": [*colourings, *([] if colourings else [_classes("nothing", 0 * x, ["rows"])])],
        "palette": [to_hex(colour) for colour in PALETTE],
        "ramp": [to_hex(colour) for colour in colormaps["viridis"](np.linspace(0, 1, 64))],
    }
    content["colourings"].append(_measurements("local error", of_fitted(local, np.nan)))
    packed, cut_to = _within_size(content, texts, n_characters)
    return MapData(base64.b64encode(packed).decode(), len(x), n_new, cut_to)


def _classes(title: str, codes: Array, names: Sequence[Any]) -> Colouring:
    return {"title": title, "codes": codes.tolist(), "names": [str(name)[:MOST_CHARACTERS] for name in names]}


def _measurements(title: str, values: Array) -> Colouring:
    known = np.isfinite(values)
    low, high = np.quantile(values[known], [0.01, 0.99]).tolist() if known.any() else (0, 1)
    rounded = [
        float(f"{value:.5g}") if is_known else None for value, is_known in zip(values.tolist(), known, strict=True)
    ]
    return {"title": title, "values": rounded, "low": low, "high": high}


def _from_cells(title: str, cells: list[str]) -> Colouring | None:
    """None for text that neither groups nor measures the rows."""
    counts = Counter(cells)
    if len(counts) >= FEWEST_MEASURED and all(to_number(cell) is not None for cell in counts):
        numbers = {cell: to_number(cell) for cell in counts}
        return _measurements(title, np.array([numbers[cell] for cell in cells]))
    if len(counts) > min(MOST_GROUPS, len(cells) / 2):
        return None
    code_of = {name: code for code, (name, _) in enumerate(each for each in counts.most_common() if each[0])}
    return _classes(title, np.array([code_of.get(cell, -1) for cell in cells]), list(code_of))


def _within_size(content: dict[str, Any], texts: dict[str, list[str]], n_characters: int) -> tuple[bytes, int | None]:
    """Kept text is cut as far as it must be. After that the ids are, and then colourings go."""

    def compressed(value: Any) -> bytes:
        return gzip.compress(json.dumps(value, separators=(",", ":")).encode(), compresslevel=4, mtime=0)

    longest = max((len(cell) for cells in texts.values() for cell in cells), default=0)
    while True:
        cut = [{"title": title, "cells": [cell[:n_characters] for cell in cells]} for title, cells in texts.items()]
        content["ids"] = [each[: max(n_characters, 40)] for each in content["ids"]]
        if len(packed := compressed(content | {"texts": cut})) <= MOST_BYTES:
            return packed, n_characters if longest >= n_characters else None
        share = 0.9 * MOST_BYTES / len(packed)
        if not n_characters:
            del content["colourings"][max(1, int(share * len(content["colourings"]))) :]
        n_characters = int(share * min(n_characters, max(longest, 41)))
