"""Manifolds with known coordinates, and a score for how well an embedding recovers them."""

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
