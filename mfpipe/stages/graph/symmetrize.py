"""Transpose and symmetrise a directed graph that is stored in blocks."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mfpipe.arrays import Array, Sparse, entry_rows, run_of, with_values
from mfpipe.execution import Facts, Job
from mfpipe.execution.shuffle import Columns, Shuffled, shuffle
from mfpipe.kernels.paths.delta_stepping import merge_edges
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.store import Outputs


def both_ways(job: Job, name: str, lists: BlockedMatrix, keep: bool = True) -> BlockedMatrix:
    """Every edge in both directions."""
    step = job.map(name, lists.n_blocks, _both_ways, lists, reverse_edges(job, f"{name}-reverse", lists), keep=keep)
    return BlockedMatrix(step, "lists", lists.starts)


def reverse_edges(job: Job, name: str, lists: BlockedMatrix) -> Shuffled:
    """Send each edge that leaves its block to the block of its target."""
    return shuffle(job, name, lists.n_blocks, lists.n_blocks, _Leaving(lists))


@dataclass(frozen=True)
class _Leaving:
    lists: BlockedMatrix

    def __call__(self, block: int) -> tuple[Array, Columns]:
        edges, (start, stop) = self.lists.block(block), self.lists.starts[block : block + 2]
        leaving = (edges.indices < start) | (edges.indices >= stop)
        columns = {
            "source": start + entry_rows(edges)[leaving],
            "end": edges.indices[leaving],
            "length": edges.data[leaving],
        }
        return run_of(self.lists.starts, columns["end"]), columns


def incoming_edges(lists: BlockedMatrix, shuffled: Shuffled, block: int) -> tuple[Array, Array, Array]:
    """For every edge that ends in a block: the row of the block where it ends, its source's id, and its length."""
    edges, (start, stop), sent = lists.block(block), lists.starts[block : block + 2], shuffled.receive(block)
    inside = (edges.indices >= start) & (edges.indices < stop)
    return (
        np.concatenate([edges.indices[inside], sent["end"]]) - start,
        np.concatenate([start + entry_rows(edges)[inside], sent["source"]]),
        np.concatenate([edges.data[inside], sent["length"]]),
    )


def incoming_matrix(lists: BlockedMatrix, shuffled: Shuffled, block: int) -> Sparse:
    """A block's rows of the transpose."""
    return merge_edges(lists.block(block).shape[0], lists.n_rows, *incoming_edges(lists, shuffled, block))


def with_edges(edges: Sparse, rows: Array, columns: Array, lengths: Array) -> Sparse:
    """A block's edges and some more. Of those that coincide, the shortest stays."""
    return merge_edges(
        edges.shape[0],
        edges.shape[1],
        np.concatenate([rows, entry_rows(edges)]),
        np.concatenate([columns, edges.indices]),
        np.concatenate([lengths, edges.data]),
    )


def redirected(edges: Sparse, targets: Array) -> Sparse:
    """The edges with other targets. Of those that then coincide, the shortest stays."""
    return merge_edges(edges.shape[0], edges.shape[1], entry_rows(edges), targets, edges.data)


def _both_ways(lists: BlockedMatrix, shuffled: Shuffled, block: int) -> Outputs:
    return {"lists": with_edges(lists.block(block), *incoming_edges(lists, shuffled, block))}


def symmetric_affinities(
    job: Job,
    lists: BlockedMatrix,
    weigh: Callable[[Sparse, int], Array],
    join: Callable[[Sparse, Sparse], Sparse],
    finish: Callable[[Sparse, int], Outputs] | None = None,
) -> Facts:
    """`weigh` gives a block's weights on its rows' own neighbours, and `join` combines those of the two directions.

    The step `rows` gets the joined `lists`, or what `finish` makes of them.
    """
    weighed = job.map("directed", lists.n_blocks, _weigh, lists, weigh, keep=False)
    directed = BlockedMatrix(weighed, "lists", lists.starts)
    rows = job.map("rows", directed.n_blocks, _join, directed, reverse_edges(job, "reverse", directed), join, finish)
    return {"size": {"entries": BlockedMatrix(rows, "lists", directed.starts).n_entries}}


def _weigh(lists: BlockedMatrix, weigh: Callable[[Sparse, int], Array], block: int) -> Outputs:
    return {"lists": with_values(edges := lists.block(block), weigh(edges, block))}


def _join(
    directed: BlockedMatrix,
    shuffled: Shuffled,
    join: Callable[[Sparse, Sparse], Sparse],
    finish: Callable[[Sparse, int], Outputs] | None,
    block: int,
) -> Outputs:
    joined = join(directed.block(block).sorted_indices(), incoming_matrix(directed, shuffled, block))
    return finish(joined, block) if finish else {"lists": joined}
