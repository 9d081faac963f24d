"""Find the nearest stored rows by walking a graph of them, and then measure the best candidates exactly.

A query's answer depends on that query alone, whether the index is held whole or read in parts.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from mfpipe.arrays import Array, Sparse, from_counts, replace_rows, run_of, tiles
from mfpipe.execution import MIB
from mfpipe.kernels.neighbors.beam_search import N_LINKS, Beams, Effort, Window, contenders
from mfpipe.kernels.neighbors.distances import pair_distances
from mfpipe.kernels.neighbors.entries import ids_in
from mfpipe.kernels.neighbors.leaves import nearest_leaders
from mfpipe.kernels.neighbors.quantizer import Quantizer, Queries, encode_queries
from mfpipe.kernels.neighbors.top_k import Points
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.neighbors.ivf_search import Search, SearchParams
from mfpipe.store import Checkpoint, Step, cache

LEAST_WINDOW = 16 * MIB
ENTRY_LEADERS = 16  # A new row's search starts from this many.
RESOLUTION = 5  # Steps of a code. Codes misjudge a shorter squared distance by over a tenth.


@dataclass(frozen=True)
class GraphIndex:
    """`model` has the quantizer and the `leaders`. `blocks` has the codes and links of each block of cells."""

    cells: Cells
    model: Step
    blocks: Step
    window_bytes: float = LEAST_WINDOW  # How much to read at once, if the whole cannot be held.

    @property
    def quantizer(self) -> Quantizer:
        return quantizer_of(self.model)

    @property
    def planes(self) -> int:
        return int(self.model.read(0, "planes"))

    @property
    def n_bytes(self) -> int:
        return self.cells.n_rows * (self.planes * self.quantizer.width // 2 + 8 + 4 * N_LINKS)

    def steps(self, rows: Array) -> Array:
        return self.quantizer.steps(rows, self.planes)

    def from_own_links(self, queries: Queries, ids: Array, effort: Effort) -> Array:
        """The beams of some stored rows."""
        return self._search(queries, ids, ~ids[:, None], effort)

    def from_leaders(self, points: Points, effort: Effort, as_new: bool = False) -> Array:
        """The beams of any rows. Stored ones start from their own links too, unless they are to be taken `as_new`."""
        leaders, leader_ids = self.model.outputs(0, "leaders", "leader_ids")
        encoded, seeds = [], []
        for tile in tiles(len(points.ids), 4 * MIB // leaders[0].nbytes):
            rotated = self.quantizer.rotate(points.rows[tile])
            encoded.append(encode_queries(rotated))
            seeds.append(leader_ids[nearest_leaders(rotated, leaders, ENTRY_LEADERS)])
        queries = Queries(*map(np.concatenate, zip(*encoded, strict=True)))
        starts = np.concatenate(seeds)
        if not as_new:
            starts[:, -1] = np.where(points.ids < 0, starts[:, -1], ~points.ids)
        return self._search(queries, points.ids, starts, effort)

    def _search(self, queries: Queries, own: Array, seeds: Array, effort: Effort) -> Array:
        n_blocks = self.cells.n_blocks
        if self.n_bytes <= cache.index.limit:
            whole, found = cache.index.get(self.blocks, lambda: self._window(range(n_blocks))), []
            for tile in tiles(len(own), 1024):
                beams = Beams(Queries(queries.values[tile], queries.terms[tile]), own[tile], seeds[tile], effort)
                beams.advance(whole)
                found.append(beams.lists())
            return np.concatenate(found)
        beams = Beams(queries, own, seeds, effort)
        spans = itertools.cycle(tiles(n_blocks, int(n_blocks * self.window_bytes / self.n_bytes)))
        while not beams.have_ended:
            beams.advance(self._window(range(n_blocks)[next(spans)]))
        return beams.lists()

    def _window(self, blocks: range) -> Window:
        first, last = (int(self.cells.starts[block]) for block in (blocks.start, blocks.stop))
        n, code_bytes = last - first, self.planes * self.quantizer.width // 2
        digits = _on_cache_lines(n * code_bytes).reshape(n, code_bytes)
        links = _on_cache_lines(4 * n * N_LINKS).view(np.int32).reshape(n, N_LINKS)
        terms = np.empty((n, 2), np.float32)
        for block in blocks:
            span = slice(*self.cells.starts[block : block + 2] - first)
            for name, whole in (("digits", digits), ("terms", terms), ("links", links)):
                whole[span] = self.blocks.read_once(block, name)
        return Window(first, digits, terms, links)


@dataclass(frozen=True)
class GraphSearch:
    """`fallback` is for the queries that the graph cannot serve. Its `among` holds for the graph too."""

    index: GraphIndex
    level: int  # Of `placing_effort`.
    fallback: Search

    @property
    def cells(self) -> Cells:
        return self.index.cells

    def restricted(self, among: Step | None) -> GraphSearch:
        return GraphSearch(self.index, self.level, self.fallback.restricted(among))

    def nearest(self, queries: Points, homes: Array, k: int) -> Sparse:
        """The k nearest rows to each query, other than itself. `homes`, the queries' cells, must be ascending."""
        if not len(homes):
            return self.fallback.nearest(queries, homes, k)
        return self.among_beams(queries, homes, self.index.from_leaders(queries, placing_effort(k, self.level)), k)

    def among_beams(self, queries: Points, homes: Array, beams: Array, k: int) -> Sparse:
        """The k nearest in each query's beam, unless they are too few, or too near for the codes to rank."""
        cells, steps = self.cells, self.index.steps(queries.rows)
        candidates = contenders(beams, steps, k) if self.fallback.among is None else ids_in(beams)
        distances = exact_distances(cells, queries.rows, candidates, self.fallback.among)
        ids, distances = _nearest_first(candidates, distances, k)
        found = from_counts(distances.ravel(), ids.ravel(), np.full(len(ids), k), cells.n_rows)
        again = np.flatnonzero(is_beyond_codes(distances[:, -1], steps))
        if len(again):
            largest_block = int(np.diff(cells.starts).max())
            for tile in tiles(len(again), largest_block // 2):
                which = again[tile]
                found = replace_rows(found, which, self.fallback.nearest(queries[which], homes[which], k))
        return found


type AnySearch = Search | GraphSearch


def search_for(searched: Checkpoint, cells: Cells, among: Step | None = None) -> AnySearch:
    """The search that the facts `effort` and `index` of a checkpoint describe, among the `eligible` rows of a step."""
    by_cells = Search(cells, SearchParams(**searched["effort"]), among)
    if not (address := searched.manifest["facts"].get("index")):
        return by_cells
    home = Checkpoint(searched.files, address["key"])
    index = GraphIndex(cells, home.step("model"), home.step(address["step"]))
    return GraphSearch(index, address["level"], by_cells)


def is_beyond_codes(farthest: Array, steps: Array) -> Array:
    """From each query's k-th distance: whether its beam has too few rows, or rows too near for the codes to rank."""
    return np.asarray((farthest < RESOLUTION * steps) | np.isinf(farthest))


def quantizer_of(model: Step) -> Quantizer:
    return Quantizer(*model.outputs(0, "centre", "orders", "rotation"))


def fitting_effort(k: int, level: int) -> Effort:
    """For a search from a row's own links. Each level takes about a fifth longer than the last."""
    depth = max(k, 8) * 2 ** (max(level - 6, 0) / 4)
    return Effort(round(depth), 1 + 0.02 * min(level, 6), round(8 * depth), n_candidates(k))


def placing_effort(k: int, level: int) -> Effort:
    """For a search that starts far away, and would be caught in the first near group with a shallow beam."""
    depth = max(k, 8) * 2 ** (1 + level / 2)
    return Effort(round(depth), 1.05, round(3 * depth), n_candidates(k))


def n_candidates(k: int) -> int:
    """How much of a beam may be measured exactly. The true neighbours in it are hardly ever further down."""
    return k + max(17, k // 2)


def exact_distances(cells: Cells, queries: Array, candidates: Array, among: Step | None = None) -> Array:
    """float32 distances from each query to its row of `candidates`, in one pass over the blocks that hold them.

    A candidate of -1, or one that is not `eligible` in the step `among`, is at infinity.
    """
    distances, flat = np.full(candidates.size, np.inf, np.float32), candidates.ravel()
    blocks = np.empty(candidates.size, np.min_scalar_type(-cells.n_blocks))
    for tile in tiles(len(flat), 2**18):
        blocks[tile] = run_of(cells.starts, flat[tile])
    for block in range(cells.n_blocks):
        pairs = np.flatnonzero(blocks == block)
        for tile in tiles(len(pairs), 2**18):
            if tile.start == 0:
                rows = cells.blocks.read(block, "rows")
            some = pairs[tile]
            if among is not None:
                some = some[among.read(block, "eligible")[flat[some] - cells.starts[block]]]
            positions = some // candidates.shape[1], flat[some] - cells.starts[block]
            distances[some] = pair_distances(queries, rows, *positions, cells.metric)
    return distances.reshape(candidates.shape)


def _nearest_first(candidates: Array, distances: Array, k: int) -> tuple[Array, Array]:
    """The k nearest in each row. Ties go to the lower id."""
    keys = np.empty((len(candidates), k), np.int64)
    for tile in tiles(len(keys), 4096):
        # Distances are not negative, so their bits sort as they do.
        keys[tile] = np.sort(distances[tile].view(np.int32).astype(np.int64) << 32 | candidates[tile].clip(0))[:, :k]
    return keys.astype(np.int32), (keys >> 32).astype(np.int32).view(np.float32)


def _on_cache_lines(n_bytes: int) -> Array:
    space = np.empty(n_bytes + 64, np.uint8)
    return space[-space.ctypes.data % 64 :][:n_bytes]
