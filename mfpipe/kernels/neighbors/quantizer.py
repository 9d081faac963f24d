"""Codes of 4 or 8 bits a column, from which distances between rows can be estimated.

A random rotation gives every column about the same spread, so that one scale for each row suits them all. A code is
kept as planes of 4-bit digits, the most significant plane first. Each 32 bytes of a plane hold 64 columns: the first 32
in their low halves, and the others in their high halves.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mfpipe.arrays import Array, tiles
from mfpipe.kernels.jit import vectorised
from mfpipe.kernels.linalg.projection import Projection
from mfpipe.kernels.neighbors.distances import squared_norms

GROUP = 64  # Columns that are rotated together, and whose digits fill one SIMD register.
LARGEST = 1e15  # Values are clipped to this, so that sums of their squares fit in float32.
PEAK_DEVIATIONS = 2.8  # The largest of some hundreds of Gaussian values, in standard deviations.
QUERY_LEVELS = 255


class Codes(NamedTuple):
    """For stored rows x, which their codes give back as x̂ = step * (code - the middle code)."""

    digits: Array  # (n, planes * width / 2) uint8
    terms: Array  # (n, 2) float32: the step, and 2 x·x̂ - |x|².


class Queries(NamedTuple):
    """Likewise for queries, which have a signed byte for each column."""

    values: Array  # (n, width) int8
    terms: Array  # (n, 2) float32


@dataclass(frozen=True)
class Quantizer:
    """Estimates |q - x|² as the sum of the two rows' second terms, less 2 q̂·x̂.

    To first order, that is wrong only by 2 (q - x)·(the rounding errors), so near rows get a small error.
    """

    centre: Array  # (n_columns,)
    orders: Array  # (2, width): a shuffle of the columns before each of two rounds of rotation.
    rotation: Array  # (GROUP, GROUP), orthogonal

    @classmethod
    def fit(cls, sample: Array, rng: np.random.Generator) -> Quantizer:
        width = padded_width(sample.shape[1])
        rotation = np.linalg.qr(rng.standard_normal((GROUP, GROUP)))[0]
        # The mean of the rows, but for any that are wild.
        lengths = squared_norms(sample - np.median(sample[:: len(sample) // 256 + 1], axis=0))
        centre = sample[lengths <= np.quantile(lengths, 0.99)].mean(axis=0, dtype=np.float64).astype(sample.dtype)
        return cls(centre, np.array([rng.permutation(width) for _ in range(2)]), rotation.astype(np.float32))

    @property
    def width(self) -> int:
        return int(self.orders.shape[1])

    def rotate(self, rows: Array) -> Array:
        """(n, width) float32 rows with the same distances, centred."""
        rotated = np.zeros((len(rows), self.width), np.float32)
        np.clip(rows - self.centre, -LARGEST, LARGEST, out=rotated[:, : len(self.centre)], casting="same_kind")
        turn = Projection(np.zeros(GROUP, np.float32), self.rotation)
        for order in self.orders:
            rotated = turn(rotated.take(order, axis=1).reshape(-1, GROUP)).reshape(-1, self.width)
        return rotated

    def steps(self, rows: Array, planes: int) -> Array:
        """About the step that each row's code would have."""
        squares = [squared_norms(rows[tile] - self.centre) for tile in tiles(max(len(rows), 1), 1024)]
        return 2 * PEAK_DEVIATIONS * np.sqrt(np.concatenate(squares) / self.width) / (16**planes - 1)


def padded_width(n_columns: int) -> int:
    return GROUP * math.ceil(n_columns / GROUP)


def encode(rotated: Array, planes: int) -> Codes:
    codes, terms = _quantize(rotated, 16**planes)
    digits = np.stack([codes >> 4, codes & 15], axis=1) if planes == 2 else codes
    halves = digits.reshape(-1, 2, GROUP // 2)
    return Codes((halves[:, 0] | halves[:, 1] << 4).reshape(len(codes), planes * rotated.shape[1] // 2), terms)


def encode_queries(rotated: Array) -> Queries:
    codes, terms = _quantize(rotated, QUERY_LEVELS)
    return Queries((codes - np.uint8(QUERY_LEVELS // 2)).view(np.int8), terms)


@vectorised
def decode(digits: Array, steps: Array, which: Array, width: int) -> Array:
    """The (len(which), width) float32 rows that some codes stand for."""
    planes, rows = 2 * digits.shape[1] // width, np.empty((len(which), width), np.float32)
    middle, last = np.float32((16**planes - 1) / 2), (planes - 1) * width // 2
    weight = np.float32(16 * (planes - 1))  # Of the first plane, which counts for nothing if it is also the last.
    for at, row in enumerate(which):
        code, step, out = digits[row], steps[row], rows[at]
        for group in range(width // GROUP):
            source, target = np.uint64(group * GROUP // 2), np.uint64(group * GROUP)
            for column in range(np.uint64(GROUP // 2)):
                high, low = code[source + column], code[np.uint64(last) + source + column]
                out[target + column] = step * (weight * np.float32(high & 15) + np.float32(low & 15) - middle)
                out[target + column + np.uint64(GROUP // 2)] = step * (
                    weight * np.float32(high >> 4) + np.float32(low >> 4) - middle
                )
    return rows


@vectorised
def _quantize(rows: Array, n_levels: int) -> tuple[Array, Array]:
    """Round each row to even levels that span its largest value either way. Returns uint8 codes, and the terms."""
    codes, terms = np.empty(rows.shape, np.uint8), np.empty((len(rows), 2), np.float32)
    bits, middle = rows.view(np.int32), np.float32((n_levels - 1) / 2)
    for row in range(len(rows)):
        peak = np.int32(0)
        for column in range(rows.shape[1]):
            peak = max(peak, np.int32(bits[row, column] & 0x7FFFFFFF))  # Only as integers does a maximum vectorise.
        step = np.float32(1.00001) * np.int32(peak).view(np.float32) / middle + np.float32(1e-30)
        inverse, term = np.float32(1) / step, np.float32(0)
        for column in range(rows.shape[1]):
            value = rows[row, column]
            code = np.rint(value * inverse + middle)
            codes[row, column] = np.int32(code)
            term += value * (np.float32(2) * step * (code - middle) - value)
        terms[row, 0], terms[row, 1] = step, term
    return codes, terms
