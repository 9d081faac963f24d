"""Put rows in the form that `simd_dot` multiplies.

|q - b|² ≤ r² is the same as q·b + (r² - |q|²) / 2 - |b|² / 2 ≥ 0. So each row is *lifted*: it gets a few more columns,
which turn the test into the sign of one inner product. Base rows are packed side by side in *strips*, a row to each
SIMD lane, and `simd_dot.signs` tests several queries against a strip at once.
"""

import numpy as np

from mfpipe.arrays import Array
from mfpipe.kernels.jit import inlined, prefetch, vectorised
from mfpipe.kernels.neighbors.simd_dot import LARGEST_SIGNED, LONGEST, MULTIPLIES_BYTES, ROWS, STRETCH, STRIP, SUM_BITS

FARTHEST = 1e18  # Stands for infinity, and has a square in float32.
BATCH = 8 * ROWS  # The queries that are lifted together, and then meet every strip.
BYTE_WIDTHS = (40, 2**15)  # Fewer columns are not worth rounding, and the sum over more might overflow.
QUERY, BASE = 0, 1  # The two sides of the inner product, which are lifted differently.


@inlined
def packed_words(width: int) -> int:
    """The words of a quantised row: four columns in each, and one more before each stretch. It is 0 for float32."""
    in_bytes = MULTIPLIES_BYTES and BYTE_WIDTHS[0] <= width <= BYTE_WIDTHS[1]
    return ((width + 3) // 4 + (width + STRETCH - 1) // STRETCH) * in_bytes


@vectorised
def lift(
    rows: Array, which: Array, origin: Array, allowed: Array, factors: Array, side: int, n_packed: int, lifted: Array
) -> None:
    """Write the rows `which`, less the origin, into `lifted`, with three more columns.

    Those turn the test of distance into the sign of the inner product of a QUERY and a BASE row. If `n_packed` is not
    0, the rows' own columns are quantised.
    """
    width, moved = rows.shape[1], np.empty((len(which), rows.shape[1]), np.float32) if n_packed else lifted
    doubt = (width + 16) * 1.2e-7  # Bounds an inner product's relative error. The float32 epsilon is 1.2e-7.
    for at in range(len(which)):
        row, coming, square = np.uint64(which[at]), which[min(at + 4, len(which) - 1)] * width, np.float32(0)
        for column in range(0, width, 16):
            prefetch(rows, coming + column)
        for column in range(width):
            moved[at, column] = value = np.float32(rows[row, column] - origin[column])
            square += value * value
        spare = ((1 + doubt) * allowed[at] - (1 - doubt) * square + 1e-36) / 2 if square < FARTHEST**2 else np.inf
        # A query ends in (spare, 1, factor) and a base row in (1, spare, factor), so their product adds both spares.
        lifted[at, side - 3], lifted[at, -2 - side], lifted[at, -1] = spare, 1, (1 + 1e-4) * factors[at]
        if n_packed:
            lifted[at, n_packed] = square
    if n_packed:
        _round_to_bytes(moved, side, n_packed, lifted)


@vectorised
def _round_to_bytes(rows: Array, side: int, n_packed: int, lifted: Array) -> None:
    """Quantise each row to multiples of its own scale, as bytes.

    A BASE row's bytes have 128 added, to be unsigned. A QUERY starts each stretch with the integer that undoes that.
    After the bytes come the scale, which replaces the squared length, and then the row's length and its rounding error.
    """
    width, bits, flip = rows.shape[1], rows.view(np.int32), np.int32(128 * (side == QUERY))
    out, words, peaks = lifted.view(np.uint8), lifted.view(np.int32), np.empty(len(rows), np.int32)
    for at in range(len(rows)):
        peak = np.int32(0)
        for column in range(width):
            peak = max(peak, np.int32(bits[at, column] & 0x7FFFFFFF))  # Only as integers does a maximum vectorise.
        peaks[at] = peak
    for at, largest in enumerate(peaks.view(np.float32)):
        # The largest squared norm of a stretch. A row of one stretch has it already, and skips the loop.
        longest = lifted[at, n_packed] * (width <= STRETCH)
        for first in range(0, width * (width > STRETCH), STRETCH):
            square = np.float32(0)
            for column in range(np.uint64(first), np.uint64(min(first + STRETCH, width))):
                square += rows[at, column] * rows[at, column]
            longest = max(longest, square)
        least = np.sqrt(longest) / (LONGEST - np.sqrt(STRETCH) / 2 - 0.1)  # Rounding may lengthen a stretch.
        scale = np.float32(max(largest / (127 if side == BASE else LARGEST_SIGNED), least) + 1e-30)
        inverse, squares = np.float32(1) / scale, np.float32(0)
        for first in range(0, width, STRETCH):
            total, skipped = np.float32(0), np.uint64(4 * (first // STRETCH + 1))
            for column in range(np.uint64(first), np.uint64(min(first + STRETCH, width))):
                whole = np.rint(rows[at, column] * inverse)
                out[at, skipped + column] = np.int32(whole + np.float32(128)) ^ flip
                gap = rows[at, column] * inverse - whole
                squares, total = squares + gap * gap, total + whole
            words[at, first // 4 + first // STRETCH] = -128 * np.int32(total) & SUM_BITS
        error = scale * np.sqrt(squares)
        length = np.sqrt(lifted[at, n_packed]) + error
        lifted[at, n_packed] = scale
        # In opposite orders on the two sides, so that the product adds each row's length times the other's error.
        lifted[at, n_packed + 1 + side], lifted[at, n_packed + 2 - side] = length, error + 1e-4 * length


@vectorised
def pack(rows: Array, which: Array, origin: Array, factors: Array, n_packed: int) -> Array:
    """Strips of lifted rows: (count, numbers in a lifted row, STRIP)."""
    width = n_packed + 6 if n_packed else rows.shape[1] + 3
    space = np.empty(((len(which) + STRIP - 1) // STRIP * width + 1) * STRIP, np.float32)
    skip = -(np.int64(space.ctypes.data) // 4) % 16  # To the start of a cache line.
    strips = space[skip : skip + len(space) - STRIP].reshape(-1, width, STRIP)
    lifted, nothing = np.zeros((STRIP, width), np.float32), np.zeros(STRIP)
    for strip in range(len(strips)):
        span = slice(strip * STRIP, (strip + 1) * STRIP)
        lift(rows, which[span], origin, nothing, factors[span], np.int64(BASE), n_packed, lifted)
        for column in range(width):
            for lane in range(STRIP):
                strips[strip, column, lane] = lifted[lane, column]
    return strips
