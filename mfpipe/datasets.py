"""Shapes with known coordinates or clusters, and a score for how well an embedding recovers them."""

from collections.abc import Sequence

import numpy as np

from mfpipe.arrays import Array


def swiss_roll(
    n: int, n_columns: int = 3, noise: float | None = None, seed: int = 0, part: int = 0
) -> tuple[Array, Array]:
    """Draw rows on a Swiss roll.

    Parameters
    ----------
    n : int
        How many rows.
    n_columns : int, default 3
        With more than three, the roll is rotated into them.
    noise : float, optional
        The standard deviation of Gaussian noise. Default: none in three columns, and 0.002 in more.
    seed : int, default 0
        Seed of the draw.
    part : int, default 0
        Each part gives other rows on the same roll.

    Returns
    -------
    rows : float32 ndarray of shape (n, n_columns)
        The rows.
    truth : ndarray of shape (n, 2)
        The true coordinates: arc length and height.

    Examples
    --------
    >>> rows, truth = mfpipe.datasets.swiss_roll(100, n_columns=10)
    >>> rows.shape, truth.shape
    ((100, 10), (100, 2))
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
    """Score how well an embedding recovers the true coordinates.

    Parameters
    ----------
    embedding : ndarray of shape (n, n_components)
        The coordinates that were found.
    truth : ndarray of shape (n, d)
        The true ones.

    Returns
    -------
    float
        The worst R² among the affine fits from the embedding to each true coordinate.

    Examples
    --------
    >>> rows, truth = mfpipe.datasets.swiss_roll(100)
    >>> round(mfpipe.datasets.r_squared(2 * truth + 1, truth), 6)
    1.0
    """
    embedding, truth = embedding - embedding.mean(axis=0), truth - truth.mean(axis=0)
    residuals = truth - embedding @ np.linalg.lstsq(embedding, truth)[0]
    return float((1 - (residuals**2).sum(axis=0) / (truth**2).sum(axis=0)).min())


def roll_with_strays(n: int, share: float = 0.05, n_columns: int = 3, seed: int = 0) -> tuple[Array, Array]:
    """Draw a Swiss roll, and outliers spread evenly over its bounding box.

    Parameters
    ----------
    n : int
        How many rows lie on the roll.
    share : float, default 0.05
        How many outliers there are, as a share of n.
    n_columns : int, default 3
        As for `swiss_roll`.
    seed : int, default 0
        Seed of the draw.

    Returns
    -------
    rows : float32 ndarray of shape (n + round(share * n), n_columns)
        The roll's rows, then the outliers.
    truth : ndarray of shape (n, 2)
        The true coordinates: arc length and height.

    Examples
    --------
    >>> rows, truth = mfpipe.datasets.roll_with_strays(100)
    >>> len(rows), len(truth)
    (105, 100)
    """
    rows, truth = swiss_roll(n, n_columns, seed=seed)
    strays = np.random.default_rng(seed).uniform(rows.min(axis=0), rows.max(axis=0), (round(share * n), n_columns))
    return np.concatenate([rows, strays.astype(np.float32)]), truth


def uneven_sheet(n: int, contrast: float = 1000, abrupt: bool = False, seed: int = 0) -> tuple[Array, Array]:
    """Draw rows on a bent sheet, more densely at one end than at the other.

    Parameters
    ----------
    n : int
        How many rows.
    contrast : float, default 1000
        How many times the density falls from one end to the other.
    abrupt : bool, default False
        Whether it falls all at once in the middle, or steadily.
    seed : int, default 0
        Seed of the draw.

    Returns
    -------
    rows : float32 ndarray of shape (n, 3)
        The rows.
    truth : ndarray of shape (n, 2)
        The true coordinates: arc length and height.

    Examples
    --------
    >>> rows, truth = mfpipe.datasets.uneven_sheet(100, contrast=10)
    >>> rows.shape
    (100, 3)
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
    """Draw round clusters of very unequal sizes, each about five times its width from the others.

    Parameters
    ----------
    sizes : sequence of int
        The rows in each cluster. Default: seven clusters, from 6,000 rows down to 15.
    n_columns : int, default 30
        How many columns.
    seed : int, default 0
        Seed of the draw.

    Returns
    -------
    rows : float32 ndarray of shape (n_rows, n_columns)
        The rows, in random order.
    labels : ndarray of shape (n_rows,)
        Each row's cluster.

    Examples
    --------
    >>> rows, labels = mfpipe.datasets.rare_groups(sizes=(90, 10))
    >>> int((labels == 1).sum())
    10
    """
    rng = np.random.default_rng(seed)
    return _around(5 * rng.standard_normal((len(sizes), n_columns)), sizes, rng)


def nested_clusters(rows_each: int = 200, n_columns: int = 50, seed: int = 0) -> tuple[Array, Array]:
    """Draw 60 far-apart round clusters, in 4 families of 3 branches of 5.

    Parameters
    ----------
    rows_each : int, default 200
        The rows in each cluster.
    n_columns : int, default 50
        How many columns.
    seed : int, default 0
        Seed of the draw.

    Returns
    -------
    rows : float32 ndarray of shape (n_rows, n_columns)
        The rows, in random order.
    labels : ndarray of shape (n_rows,)
        Each row's cluster.

    Examples
    --------
    >>> rows, labels = mfpipe.datasets.nested_clusters(rows_each=2)
    >>> rows.shape
    (120, 50)
    """
    rng, centres = np.random.default_rng(seed), np.zeros((1, n_columns))
    for n_children, spread in ((4, 16), (3, 8), (5, 4)):
        centres = np.repeat(centres, n_children, axis=0)
        centres += spread * rng.standard_normal(centres.shape)
    return _around(centres, [rows_each] * len(centres), rng)


def _around(centres: Array, sizes: Sequence[int], rng: np.random.Generator) -> tuple[Array, Array]:
    labels = rng.permutation(np.repeat(np.arange(len(centres)), sizes))
    return (centres[labels] + rng.standard_normal((len(labels), centres.shape[1]))).astype(np.float32), labels
