"""Back from cell order to input order: one row for each input row, in plain Zarr arrays."""

from functools import partial

import numpy as np

from mfpipe.arrays import Array, entry_rows
from mfpipe.execution import Facts, Job, stage
from mfpipe.execution.shuffle import Columns, Mail, shuffle
from mfpipe.stages.partition import Cells
from mfpipe.store import Checkpoint, Chunk, Outputs, Step


@stage(version=1)
def result(job: Job, ingest: Checkpoint, partition: Checkpoint, extend: Checkpoint) -> Facts:
    cells = Cells(partition)
    send = partial(_send, cells, extend.step("rows"), ingest["block_rows"])
    mail = shuffle(job, "route", cells.n_blocks, ingest["n_blocks"], send)
    job.map("rows", ingest["n_blocks"], _collect, ingest, mail)
    return {}


def _send(cells: Cells, finished: Step, block_rows: int, block: int) -> tuple[Array, Columns]:
    members = cells.members(block)
    owners = entry_rows(members)
    columns = {"embedding": finished.read(block, "coordinates")[owners], "piece": finished.read(block, "piece")[owners]}
    return members.indices // block_rows, columns | {"number": members.indices}


def _collect(ingest: Checkpoint, mail: Mail, block: int) -> Outputs:
    columns, block_rows = mail.receive(block), ingest["block_rows"]
    n = min(block_rows, ingest["n_rows"] - block * block_rows)
    at = columns.pop("number") - block * block_rows
    embedding, piece = np.full((n, columns["embedding"].shape[1]), np.nan), np.full(n, -1, np.int32)
    embedding[at], piece[at] = columns["embedding"], columns["piece"]
    return {
        "embedding": Chunk(embedding, ingest["n_rows"], block_rows),
        "piece": Chunk(piece, ingest["n_rows"], block_rows),
    }
