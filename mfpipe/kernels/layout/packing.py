"""Put boxes near where they belong, without overlaps."""

import numpy as np

from mfpipe.arrays import Array, tiles

N_RAYS = 16  # The directions in which a box looks for a free place.
MOST_WITH_ALL_RAYS = 1000  # Boxes. Later ones try one ray each, since a ray is checked against every earlier box.


def scale_by_stress(distances: Array, start: Array, weights: Array, n_steps: int = 100) -> Array:
    """(n, d) points whose distances are near the (n, n) given ones, by majorising their stress (de Leeuw, 1977)."""
    points, shares = start, weights / weights.sum()
    for _ in range(n_steps):
        squares = np.sum(points**2, axis=1)
        lengths = np.sqrt(np.maximum(squares[:, None] + squares - 2 * points @ points.T, 0))
        apart = lengths > 1e-6 * distances
        np.fill_diagonal(apart, False)
        pulls = np.divide(distances * shares, lengths, out=np.zeros_like(lengths), where=apart)
        points = pulls.sum(axis=1)[:, None] * points - pulls @ points  # The Guttman transform.
    return points


def pack(targets: Array, half_sides: Array) -> Array:
    """The centres of boxes in one or two dimensions, both (n, d). Each in turn takes a free place near its target."""
    centres, angles = targets.copy(), 2 * np.pi * np.arange(N_RAYS) / N_RAYS
    rays = np.column_stack([np.cos(angles), np.sin(angles)]) if targets.shape[1] == 2 else np.array([[1.0], [-1.0]])
    for box in range(1, len(targets)):
        tried = rays if box < MOST_WITH_ALL_RAYS else rays[[box % len(rays)]]
        origins, margins = (np.broadcast_to(each[box], tried.shape) for each in (targets, half_sides))
        steps = steps_to_clear(origins, tried, margins, centres[:box], half_sides[:box])
        nearest = np.argmax(steps <= 1.001 * steps.min())  # So that rounding does not choose among equals.
        centres[box] += steps[nearest] * tried[nearest]
    return centres


def steps_to_clear(origins: Array, directions: Array, margins: Array, centres: Array, half_sides: Array) -> Array:
    """For each of some (m, d) rays, how far along it a point must go to be `margins` clear of all the (n, d) boxes."""
    steps = np.empty(len(origins))
    for tile in tiles(len(origins), 2**18 // len(centres)):
        speeds = np.where(np.abs(directions[tile]) < 1e-12, 1e-12, directions[tile])[:, None]
        middles, reaches = (centres - origins[tile, None]) / speeds, (half_sides + margins[tile, None]) / np.abs(speeds)
        enters, leaves = (middles - reaches).max(axis=2), (middles + reaches).min(axis=2)
        enters[enters >= leaves] = np.inf  # The ray misses that box.
        order = np.argsort(enters, axis=1)
        enters, leaves = np.take_along_axis(enters, order, axis=1), np.take_along_axis(leaves, order, axis=1)
        # The point goes from box to box, and stops where the next begins beyond all that it has passed.
        passed = np.maximum.accumulate(np.pad(leaves, ((0, 0), (1, 0))), axis=1)
        stops = np.pad(enters, ((0, 0), (0, 1)), constant_values=np.inf) >= passed
        steps[tile] = passed[np.arange(len(passed)), stops.argmax(axis=1)]
    return steps
