"""The weights that pull rows together in a layout, and the labels that may supervise them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mfpipe.arrays import Array, Sparse, entry_rows, from_counts, offsets
from mfpipe.execution import Cost, Facts, Job, Size, stage
from mfpipe.io.labels import Labels
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.stages.graph.fitted_graph import Graph
from mfpipe.stages.graph.symmetrize import symmetric_affinities
from mfpipe.store import Checkpoint, Outputs, Step, cache

# An edge's weight is multiplied by exp(-penalty). These are umap-learn's, at its default target_weight.
OTHER_LABEL, NO_LABEL = 5, 1


def affinities_cost(size: Size) -> Cost:
    merging = 110 * size.k * size.block  # Temporary arrays for a block's outgoing and incoming edges.
    symmetric = (12 * size.k + 12) * size.n  # About 1.5 kn entries of 8 bytes.
    labels = 4 * size.n_rows if size.options.get("supervise") else 0
    return Cost(task=merging, shared=8 * size.n + labels, disk=symmetric, scratch=14 * size.k * size.n)


@dataclass(frozen=True)
class Affinities:
    """Symmetric weights among the rows that were not set aside, which are numbered from 0 in their stored order.

    Each block has those rows' `lists`, their `piece`, and their `degree`, the sum of their weights.
    """

    checkpoint: Checkpoint
    n_blocks: int

    @property
    def blocks(self) -> Step:
        return self.checkpoint.step("rows")

    @property
    def matrix(self) -> BlockedMatrix:
        starts = offsets([self.blocks.shape(block, "piece")[0] for block in range(self.n_blocks)])
        return BlockedMatrix(self.blocks, "lists", starts)

    def whole(self, name: str) -> Array:
        return np.concatenate([self.blocks.read_once(block, name) for block in range(self.n_blocks)])


@stage(version=1, cost=lambda size: Cost(shared=16 * size.n_rows, disk=4 * size.n_rows))
def targets(job: Job, given: dict[str, Any], *, supervise: str, targets_hash: str) -> Facts:
    """Reads the labels that the user gave. Writes their `values`: NaN for none, or else the number of a class, or a
    measurement in standard deviations. So a difference of 1 or more stands for another label."""
    labels: Labels = given["supervise"]
    values = labels.values.astype(np.float32)
    if labels.names:
        values[values < 0] = np.nan
        if "-1" in labels.names and set(labels.names) != {"-1", "1"}:  # scikit-learn's mark for no label.
            values[values == labels.names.index("-1")] = np.nan
    elif (known := np.isfinite(values)).any():
        values = np.where(known, values / (values[known].std() or 1), np.nan)
    job.put("targets", {"values": values})
    n_missing = int(np.isnan(values).sum())
    notes = [f"{n_missing:,} rows have no label to supervise them, and follow their neighbours."] if n_missing else []
    if not labels.names:
        notes.append("The labels of --supervise have fractions, or over 1,000 values, so they count as measurements.")
    return {"notes": notes}


def layout_affinities(
    job: Job,
    graph: Graph,
    targets: Checkpoint | None,
    weigh: Callable[[Sparse], Array],
    join: Callable[[Sparse, Sparse], Sparse],
    norm: np.ufunc,
) -> Facts:
    """Write what `Affinities` reads. Labels shift weight among a row's own edges, whose `norm` stays as it was."""
    weigh_block = partial(_weigh, graph, targets, weigh, norm)
    return symmetric_affinities(job, graph.lists, weigh_block, join, partial(_among_fitted, graph))


def _weigh(
    graph: Graph,
    targets: Checkpoint | None,
    weigh: Callable[[Sparse], Array],
    norm: np.ufunc,
    lists: Sparse,
    block: int,
) -> Array:
    weights = weigh(lists)
    if targets is None:
        return weights
    labels, rows = cache.resident.get(targets, partial(by_stored_row, graph, targets)), entry_rows(lists)
    gaps = np.abs(labels[graph.cells.starts[block] + rows] - labels[lists.indices])
    supervised = weights * np.exp(-np.where(np.isnan(gaps), NO_LABEL, OTHER_LABEL * np.minimum(gaps, 1)))
    before, after = np.zeros((2, lists.shape[0]), np.float32)
    norm.at(before, rows, weights)
    norm.at(after, rows, supervised)
    return np.maximum(supervised * before[rows] / after[rows], np.float32(1e-12))


def by_stored_row(graph: Graph, targets: Checkpoint) -> Array:
    """Identical rows take the highest label that any of them has."""
    values = targets.step("targets").read_once(0, "values")
    blocks = map(graph.cells.members, range(graph.cells.n_blocks))
    return np.concatenate([np.fmax.reduceat(values[members.indices], members.indptr[:-1]) for members in blocks])


def _among_fitted(graph: Graph, joined: Sparse, block: int) -> Outputs:
    number, piece = cache.resident.get(graph, partial(_numbering, graph)), graph.piece(block)
    counts = np.diff(joined.indptr)[piece >= 0]  # The other rows have no edges.
    lists = from_counts(joined.data, number[joined.indices], counts, int(number[-1]) + 1)
    return {"lists": lists, "piece": piece[piece >= 0], "degree": lists.sum(axis=1)}


def _numbering(graph: Graph) -> Array:
    is_fitted = np.concatenate([graph.blocks.read_once(block, "eligible") for block in range(graph.cells.n_blocks)])
    number = np.cumsum(is_fitted, dtype=np.int32)
    number -= 1
    return number
