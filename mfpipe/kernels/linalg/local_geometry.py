"""The geometry of many small neighbourhoods at once."""

import numpy as np

from mfpipe.arrays import Array, Rows
from mfpipe.kernels.jit import vectorised
from mfpipe.kernels.neighbors.distances import pair_distances

TAME = 0.4  # The largest mean of |w|² that LLE's weights may have. See `tame_ridge`.
FLAT = 0.1  # A patch ends at the first direction with less than this share of the variance of the one before.


def local_grams(centres: Rows, which: Array, others: Rows, neighbors: Array) -> Array:
    """(m, k, k) inner products of the steps from `centres[which]` to `others[neighbors]`, for (m, k) `neighbors`.

    They follow from distances alone, so dense and sparse rows take the same route.
    """
    m, k = neighbors.shape
    radial = pair_distances(centres, others, np.repeat(which, k), neighbors.ravel()).reshape(m, k) ** 2
    a, b = np.triu_indices(k, 1)
    across = pair_distances(others, others, neighbors[:, a].ravel(), neighbors[:, b].ravel()).reshape(m, -1) ** 2
    # The law of cosines gives the upper triangle. `layout` then says where each entry of a matrix lies in `entries`.
    entries = np.hstack([(radial[:, a] + radial[:, b] - across) / 2, radial])
    layout = np.diag(len(a) + np.arange(k))
    layout[a, b] = layout[b, a] = np.arange(len(a))
    return entries.take(layout, axis=1)


def centred(grams: Array) -> Array:
    """The Gram matrices of the same points about their own mean."""
    means = grams.mean(axis=2)
    return grams - means[:, :, None] - (means - means.mean(axis=1, keepdims=True))[:, None, :]


def tangent_coordinates(grams: Array, d: int) -> Array:
    """(m, k + 1, d) orthonormal coordinates of each row, first, and its neighbours, along their leading directions."""
    about_mean = centred(np.pad(grams, ((0, 0), (1, 0), (1, 0))))
    directions = leading_directions(about_mean, d)[1]
    return directions - directions.mean(axis=1, keepdims=True)  # A patch of lower rank may offer the constant.


def variance_drops(grams: Array) -> Array:
    """For each principal direction, the median over (m, k, k) patches of the next one's variance over its own.

    Only the first half of the directions are returned, since any k points are flat in k directions.
    """
    spectra = np.maximum(np.linalg.eigvalsh(centred(grams))[:, ::-1], 1e-300)
    half = spectra.shape[1] // 2
    return np.median(spectra[:, 1 : half + 1] / spectra[:, :half], axis=0) if len(grams) else np.empty(0)


def flatness(drops: Array, most: int) -> tuple[int, float]:
    """The dimension of the patches and their thickness, from their `variance_drops`.

    The dimension is where the variance first drops below FLAT, and the thickness is that drop. If none of the first
    `most` does, the dimension is 0 and the thickness is the steepest of them.
    """
    for direction, drop in enumerate(drops[:most]):
        if drop < FLAT:
            return direction + 1, float(drop)
    return 0, float(np.min(drops[:most], initial=1))


def barycentric_weights(grams: Array, ridge: Array, rank: int = 0) -> Array:
    """(m, k) weights, summing to 1, that best rebuild each row from its neighbours (Roweis and Saul, 2000).

    The (m,) `ridge` is a share of the Gram matrix's trace. With a `rank`, a row is rebuilt only along that many
    principal directions of its neighbours (Goldberg and Ritov, 2008).
    """
    k, trace = grams.shape[1], np.einsum("mkk->m", grams)
    grams = grams / np.where(trace > 0, trace, 1)[:, None, None]
    means = grams.mean(axis=2, keepdims=True)
    wanted = means.mean(axis=1, keepdims=True) - means  # Each neighbour's product with the row, both about their mean.
    if 0 < rank < k:
        values, vectors = leading_directions(centred(grams), rank)
        shifts = vectors @ (vectors.mT @ wanted / (values + ridge[:, None])[..., None])
    else:
        shifts = np.linalg.solve(centred(grams) + ridge[:, None, None] * np.eye(k), wanted)
    return 1 / k + shifts[..., 0] - shifts.mean(axis=1)


def tame_ridge(grams: Array, rank: int) -> float:
    """The least ridge that keeps the weights of these patches small.

    Once the mean of |w|² nears 1, the bulk of W's eigenvalues reaches 1 too. I - W then has many null vectors by
    chance, which the embedding would follow and no Krylov solve gets past.
    """
    for ridge in (0, *np.geomspace(1e-4, 1, 13)):
        weights = barycentric_weights(grams, np.full(len(grams), max(ridge, 1e-10)), rank)
        if np.sum(weights**2) <= len(grams) * max(TAME, 2 / grams.shape[1]):
            break
    return float(ridge)


def leading_directions(grams: Array, count: int) -> tuple[Array, Array]:
    """The (m, count) largest eigenvalues, descending, and their (m, k, count) vectors.

    On a flat patch a few rounds of subspace iteration find them, ten times as fast as LAPACK, which gets the rest.
    """
    m, k, _ = grams.shape
    basis, found = np.zeros((m, count, k)), np.zeros(m, bool)
    if 2 * count <= k:
        _iterate_subspaces(np.ascontiguousarray(grams), basis, found)
    basis[~found] = np.linalg.eigh(grams[~found])[1][:, :, k - count :].mT
    values, rotation = np.linalg.eigh(basis @ grams @ basis.mT)
    return np.maximum(values[:, ::-1], 0), basis.mT @ rotation[:, :, ::-1]


@vectorised
def _iterate_subspaces(grams: Array, bases: Array, found: Array) -> None:
    """Subspace iteration on (m, k, k) `grams`. Writes (m, count, k) `bases`, and marks those that converged `found`."""
    count, k = bases.shape[1:]
    basis, image = np.empty((count, k)), np.empty((count, k))
    for patch in range(len(grams)):
        trace = 0.0
        for a in range(k):
            trace += grams[patch, a, a]
            for axis in range(count):  # Any start will do that is not special.
                basis[axis, a] = np.float64((a + 1) ** (axis + 2) % 7) - 3 + 0.1 * a
        for attempt in range(16):
            kept, moved, least = 0.0, 0.0, np.inf
            for axis in range(count):
                for a in range(k):
                    total = 0.0
                    for b in range(k):
                        total += grams[patch, a, b] * basis[axis, b]
                    image[axis, a] = total
                    kept += total * basis[axis, a]
                length = np.sqrt(_remove_along(image, axis, image, axis))
                least = min(least, length)
                for a in range(k):
                    image[axis, a] /= length
            for axis in range(count):
                moved += _remove_along(basis, axis, image, count)
                for a in range(k):
                    bases[patch, axis, a] = basis[axis, a] = image[axis, a]
            # If all that is left out is less than the least that is kept, these are the leading directions.
            if attempt and moved < 1e-16 and max(trace - kept, 1e-6 * trace) < least:
                found[patch] = True
                break


@vectorised
def _remove_along(vectors: Array, which: int, units: Array, count: int) -> float:
    """Make one of the vectors orthogonal to the first `count` unit vectors. Returns its squared length."""
    for unit in range(count):
        overlap = 0.0
        for a in range(vectors.shape[1]):
            overlap += vectors[which, a] * units[unit, a]
        for a in range(vectors.shape[1]):
            vectors[which, a] -= overlap * units[unit, a]
    square = 0.0
    for a in range(vectors.shape[1]):
        square += vectors[which, a] ** 2
    return square
