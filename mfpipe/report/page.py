"""One HTML file that holds all it needs. Users' text reaches it only through the template's escaping, or as data."""

from typing import Any

import jinja2

from mfpipe import __version__
from mfpipe.arrays import Array
from mfpipe.report import charts
from mfpipe.report.map_data import MapData
from mfpipe.report.picture import as_data_url, render

SCORES = {
    "trustworthiness": ("Trustworthiness", "Neighbours in the picture are near in the data. 1 is best."),
    "continuity": ("Continuity", "Neighbours in the data are near in the picture. 1 is best."),
    "neighbor_preservation": ("Neighbours kept", "The share that are neighbours in both."),
    "shepard_correlation": ("Shepard correlation", "Straight-line distances keep their order. Unrolling lowers it."),
    "residual_variance": ("Residual variance", "What is lost of distances along the data. 0 is best."),
    "knn_accuracy": ("kNN accuracy", "A row's label is the commonest among its neighbours."),
}


def render_page(
    pointer: dict[str, Any], figures: dict[str, Any], picture: bytes, shown: MapData, shepard: Array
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
        map=shown,
        clusters=(pointer.get("explanation") or {}).get("clusters"),
        charts={title: as_data_url(render(figure, "png", 200)) for title, figure in drawn.items()},
        version=__version__,
    )
