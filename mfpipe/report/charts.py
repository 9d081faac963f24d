"""The small charts of the page."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mfpipe.arrays import Array
from mfpipe.report.picture import GREY, INK, new_axes

SIZE = 4.2, 3.0
ACCENT = "#d9731a"


def shepard(pairs: Array) -> Figure:
    figure, axes = new_axes(*SIZE, "distance in the input", "distance in the embedding")
    axes.hexbin(*pairs.T, gridsize=45, bins="log", cmap="Blues", mincnt=1, linewidths=0.1, vmin=0.4)
    return figure


def residual_variance(figures: dict[str, Any]) -> Figure:
    figure, axes = new_axes(*SIZE, "axes", "residual variance")
    curves = {
        "MDS of the same distances": (figures["least_residual_variance_by_dimension"], GREY),
        "PCA": (figures["pca"]["residual_variance_by_dimension"], ACCENT),
        "this embedding": (figures["residual_variance_by_dimension"], INK),
    }
    for label, (values, colour) in curves.items():
        axes.plot(np.arange(1, len(values) + 1), values, "o-", color=colour, label=label, markersize=4, clip_on=False)
    axes.set_ylim(bottom=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False, fontsize=8)
    return figure


def spectrum(summary: dict[str, Any], dimension: dict[str, Any]) -> Figure:
    figure, axes = new_axes(*SIZE, "axis", "share of the variance")
    series = {
        "PCA of the input": (dimension["pca_shares"][:12], ACCENT),
        "this method": (summary.get("variance_shares", []), INK),
    }
    for offset, (label, (shares, colour)) in zip((-0.2, 0.2), series.items(), strict=True):
        if shares:
            axes.bar(np.arange(1, len(shares[:12]) + 1) + offset, shares[:12], 0.4, color=colour, label=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False, fontsize=8)
    return figure


def dimension(found: dict[str, Any]) -> Figure:
    figure, axes = new_axes(*SIZE, "radius of the neighbourhoods", "dimension")
    radii = [scale["radius"] for scale in found["scales"]]
    axes.axhline(found["suggested"], color=GREY, linestyle="--", label="suggested")
    for key, label, colour in (("mle", "maximum likelihood", INK), ("two_nn", "Two-NN", ACCENT)):
        axes.plot(radii, [scale[key] for scale in found["scales"]], "o-", color=colour, label=label, markersize=4)
    axes.set_ylim(0, 1.15 * axes.get_ylim()[1])
    axes.legend(frameon=False, fontsize=8)
    return figure
