"""One HTML file that holds all it needs. Users' text reaches it only through the template's escaping, or Plotly's."""

import html
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np
import plotly.graph_objects as go
from matplotlib.colors import to_hex

from mfpipe import __version__
from mfpipe.arrays import Array
from mfpipe.io.labels import Labels
from mfpipe.report import charts
from mfpipe.report.picture import as_data_url, colours_of, render

SCORES = {
    "trustworthiness": ("Trustworthiness", "Neighbours in the picture are near in the data. 1 is best."),
    "continuity": ("Continuity", "Neighbours in the data are near in the picture. 1 is best."),
    "neighbor_preservation": ("Neighbours kept", "The share that are neighbours in both."),
    "shepard_correlation": ("Shepard correlation", "Straight-line distances keep their order. Unrolling lowers it."),
    "residual_variance": ("Residual variance", "What is lost of distances along the data. 0 is best."),
    "knn_accuracy": ("kNN accuracy", "A row's label is the commonest among its neighbours."),
}


@dataclass(frozen=True)
class Sample:
    numbers: Array
    ids: list[str]
    kept: dict[str, list[str]]
    coordinates: Array
    errors: Array


def render_page(
    pointer: dict[str, Any],
    figures: dict[str, Any],
    picture: bytes,
    sample: Sample,
    shepard: Array,
    labels: Labels | None,
    to_scale: bool,
) -> str:
    drawn = {
        "Shepard diagram": charts.shepard(shepard),
        "Residual variance": charts.residual_variance(figures),
        "Spectrum": charts.spectrum(pointer["summary"], figures["dimension"]),
        "Intrinsic dimension": charts.dimension(figures["dimension"]),
    }
    environment = jinja2.Environment(loader=jinja2.PackageLoader("mfpipe.report", "."), autoescape=True)
    return environment.get_template("page.html").render(
        summary=pointer["summary"],
        source=pointer["source"]["address"],
        settings={
            name: value for name, value in pointer["settings"].items() if value is not None and name in pointer["used"]
        },
        figures=figures,
        scores={key: words for key, words in SCORES.items() if figures.get(key) is not None},
        picture=as_data_url(picture),
        explorer=_explorer(sample, labels, to_scale),
        n_sampled=len(sample.ids),
        charts={title: as_data_url(render(figure, "png", 200)) for title, figure in drawn.items()},
        version=__version__,
    )


def _explorer(sample: Sample, labels: Labels | None, to_scale: bool) -> str:
    x, y = np.column_stack([sample.coordinates, sample.numbers])[:, :2].T
    about = [
        sample.ids,
        *([labels.texts(sample.numbers)] if labels else []),
        *([f"{title}: {cell}" for cell in cells] for title, cells in sample.kept.items()),
        [f"local error {each:.2f}" for each in sample.errors],
    ]
    # Plotly draws some tags in hover text, and turns these entities back into their characters.
    hover = ["<br>".join(html.escape(line[:200], quote=False) for line in lines) for lines in zip(*about, strict=True)]
    bar = {"thickness": 10, "len": 0.7, "outlinewidth": 0}
    markers: dict[str, Any] = {
        "Local error": {"color": sample.errors, "colorscale": "Plasma", "cmin": 0, "cmax": 1, "colorbar": bar}
    }
    if labels:
        markers = {"Labels": {"color": [to_hex(each) for each in colours_of(labels, sample.numbers)]}} | markers
    traces = [
        go.Scatter(x=x, y=y, mode="markers", marker=marker | {"size": 5}, text=hover, hoverinfo="text", visible=not at)
        for at, marker in enumerate(markers.values())
    ]
    buttons = [
        {"label": name, "method": "restyle", "args": [{"visible": [each == name for each in markers]}]}
        for name in markers
    ]
    layout = {
        "template": "simple_white",
        "showlegend": False,
        "margin": {"l": 40, "r": 10, "t": 40, "b": 30},
        "yaxis": {"scaleanchor": "x"} if to_scale and sample.coordinates.shape[1] > 1 else {},
        "updatemenus": [
            {
                "type": "buttons",
                "direction": "right",
                "buttons": buttons,
                "x": 0,
                "xanchor": "left",
                "y": 1.02,
                "yanchor": "bottom",
            }
        ],
    }
    config = {
        "displaylogo": False,
        "responsive": True,
        "modeBarButtons": [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
    }
    return str(
        go.Figure(traces, layout).to_html(full_html=False, config=config, div_id="explorer", default_height="100%")
    )
