"""What is wrong with an embedding, in plain words and with what to try."""

from typing import Any

import numpy as np

from mfpipe.arrays import Array
from mfpipe.kernels.neighbors.brute_force import nearest_in

DETOURS = 1.5  # How much more some paths may grow than others when the graph is thinned.
UNFLAT = 0.05  # Residual variance.
PREDICTABLE = 0.95  # The share of an axis's variance that the earlier axes may predict.


def find_problems(figures: dict[str, Any], free: dict[str, str], coordinates: Array) -> dict[str, str]:
    """By kind. `free` holds those that the fit itself found, and `coordinates` a sample from its largest piece."""
    d, suggested, pca = figures["n_components"], figures["dimension"]["suggested"], figures["pca"]
    best, found = figures["least_residual_variance_by_dimension"], {}
    if figures["detours"] > DETOURS:
        found["short_circuits"] = (
            "The graph probably has short circuits: some paths get far longer than others when each row keeps only its "
            "nearest few edges. Try fewer --n-neighbors."
        )
    elif suggested > d:
        found["too_few_components"] = (
            f"Too few components: the data has about {suggested} intrinsic dimensions, and the embedding has {d}, so "
            f"rows that differ will overlap. For analysis, try --n-components {suggested} or auto."
        )
    elif best[d - 1] > UNFLAT:
        enough = next((axes + 1 for axes, residual in enumerate(best) if residual < 1.2 * min(best) + 0.01), d + 1)
        found["cannot_be_flattened"] = (
            f"This shape cannot be flattened into {d} dimension{'s' if d > 1 else ''}: it may be closed or curved, "
            f"like a sphere. Even the best map loses {best[d - 1]:.0%} of the variance in distances along it. "
            f"Try --n-components {max(enough, d + 1)}."
        )
    if (axis := _repeated_axis(coordinates)) and "collapsed_axis" not in free and suggested >= axis:
        found["repeated_axis"] = (
            f"Axis {axis} is a repeated axis: it follows from the earlier ones, and shows nothing new. "
            "Try more --n-components and look at the later ones, or --method isomap or ltsa."
        )
    margin = 2 * np.hypot(figures["trustworthiness_error"], pca["trustworthiness_error"])
    if pca["variance_kept"] < 0.9 and figures["trustworthiness"] < min(0.99, pca["trustworthiness"] + margin + 1e-6):
        found["no_better_than_pca"] = (
            f"The data is not flat, yet this is no better than PCA: trustworthiness {figures['trustworthiness']:.3f} "
            f"against {pca['trustworthiness']:.3f}. Try `mfpipe compare` for another method or --n-neighbors."
        )
    return {kind: text for kind, text in free.items() if kind != "loose_fit"} | found  # The others say why it is loose.


def _repeated_axis(coordinates: Array) -> int | None:
    """The first axis, from 1, that nearby rows along the earlier axes predict."""
    own = np.arange(len(coordinates))
    for axis in range(1, min(coordinates.shape[1], 4) if len(own) >= 100 else 0):
        values = coordinates[:, axis]
        near = nearest_in(coordinates[:, :axis], own, coordinates[:, :axis], 8)[0]
        if np.mean((values - values[near].mean(axis=1)) ** 2) < (1 - PREDICTABLE) * values.var():
            return axis + 1
    return None
