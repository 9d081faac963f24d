"""The k nearest neighbours of every stored row, by brute force on a GPU. The CPU settles the queries left in doubt."""

import dataclasses
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from mfpipe.arrays import Array, from_counts
from mfpipe.execution import MIB, Cost, Facts, Job, Size, stage
from mfpipe.execution.devices import find_device
from mfpipe.kernels.neighbors.half_precision import Chunk, Frame, HalfSearch, chunk_row_bytes
from mfpipe.kernels.neighbors.top_k import Points
from mfpipe.stages.input.partition import SMALL, Cells
from mfpipe.stages.neighbors.clumps import row_spacings
from mfpipe.stages.neighbors.ivf_search import Search
from mfpipe.stages.neighbors.knn import allowed_neighbors, neighbors, neighbors_cost, search_until_recall
from mfpipe.stages.neighbors.recall_tuning import find_ground_truth
from mfpipe.store import Checkpoint, Outputs, cache

METRICS = ("euclidean", "cosine", "correlation", "hamming")  # Those that are Euclidean between prepared rows.
SPARE_CANDIDATES = 20  # Beyond k, or k / 2 if that is more.
SECOND_TRY = 8  # Times as many candidates, for the queries in doubt.
CHUNK_ROWS = 2**20  # With more, too few queries' scores fit at once to keep the matrix units busy.
MOST_WORK_BYTES = 2560 * MIB  # The scores of 1,024 queries against a whole chunk.
FRAME_ROWS = 256  # The sample that gives the origin and the scale.
IN_HOST_MEMORY = ("cpu", "mps")  # Devices whose memory counts against the budget.

_one_at_a_time = threading.Lock()  # Tasks take turns on the device. They read, write and settle doubts side by side.


def _gpu_cost(size: Size) -> Cost:
    """The CPU search's, which settles doubts, and the block that is on its way to the device."""
    on_cpu = neighbors_cost(size)
    return dataclasses.replace(on_cpu, shared=on_cpu.shared + size.block * size.row_bytes + _host_room(size))


def _host_room(size: Size) -> int:
    """What a device without memory of its own may hold: all rows, if half of the spare budget has room for that."""
    if size.options["device"] not in IN_HOST_MEMORY:
        return 0
    least = max(64 * MIB, size.block * (8 * size.row_bytes + 400 * size.k))
    spare = size.room - neighbors_cost(size).task
    return int(max(least, min(least + 4 * size.n * size.row_bytes, spare / 2)))


@stage(version=1, cost=_gpu_cost, name="neighbors")
def gpu_neighbors(
    job: Job, prepare: Checkpoint, partition: Checkpoint, *, n_neighbors: int, recall: float, seed: int, device: str
) -> Facts:
    """Reads the stored rows. Writes the same `lists` and facts as `neighbors`.

    `effort` is tuned for the CPU's search, which settles doubts here, and which later stages and new rows use.
    """
    cells = Cells(partition)
    if prepare["sparse"] or cells.metric not in METRICS:
        unsuited = "sparse rows" if prepare["sparse"] else f"--metric {cells.metric}"
        facts = neighbors.compute(job, partition, n_neighbors=n_neighbors, recall=recall, seed=seed)
        note = f"The neighbours were searched on the CPU, since the GPU search does not take {unsuited}."
        return facts | {"notes": [*facts.get("notes", []), note]}

    k = allowed_neighbors(cells, n_neighbors)
    truth = find_ground_truth(job, cells, k, recall, seed) if cells.n_rows > SMALL and recall < 1 else None
    # Only queries in doubt can miss a neighbour, so a recall that falls short calls for a wider search on the CPU.
    search_block = partial(_search_block, DeviceSearch(cells, device, _host_room(job.size)))
    facts = search_until_recall(job, cells, truth, n_neighbors, recall, search_block)
    n_in_doubt = sum(job.checkpoint.step(facts["step"]).collect("n_in_doubt", cells.n_blocks))
    return facts | {"summary": facts["summary"] | {"search_device": device, "n_searched_on_cpu": n_in_doubt}}


@dataclass(frozen=True)
class DeviceSearch:
    """An address for tasks. Each process puts the stored rows on its device once, if they fit."""

    cells: Cells
    device: str
    host_room: int

    def __call__(self, queries: Points, k: int) -> tuple[Array, Array, Array]:
        """Ids and distances, both (queries, k), and the positions of the queries that are still in doubt."""
        n_candidates = k + max(SPARE_CANDIDATES, k // 2)
        with _one_at_a_time:
            search, chunks = cache.resident.get(self, self._load)
            ids, distances, in_doubt = search.nearest(queries.rows, queries.ids, chunks, k, n_candidates)
            again = np.flatnonzero(in_doubt)
            # More candidates settle near-ties. Many doubts mean too little precision, which they would not mend.
            if 0 < len(again) <= len(ids) / SECOND_TRY:
                ids[again], distances[again], in_doubt[again] = search.nearest(
                    queries.rows[again], queries.ids[again], chunks, k, SECOND_TRY * n_candidates
                )
        return ids, distances, np.flatnonzero(in_doubt)

    def _load(self) -> tuple[HalfSearch, Iterable[Chunk]]:
        """Half of the room is for rows, a quarter for scores, and the rest for a block of queries and their lists."""
        device, cells = find_device(self.device), self.cells
        room = self.host_room or _free_bytes(device) * 3 // 4
        sample = cells.gather(np.linspace(0, cells.n_rows - 1, min(cells.n_rows, FRAME_ROWS)).astype(np.int64))
        search = HalfSearch(device, Frame.around(sample), min(room // 4, MOST_WORK_BYTES))
        rows_that_fit = room // 2 // chunk_row_bytes(sample.shape[1], sample.itemsize)
        chunks = StreamedChunks(cells, search, min(rows_that_fit, CHUNK_ROWS))
        return search, list(chunks) if cells.n_rows <= rows_that_fit else chunks


@dataclass(frozen=True)
class StreamedChunks:
    """Each pass copies the stored rows to the device, in runs of blocks of up to `most_rows`, or else one block."""

    cells: Cells
    search: HalfSearch
    most_rows: int

    def __iter__(self) -> Iterator[Chunk]:
        starts, first = self.cells.starts, 0
        while first < self.cells.n_blocks:
            last = max(first + 1, int(np.searchsorted(starts, starts[first] + self.most_rows, side="right")) - 1)
            if n_rows := int(starts[last] - starts[first]):
                parts = (self.cells.blocks.read(block, "rows") for block in range(first, last))
                yield self.search.chunk(int(starts[first]), n_rows, parts)
            first = last


def _free_bytes(device: torch.device) -> int:
    backend = torch.get_device_module(device)
    backend.empty_cache()  # What an earlier search in this process has left would count as taken.
    return int(backend.mem_get_info(device)[0])


def _search_block(on_device: DeviceSearch, on_cpu: Search, k: int, block: int) -> Outputs:
    cells = on_cpu.cells
    points = cells.points(block)
    ids, distances, in_doubt = on_device(points, k)
    if len(in_doubt):
        settled = on_cpu(points[in_doubt], cells.homes(block)[in_doubt], k)
        ids[in_doubt], distances[in_doubt] = settled.ids, settled.distances
    found = ids >= 0
    lists = from_counts(distances[found].astype(np.float32), ids[found], found.sum(axis=1), cells.n_rows)
    return {"lists": lists, "spacing": row_spacings(points, cells.metric), "n_in_doubt": len(in_doubt)}
