"""Brute-force nearest neighbours on a PyTorch device.

Matrix products in half precision choose a few more candidates than are wanted, and subtraction in float64 gives their
distances. A bound on the rounding then says for which queries no other row can be nearer. The rest are *in doubt*.
"""

import contextlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mfpipe.arrays import Array, tiles

GROUP = 128  # Scores that are reduced to their maximum before any is ranked.
TYPICAL_NORM, LARGEST_NORM = 4.0, 128.0  # In a `Frame`. No score then overflows half precision, which ends at 65,504.
PADDING_SCORE = -60_000.0  # Below that of any two rows, which is at least -2 * LARGEST_NORM².
HALF_ROUNDING = 2.0**-11  # The relative error of rounding to half precision.
HALF_UNDERFLOW = 2.0**-25  # The absolute error, near zero.
SUM_ROUNDING = 2.0**-23  # Of one addition in float32, which a GPU's matrix units may truncate.


@dataclass(frozen=True)
class Frame:
    """An origin and a scale at which half precision keeps the most of the rows."""

    centre: Array
    scale: float

    @classmethod
    def around(cls, sample: Array) -> Frame:
        """From medians, so that a few wild rows do not cost the others their precision."""
        centre = np.median(sample, axis=0).astype(np.float64)
        return cls(centre, TYPICAL_NORM / (float(np.median(np.linalg.norm(sample - centre, axis=1))) or 1.0))


@dataclass(frozen=True)
class Chunk:
    """A run of rows with consecutive ids, ready to be searched."""

    first_id: int
    rows: Tensor  # (n, columns), as stored.
    halves: Tensor  # (n rounded up to whole groups, padded columns), as `HalfSearch._halves` describes.


def padded_width(n_columns: int) -> int:
    """With four columns for the norms, and rounded up to the multiple of 8 that matrix units need."""
    return 8 * math.ceil((n_columns + 4) / 8)


def chunk_row_bytes(n_columns: int, itemsize: int) -> int:
    return itemsize * n_columns + 2 * padded_width(n_columns)


@dataclass(frozen=True)
class HalfSearch:
    """Beside its chunks, it holds the queries, their candidates, and about `work_bytes` on the device."""

    device: torch.device
    frame: Frame
    work_bytes: int

    @property
    def _exact_device(self) -> torch.device:
        """Where float64 is computed. Apple's GPUs have none."""
        return torch.device("cpu") if self.device.type == "mps" else self.device

    def chunk(self, first_id: int, n_rows: int, parts: Iterable[Array]) -> Chunk:
        """Copy `n_rows` rows to the device, one part at a time."""
        n_columns, rows, start = len(self.frame.centre), torch.empty(0), 0
        shape = GROUP * math.ceil(n_rows / GROUP), padded_width(n_columns)
        halves = torch.zeros(shape, dtype=torch.half, device=self.device)
        for part in parts:
            copied, span = torch.tensor(part, device=self._exact_device), slice(start, start + len(part))
            if not start:
                rows = copied.new_empty((n_rows, n_columns))
            rows[span], halves[span], start = copied, self._halves(copied)[0], span.stop
        halves[n_rows:, -4] = PADDING_SCORE
        return Chunk(first_id, rows, halves)

    def nearest(
        self, queries: Array, own_ids: Array, chunks: Iterable[Chunk], k: int, n_candidates: int
    ) -> tuple[Array, Array, Array]:
        """The k nearest rows to each query other than itself, from `n_candidates` in each chunk, by ascending id.

        Returns ids and true distances, both (queries, k) and nearest first, and whether each query is in doubt.
        One that is not has exactly its k nearest, with ties going to the lower id.
        """
        rows, own = (torch.tensor(each, device=self._exact_device) for each in (queries, own_ids))
        halves, norms = self._halves(rows)
        halves[:, -4:] = halves[:, -4:].roll(2, dims=1)
        ids = own.new_full((len(own), k), -1)
        distances = norms.new_full((len(own), k), math.inf)
        best_left_out = norms.new_full((len(own),), -math.inf)
        for chunk in chunks:
            found, worst = self._candidates(halves, chunk, n_candidates)
            measured = self._distances(rows, chunk, found)
            found += chunk.first_id
            measured.masked_fill_(found == own[:, None], math.inf)
            distances, order = torch.cat([distances, measured], dim=1).sort(dim=1, stable=True)
            ids, distances = torch.cat([ids, found], dim=1).gather(1, order[:, :k]), distances[:, :k]
            best_left_out = torch.maximum(best_left_out, worst.double())
            del chunk  # Before the next is loaded.
        ids, distances, norms, best_left_out = (each.cpu() for each in (ids, distances, norms, best_left_out))
        least = _least_score(self.frame.scale * distances[:, -1].numpy(), norms.numpy(), halves.shape[1])
        return ids.numpy(), distances.numpy(), ~(best_left_out.numpy() < least)

    def _halves(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Rows in the frame and in half precision, and their norms.

        The last four columns hold -norm²/2 as a sum of two halves, then 1 and 1. A query has those pairs swapped, so
        that its product with a row, their *score*, is -distance²/2, and cancels while it is still summed in float32.
        Rows beyond `LARGEST_NORM` are pulled in to it, which makes no distance longer.
        """
        n, n_columns = rows.shape
        halves = rows.new_zeros((n, padded_width(n_columns)), dtype=torch.half)
        norms = rows.new_empty(n, dtype=torch.float64)
        centre = torch.tensor(self.frame.centre, device=rows.device)
        for tile in tiles(n, max(1, self.work_bytes // (32 * n_columns))):
            moved = (rows[tile] - centre) * self.frame.scale
            moved *= (LARGEST_NORM / torch.linalg.vector_norm(moved, dim=1, keepdim=True)).clamp(max=1)
            halves[tile, :n_columns] = moved
            norms[tile] = torch.linalg.vector_norm(halves[tile, :n_columns].double(), dim=1)
        offsets = -norms * norms / 2
        halves[:, -4] = offsets
        halves[:, -3] = offsets - halves[:, -4]
        halves[:, -2:] = 1
        return halves.to(self.device), norms

    def _candidates(self, queries: Tensor, chunk: Chunk, count: int) -> tuple[Tensor, Tensor]:
        """The positions of each query's `count` best scores, ascending, and the worst of those scores.

        They lie in the `count` groups with the best maxima, so only those groups are ranked. A group is every
        `n_groups`-th row, since a maximum across that stride is the quickest to take.
        """
        n_groups, count = len(chunk.halves) // GROUP, min(count, len(chunk.halves))
        n_chosen = min(count, n_groups)
        found = queries.new_empty((len(queries), count), dtype=torch.int64)
        worst = queries.new_empty(len(queries))
        query_bytes = 2 * len(chunk.halves) + 16 * (n_groups + GROUP * n_chosen)
        for tile in tiles(len(queries), _power_of_two_within(self.work_bytes / query_bytes)):
            scores = _product(queries[tile], chunk.halves).view(-1, GROUP, n_groups)
            groups = scores.amax(dim=1).topk(n_chosen, sorted=False).indices
            scores = scores.gather(2, groups[:, None, :].expand(-1, GROUP, -1))
            best, at = scores.flatten(1).topk(count, sorted=False)
            found[tile], worst[tile] = at // n_chosen * n_groups + groups.gather(1, at % n_chosen), best.amin(dim=1)
        return found.sort(dim=1).values.to(self._exact_device), worst.to(self._exact_device)

    def _distances(self, queries: Tensor, chunk: Chunk, found: Tensor) -> Tensor:
        """By subtraction in float64. Padding is infinitely far."""
        distances, last = found.new_empty(found.shape, dtype=torch.float64), len(chunk.rows) - 1
        for tile in tiles(len(found), max(1, self.work_bytes // (24 * found.shape[1] * queries.shape[1]))):
            gaps = chunk.rows[found[tile].clamp(max=last)] - queries[tile, None].double()
            distances[tile] = torch.linalg.vector_norm(gaps, dim=2)
        return distances.masked_fill_(found > last, math.inf)


def _least_score(radii: Array, norms: Array, width: int) -> Array:
    """The least score that rounding can give a row within `radii` of queries with these `norms`, all in the frame."""
    both_norms = 2 * norms + radii  # The query's and the row's together, by the triangle inequality.
    apart = radii + HALF_ROUNDING * both_norms + 2 * HALF_UNDERFLOW * math.sqrt(width)
    squares = apart**2 + (width + 4) * SUM_ROUNDING * both_norms**2
    return -(1 + 2 * HALF_ROUNDING) * squares / 2 - 3 * HALF_UNDERFLOW


def _product(queries: Tensor, rows: Tensor) -> Tensor:
    """(queries, rows), summed in float32 and then rounded to half precision."""
    if queries.device.type == "cpu":  # Most processors have no quick product of halves.
        return torch.cat([(queries.float() @ part.float().T).half() for part in rows.split(1024)], dim=1)
    with _float32_sums():
        return queries @ rows.T


@contextlib.contextmanager
def _float32_sums() -> Iterator[None]:
    """By default PyTorch lets CUDA add up partial sums in half precision, which `_least_score` does not allow for."""
    matmul = torch.backends.cuda.matmul
    before = matmul.allow_fp16_reduced_precision_reduction, matmul.allow_fp16_accumulation
    matmul.allow_fp16_reduced_precision_reduction = matmul.allow_fp16_accumulation = False
    try:
        yield
    finally:
        matmul.allow_fp16_reduced_precision_reduction, matmul.allow_fp16_accumulation = before


def _power_of_two_within(limit: float) -> int:
    return 1 << (max(1, int(limit)).bit_length() - 1)
