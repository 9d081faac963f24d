"""Connected components by blocks: each block contracts its own, and one task joins the small graph that is left."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from mfpipe.arrays import Array, entry_rows, from_counts
from mfpipe.execution import Job
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.store import Outputs, Step


@dataclass(frozen=True)
class Components:
    """Components are numbered from the largest down."""

    local: Step
    joined: Step
    starts: Array

    @property
    def sizes(self) -> Array:
        return self.joined.read(0, "sizes")

    @property
    def roots(self) -> Array:
        """The first row of each component."""
        return self.joined.read(0, "roots")

    @property
    def closed(self) -> Array:
        """Whether no edge leaves each component."""
        return self.joined.read(0, "closed")

    def of_block(self, block: int) -> Array:
        return self._label(self.local.read(block, "root"))

    def of_rows(self, ids: Array) -> Array:
        return self._label(self.local.gather("root", self.starts, ids))

    def _label(self, roots: Array) -> Array:
        return self.joined.read(0, "label")[np.searchsorted(self.joined.read(0, "local_roots"), roots)]


def find_components(job: Job, name: str, graph: BlockedMatrix, connection: str) -> Components:
    """The "weak" or "strong" components of a directed graph."""
    local = job.map(f"{name}-local", graph.n_blocks, _contract, graph, connection, keep=False)
    links = job.map(f"{name}-links", graph.n_blocks, _link, graph, local, keep=False)
    return Components(local, job.once(name, _join, links, graph.n_blocks, connection, keep=False), graph.starts)


def _contract(graph: BlockedMatrix, connection: str, block: int) -> Outputs:
    """Name each row by the `root`, or first row, of its component within the block."""
    start, stop = graph.starts[block : block + 2]
    inside = graph.block(block)[:, start:stop]
    edges = from_counts(np.ones(inside.nnz), inside.indices, np.diff(inside.indptr), stop - start)
    labels = connected_components(edges, connection=connection)[1]
    return {"root": start + np.unique(labels, return_index=True)[1][labels]}


def _link(graph: BlockedMatrix, local: Step, block: int) -> Outputs:
    """The edges between different local components, by their roots, and the sizes of the block's own."""
    edges, own = graph.block(block), local.read(block, "root")
    sources, targets = own[entry_rows(edges)], local.gather("root", graph.starts, edges.indices)
    apart = sources != targets
    pairs = np.unique((sources[apart] - graph.starts[block]) * graph.n_rows + targets[apart])
    roots, sizes = np.unique(own, return_counts=True)
    return {
        "sources": pairs // graph.n_rows + graph.starts[block],
        "targets": pairs % graph.n_rows,
        "roots": roots,
        "sizes": sizes,
    }


def _join(links: Step, n_blocks: int, connection: str) -> Outputs:
    """The components of the contracted graph, numbered by descending size and then by first row."""
    roots, sizes, sources, targets = (
        np.concatenate(links.collect(name, n_blocks)) for name in ("roots", "sizes", "sources", "targets")
    )
    sources, targets = np.searchsorted(roots, sources), np.searchsorted(roots, targets)
    contracted = sp.csr_array((np.ones(len(sources)), (sources, targets)), shape=(len(roots), len(roots)))
    labels = connected_components(contracted, connection=connection)[1]
    totals, firsts = np.bincount(labels, sizes).astype(np.int64), roots[np.unique(labels, return_index=True)[1]]
    ranking = np.lexsort((firsts, -totals))
    labels = np.argsort(ranking)[labels]
    closed = np.ones(len(totals), bool)
    closed[labels[sources][labels[sources] != labels[targets]]] = False
    return {"local_roots": roots, "label": labels, "sizes": totals[ranking], "roots": firsts[ranking], "closed": closed}
