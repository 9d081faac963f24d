"""Place rows that were not fitted: those outside a --fit-rows sample, and new ones."""

import numpy as np

from mfpipe.arrays import Rows
from mfpipe.execution.cost import CACHE_BYTES, Cost, Size
from mfpipe.stages.extend import laid_out, placing_bytes
from mfpipe.stages.model import Model
from mfpipe.stages.prepare import Preparation
from mfpipe.store import Outputs


def placing_cost(size: Size) -> Cost:
    reading = 4 * size.input_block * max(size.input_bytes, size.row_bytes)
    return Cost(
        task=reading + placing_bytes(size, size.input_block), cache=min(CACHE_BYTES, 2 * size.n * size.row_bytes)
    )


def place_rows(model: Model, rows: Rows) -> Outputs:
    """The `embedding` and `piece` of rows as the user has them. No row's depend on the others."""
    points, homes = model.cells.locate(Preparation(model["prepare"])(rows))
    order = np.argsort(homes, kind="stable")
    placed, piece, _ = model.extend(points[order], homes[order])
    back = np.argsort(order)
    return {"embedding": laid_out(model["extend"].step("layout"), placed, piece)[back], "piece": piece[back]}
