"""Pictures of coordinates. Every row is drawn: as a dot while there are few, and by density beyond that."""

import base64
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from mfpipe.arrays import Array
from mfpipe.io.labels import Labels
from mfpipe.io.writers.output_table import OutputTable
from mfpipe.report.sampling import in_the_plane

INK, GREY = "#1f4e8c", (0.72, 0.72, 0.72)
PALETTE = np.array([colormaps["tab20"](index)[:3] for index in (*range(0, 20, 2), *range(1, 20, 2))] + [GREY])
MOST_DOTS = 100_000
WIDTH_BINS = 700


class Picture(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        return render(self, "png", 100)


def new_axes(width: float, height: float, x_label: str = "", y_label: str = "") -> tuple[Figure, Axes]:
    figure = Picture(figsize=(width, height), layout="constrained")
    return figure, styled(figure.subplots(), x_label, y_label)


def styled(axes: Axes, x_label: str = "", y_label: str = "") -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    axes.set_xlabel(x_label, fontsize=9)
    axes.set_ylabel(y_label, fontsize=9)
    return axes


def render(figure: Figure, kind: str, dpi: int) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(
        buffer, format=kind, dpi=dpi, bbox_inches="tight", metadata={"Software": None} if kind == "png" else None
    )
    return buffer.getvalue()


def as_data_url(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def scatter_panels(panels: dict[str, Array], colour: Array, n_columns: int) -> Figure:
    """The first two axes of several embeddings of the same rows."""
    n_rows = -(-len(panels) // n_columns)
    figure = Figure(figsize=(3.6 * n_columns, 2.9 * n_rows), layout="constrained")
    for position, (title, points) in enumerate(panels.items()):
        axes = styled(figure.add_subplot(n_rows, n_columns, position + 1))
        axes.scatter(points[:, 0], points[:, 1], c=colour, s=_dot_size(len(points)) / 2, cmap="turbo", linewidths=0)
        axes.set(xticks=[], yticks=[])
        axes.set_title(title, fontsize=10)
    return figure


def colours_of(labels: Labels, rows: slice | Array) -> Array:
    """(n, 3). The commonest classes each have a colour, and the rest are grey."""
    values = labels.values[rows]
    if labels.names:
        return PALETTE[np.where(values < 0, len(PALETTE) - 1, np.minimum(values, len(PALETTE) - 1))]
    return np.where(np.isnan(values)[:, None], GREY, _scale_of(labels).to_rgba(values)[:, :3])


def draw_embedding(table: OutputTable, labels: Labels | None, to_scale: bool) -> Figure:
    """The first two axes, or the only one against the row's number. `to_scale` gives both the same unit."""
    low, high = frame_of(table)
    to_scale = to_scale and len(table.columns) > 1
    shape = float(np.clip((high - low)[1] / (high - low)[0], 0.25, 1)) if to_scale else 0.72
    names = [f"{table.name} {axis + 1}" for axis in range(len(table.columns))]
    figure, axes = new_axes(8, 6.6 * shape + 0.7, *[*names, "row"][:2])
    if table.n_rows <= MOST_DOTS:
        points, rows = (np.concatenate(each) for each in zip(*_points(table), strict=True))
        order = np.random.default_rng(0).permutation(len(rows))  # So that no class is always on top.
        colour = colours_of(labels, rows[order]) if labels else INK
        x, y = points[order].clip(low, high).T
        axes.scatter(
            x,
            y,
            color=colour,
            s=_dot_size(len(rows)),
            alpha=0.75,
            linewidths=0,
            rasterized=True,
        )
    else:
        _draw_density(axes, table, labels, low, high, shape)
    axes.set_title(_left_out(table, low, high), fontsize=8, loc="right")
    axes.set_aspect("equal" if to_scale else "auto")
    if labels and labels.names:
        shown = [name[:32] for name in labels.names[: len(PALETTE) - 1]]
        if len(labels.names) >= len(PALETTE):
            shown.append("other")
        marks = [
            Line2D([], [], marker="o", linestyle="", markersize=5, color=colour) for colour in PALETTE[: len(shown)]
        ]
        legend = axes.legend(
            marks, [" "] * len(shown), loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=8
        )
        for text, name in zip(legend.get_texts(), shown, strict=True):
            text.set(text=name, parse_math=False)
    elif labels:
        figure.colorbar(_scale_of(labels), cax=axes.inset_axes((1.02, 0, 0.02, 1))).ax.tick_params(labelsize=8)
    return figure


def _left_out(table: OutputTable, low: Array, high: Array) -> str:
    """How many rows the picture does not show where they are."""
    n_placed = n_beyond = 0
    for points, _ in _points(table):
        n_placed += len(points)
        n_beyond += int(((points < low) | (points > high)).any(axis=1).sum())
    counts = {
        "beyond the frame, drawn on its edge": n_beyond,
        "with no coordinates, not drawn": table.n_rows - n_placed,
    }
    return "; ".join(f"{n:,} row{'s' if n > 1 else ''} {what}" for what, n in counts.items() if n)


def _dot_size(n: int) -> float:
    return float(np.clip(60_000 / n, 1.6, 22))


def _scale_of(labels: Labels) -> ScalarMappable:
    return ScalarMappable(
        Normalize(*np.nanquantile(labels.values[:: len(labels.values) // 5000 + 1], [0.01, 0.99])), "viridis"
    )


def _points(table: OutputTable) -> Iterator[tuple[Array, Array]]:
    """By blocks: the rows that have coordinates, as points in the plane, and their numbers."""
    start = 0
    for values in table.parts(table.values):
        rows = np.flatnonzero(np.isfinite(values[:, 0]))
        yield in_the_plane(values, start)[rows], start + rows
        start += len(values)


def frame_of(table: OutputTable) -> tuple[Array, Array]:
    """Of all rows, except that a far outlier is drawn at the edge, so as not to squeeze the rest."""
    blocks = [
        (points[:: table.n_rows // 50_000 + 1].copy(), points.min(axis=0), points.max(axis=0))
        for points, _ in _points(table)
        if len(points)
    ]
    some, lows, highs = zip(*blocks, strict=True)
    inner_low, inner_high = np.quantile(np.concatenate(some), [0.002, 0.998], axis=0)
    room = (inner_high - inner_low).max() if len(table.columns) > 1 else inner_high - inner_low
    low, high = np.maximum(np.min(lows, axis=0), inner_low - room), np.minimum(np.max(highs, axis=0), inner_high + room)
    return low, np.where(high > low, high, low + 1)


def _draw_density(axes: Axes, table: OutputTable, labels: Labels | None, low: Array, high: Array, shape: float) -> None:
    width = int(min(WIDTH_BINS, np.sqrt(table.n_rows / 3 / shape)))
    bins = np.array([width, round(width * shape)])
    sums = np.zeros((4 if labels else 1, bins.prod()))
    for points, rows in _points(table):
        x, y = ((points - low) / (high - low) * bins).clip(0, bins - 1).astype(np.int64).T
        weights: list[Any] = [None, *(colours_of(labels, rows).T if labels else ())]
        sums += [np.bincount(y * bins[0] + x, each, bins.prod()) for each in weights]
    counts, *colours = sums.reshape(-1, bins[1], bins[0])
    norm = LogNorm(1, max(2, np.quantile(counts[counts > 0], 0.995)))
    place: dict[str, Any] = {
        "extent": (low[0], high[0], low[1], high[1]),
        "origin": "lower",
        "interpolation": "nearest",
    }
    if labels:
        opacity = np.where(counts > 0, 0.45 + 0.55 * norm(np.maximum(counts, 1)).clip(0, 1), 0)
        axes.imshow(np.dstack([*(colours / np.maximum(counts, 1)), opacity]).clip(0, 1), **place)
    else:
        image = axes.imshow(
            counts, LinearSegmentedColormap.from_list("ink", ["#c6dbef", INK, "#081d3a"]), norm, **place
        )
        bar = axes.figure.colorbar(image, cax=axes.inset_axes((1.02, 0, 0.02, 1)), format="%g")
        bar.set_label("rows in a pixel", fontsize=8)
        bar.ax.tick_params(labelsize=8, which="both")
    axes.use_sticky_edges = False
    axes.margins(0.02)
