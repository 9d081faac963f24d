"""Build the index that a graph search walks: a code for each stored row, and links to rows near it."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from mfpipe.arrays import Array, groups, offsets, run_of, tiles
from mfpipe.execution import MIB, Job
from mfpipe.execution.shuffle import Columns, Shuffled, shuffle
from mfpipe.kernels.neighbors.beam_search import N_LINKS
from mfpipe.kernels.neighbors.entries import EMPTY, empty_lists, ids_in, merge_lists, with_ids
from mfpipe.kernels.neighbors.leaves import MOST_LEADERS, choose_links, nearest_leaders, search_bucket
from mfpipe.kernels.neighbors.quantizer import Quantizer, encode, encode_queries
from mfpipe.kernels.neighbors.simd_dot import KEPT
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.neighbors.graph_search import quantizer_of
from mfpipe.store import Outputs, Step

ROWS_PER_LEADER = 80
BUCKETS_PER_ROW = 8
LIST_LENGTH = 24  # Of the lists from which links are chosen.
FORWARD_LINKS = 20  # The other links go to rows that list this one, so that a search can reach those too.
TASK_BYTES = 24 * MIB  # Of the buckets that one task searches.
FINE_STEPS = 15  # Codes of 4 bits do if nearly every row's k-th neighbour is this many steps away: a 4% error.


@dataclass(frozen=True)
class Buckets:
    """A leader whose rows would overfill a task has several buckets, and deals its rows among them."""

    first_buckets: Array  # Of each leader, and the number of buckets.
    tasks: Array  # Of each bucket.

    def of(self, ids: Array, leaders: Array) -> Array:
        return self.first_buckets[leaders] + ids % np.diff(self.first_buckets)[leaders]


def fit_model(cells: Cells, sample_ids: Array, farthest: Array, seed: int) -> Outputs:
    """The quantizer, the leaders and the planes of a code, given some rows' distances to their k-th neighbours."""
    rng = np.random.default_rng([seed, 2])
    # The leaders' values are bounded too, so that a task on wide rows stays within its memory.
    count = min(cells.n_rows // ROWS_PER_LEADER, MOST_LEADERS, 2**22 // cells.n_columns)
    leader_ids = rng.choice(cells.n_rows, max(count, 2 * BUCKETS_PER_ROW), replace=False)
    leaders, sample = np.split(cells.gather(np.concatenate([leader_ids, sample_ids])), [len(leader_ids)])
    quantizer = Quantizer.fit(leaders, rng)
    is_fine = np.mean(farthest > FINE_STEPS * quantizer.steps(sample, planes=1)) >= 0.95
    return vars(quantizer) | {
        "leaders": quantizer.rotate(leaders),
        "leader_ids": leader_ids.astype(np.int32),
        "planes": 1 if is_fine else 2,
    }


def first_lists(job: Job, cells: Cells, model: Step, seed: int) -> tuple[Step, Step]:
    """The steps that hold the rows' codes, and the `lists` of the nearest rows that each meets in its buckets."""
    n_blocks = cells.n_blocks
    codes = job.map("codes", n_blocks, _encode_block, cells, model, keep=False)
    plan = job.once("buckets", _plan_buckets, model, codes, n_blocks, keep=False)
    buckets = Buckets(*plan.outputs(0, "first_buckets", "tasks"))
    n_tasks = int(buckets.tasks[-1]) + 1
    members = shuffle(job, "members", n_blocks, n_tasks, partial(_send_members, cells, codes, buckets))
    met = shuffle(job, "leaves", n_tasks, n_blocks, partial(_search_buckets, cells, model, members, seed))
    members.step.free()
    lists = job.map("merge", n_blocks, _merge_block, cells, met, keep=False)
    met.step.free()
    return codes, lists


def link(job: Job, name: str, cells: Cells, codes: Step, lists: Step) -> Step:
    """The blocks of an index: the rows' codes, and links in both directions from their `lists`."""
    reverse = shuffle(job, f"{name}.reverse", cells.n_blocks, cells.n_blocks, partial(_send_reversed, cells, lists))
    blocks = job.map(name, cells.n_blocks, _link_block, cells, codes, lists, reverse, keep=False)
    reverse.step.free()
    return blocks


def _encode_block(cells: Cells, model: Step, block: int) -> Outputs:
    """The rows' codes, their finer codes as queries, and their `leaders`."""
    rows, quantizer, leaders = cells.blocks.read_once(block, "rows"), quantizer_of(model), model.read(0, "leaders")
    parts = []
    for tile in tiles(len(rows), 4 * MIB // leaders[0].nbytes):
        rotated = quantizer.rotate(rows[tile])
        chosen = nearest_leaders(rotated, leaders, BUCKETS_PER_ROW).astype(np.uint16)
        parts.append((*encode(rotated, model.read(0, "planes")), *encode_queries(rotated), chosen))
    names = "digits", "terms", "query_values", "query_terms", "leaders"
    return dict(zip(names, map(np.concatenate, zip(*parts, strict=True)), strict=True))


def _plan_buckets(model: Step, codes: Step, n_blocks: int) -> Outputs:
    n_leaders, code_bytes = model.shape(0, "leaders")[0], codes.shape(0, "digits")[1]
    sizes = np.zeros(n_leaders, np.int64)
    for block in range(n_blocks):
        sizes += np.bincount(codes.read_once(block, "leaders").ravel(), minlength=n_leaders)
    capacity = TASK_BYTES // (code_bytes + 8 * KEPT + 16)
    n_buckets = np.maximum(-(-sizes // capacity), 1)
    tasks, task, load = [], 0, 0
    for size in np.repeat(sizes // n_buckets, n_buckets).tolist():
        task, load = (task + 1, size) if load + size > capacity else (task, load + size)
        tasks.append(task)
    return {"first_buckets": offsets(n_buckets), "tasks": np.array(tasks)}


def _send_members(cells: Cells, codes: Step, buckets: Buckets, block: int) -> tuple[Array, Columns]:
    leaders = codes.read_once(block, "leaders")
    ids = np.arange(*cells.starts[block : block + 2], dtype=np.int32).repeat(leaders.shape[1])
    joined = buckets.of(ids, leaders.ravel()).astype(np.int32)
    digits, steps = codes.read_once(block, "digits"), codes.read_once(block, "terms")[:, 0]
    copies = {"digits": digits.repeat(leaders.shape[1], axis=0), "step": steps.repeat(leaders.shape[1])}
    return buckets.tasks[joined], copies | {"id": ids, "bucket": joined}


def _search_buckets(cells: Cells, model: Step, members: Shuffled, seed: int, task: int) -> tuple[Array, Columns]:
    columns, width = members.receive(task), quantizer_of(model).width
    owners = columns["id"]
    lists = empty_lists(len(owners), KEPT)
    for bucket, rows in groups(columns["bucket"]):
        rng = np.random.default_rng([seed, 3, bucket])
        met = search_bucket(columns["digits"][rows], columns["step"][rows], width, rng)
        lists[rows] = with_ids(met, owners[rows][ids_in(met)])
    return run_of(cells.starts, owners), {"owner": owners, "lists": lists}


def _merge_block(cells: Cells, met: Shuffled, block: int) -> Outputs:
    return {"lists": _merged(cells, met, LIST_LENGTH, block)}


def _merged(cells: Cells, offers: Shuffled, length: int, block: int) -> Array:
    """The nearest in the `lists` that were sent to each `owner` in a block. A hub may be sent far more than it keeps,
    so the sources are read a few at a time."""
    start, stop = cells.starts[block : block + 2]
    lists = empty_lists(stop - start, length)
    for span in tiles(offers.n_sources, math.ceil(offers.n_sources / 8)):
        columns = offers.read(block, range(offers.n_sources)[span], leave="target")
        merge_lists(columns["owner"] - start, columns["lists"], lists)
    return lists


def _send_reversed(cells: Cells, lists: Step, block: int) -> tuple[Array, Columns]:
    entries = lists.read_once(block, "lists")[:, :LIST_LENGTH]
    is_edge, sources = entries != EMPTY, np.arange(*cells.starts[block : block + 2])[:, None]
    targets = ids_in(entries[is_edge])
    return run_of(cells.starts, targets), {"owner": targets, "lists": with_ids(entries, sources)[is_edge, None]}


def _link_block(cells: Cells, codes: Step, lists: Step, reverse: Shuffled, block: int) -> Outputs:
    listed_by = ids_in(_merged(cells, reverse, N_LINKS, block))
    links = choose_links(ids_in(lists.read_once(block, "lists")), listed_by, FORWARD_LINKS)
    return {"links": links} | {name: codes.read_once(block, name) for name in ("digits", "terms")}
