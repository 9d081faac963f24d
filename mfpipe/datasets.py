"""Shapes with known coordinates or clusters, and a score for how well an embedding recovers them."""

from collections.abc import Sequence

import numpy as np

from mfpipe.arrays import Array


def swiss_roll(
    n: int, n_columns: int = 3, noise: float | None = None, seed: int = 0, part: int = 0
) -> tuple[Array, Array]:
    """(n, n_columns) float32 rows on a Swiss roll, and their (n, 2) true coordinates: arc length and height.

    With more than three columns the roll is rotated into them, with noise of 0.002 unless told otherwise. Each `part`
    gives other rows on the same roll.
    """
    rng = np.random.default_rng([seed, part + 1])
    angle, height = 1.5 * np.pi * (1 + 2 * rng.random(n)), 21 * rng.random(n)
    rows = np.column_stack([angle * np.cos(angle), height, angle * np.sin(angle)]).astype(np.float32)
    if n_columns > 3:
        rotation = np.linalg.qr(np.random.default_rng([seed, 0]).standard_normal((n_columns, 3)))[0]
        rows = rows @ rotation.T.astype(np.float32)
    noise = 0.002 * (n_columns > 3) if noise is None else noise
    if noise:
        rows += noise * rng.standard_normal(rows.shape, np.float32)
    return rows, np.column_stack([(angle * np.hypot(1, angle) + np.arcsinh(angle)) / 2, height])


def r_squared(embedding: Array, truth: Array) -> float:
    """The worst R² among the affine fits from the embedding to each true coordinate."""
    embedding, truth = embedding - embedding.mean(axis=0), truth - truth.mean(axis=0)
    residuals = truth - embedding @ np.linalg.lstsq(embedding, truth)[0]
    return float((1 - (residuals**2).sum(axis=0) / (truth**2).sum(axis=0)).min())


def roll_with_strays(n: int, share: float = 0.05, n_columns: int = 3, seed: int = 0) -> tuple[Array, Array]:
    """A Swiss roll of n rows, then `share * n` rows spread evenly over its box, and the roll's true coordinates."""
    rows, truth = swiss_roll(n, n_columns, seed=seed)
    strays = np.random.default_rng(seed).uniform(rows.min(axis=0), rows.max(axis=0), (round(share * n), n_columns))
    return np.concatenate([rows, strays.astype(np.float32)]), truth


def uneven_sheet(n: int, contrast: float = 1000, abrupt: bool = False, seed: int = 0) -> tuple[Array, Array]:
    """(n, 3) rows on a bent sheet, and their (n, 2) true coordinates.

    From one end to the other the density falls `contrast` times: steadily, or if `abrupt` all at once in the middle.
    """
    rng = np.random.default_rng(seed)
    if abrupt:
        along = (rng.random(n) + (rng.random(n) < 1 / (1 + contrast))) / 2
    else:
        along = -np.log1p(rng.random(n) * (1 / contrast - 1)) / np.log(contrast)
    angle, height = 1.5 * np.pi * along, 20 * rng.random(n)
    rows = np.column_stack([10 * np.cos(angle), height, 10 * np.sin(angle)])
    return rows.astype(np.float32), np.column_stack([10 * angle, height])


def rare_groups(
    sizes: Sequence[int] = (6000, 3000, 200, 100, 50, 25, 15), n_columns: int = 30, seed: int = 0
) -> tuple[Array, Array]:
    """Round clusters of very unequal sizes, each about five times its width from the others, and each row's cluster."""
    rng = np.random.default_rng(seed)
    return _around(5 * rng.standard_normal((len(sizes), n_columns)), sizes, rng)


def nested_clusters(rows_each: int = 200, n_columns: int = 50, seed: int = 0) -> tuple[Array, Array]:
    """60 far-apart round clusters, in 4 families of 3 branches of 5, and each row's cluster."""
    rng, centres = np.random.default_rng(seed), np.zeros((1, n_columns))
    for n_children, spread in ((4, 16), (3, 8), (5, 4)):
        centres = np.repeat(centres, n_children, axis=0)
        centres += spread * rng.standard_normal(centres.shape)
    return _around(centres, [rows_each] * len(centres), rng)


def _around(centres: Array, sizes: Sequence[int], rng: np.random.Generator) -> tuple[Array, Array]:
    labels = rng.permutation(np.repeat(np.arange(len(centres)), sizes))
    return (centres[labels] + rng.standard_normal((len(labels), centres.shape[1]))).astype(np.float32), labels
