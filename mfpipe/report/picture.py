"""Scatter plots of coordinates."""

import numpy as np
from matplotlib.figure import Figure

from mfpipe.arrays import Array
from mfpipe.io.outputs import staged


def save_scatters(output: str, panels: dict[str, Array], colour: Array) -> None:
    """One panel for each title, with the first two axes of its coordinates."""
    figure = Figure(figsize=(5.5 * len(panels), 4.5), layout="constrained")
    for axes, (title, points) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        axes.scatter(*points[:, :2].T, c=colour, s=np.clip(40_000 / len(points), 0.2, 12), cmap="turbo", linewidths=0)
        axes.set_title(title)
        axes.set_aspect("equal", adjustable="datalim")
    with staged(output) as path:
        figure.savefig(path, dpi=130)
