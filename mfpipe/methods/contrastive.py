"""A contrastive neighbour embedding (Damrich and others, 2023): a network that picks out each row's graph neighbour."""

import dataclasses
from functools import partial

import numpy as np
import torch
from torch import Tensor

from mfpipe.arrays import Array, dense
from mfpipe.execution import Cost, Facts, Job, Size, stage
from mfpipe.methods.method import ON_GRAPH, Method
from mfpipe.stages.graph import Graph
from mfpipe.stages.layout import CAVEAT
from mfpipe.stages.networks import HIDDEN, LIBRARY_BYTES, Network, Noise, perceptron, place
from mfpipe.stages.partition import SMALL, Cells
from mfpipe.stages.training import Training, fit_network, training_cost
from mfpipe.store import Checkpoint

PARTNERS = 6  # Random neighbours that are stored with each row. A step uses one.
WIDEST = 256  # Columns. Wider rows are seen through their sketch, if they have one.


class Contrastive(Network):
    batch_rows = 512
    learning_rate = 3e-3

    def __init__(self, n_columns: int, n_components: int) -> None:
        super().__init__(n_columns, n_components)
        self.encoder = perceptron(n_columns, HIDDEN[0], *HIDDEN, n_components)

    def loss(self, batch: Tensor, noise: Noise) -> Tensor:
        """InfoNCE, with the likeness 1 / (1 + distance²) and the rest of the batch as negatives."""
        own = torch.arange(len(batch), device=batch.device)
        partners = batch[own, 1 + noise(len(batch), PARTNERS).argmax(dim=1)]
        rows, partners = self.encode(torch.cat([batch[:, 0], partners])).chunk(2)
        lengths = rows.square().sum(dim=1, keepdim=True) + 1, partners.square().sum(dim=1)
        likenesses = torch.addmm(lengths[0] + lengths[1], rows, partners.T, alpha=-2).clamp(min=1).reciprocal()
        return ((rows - partners).square().sum(dim=1).log1p() + likenesses.sum(dim=1).log()).mean()

    def encode(self, rows: Tensor) -> Tensor:
        return 10 * self.encoder(rows)  # The picture is tens of units wide, which small weights would be slow to reach.


def _cost(size: Size) -> Cost:
    width = size.options["pca"] or size.n_columns
    example = 4 * (1 + PARTNERS) * (width if size.n <= SMALL or size.row_bytes >= 4 * width else min(width, WIDEST))
    return training_cost(dataclasses.replace(size, row_bytes=max(example, size.row_bytes)))


@stage(version=1, cost=_cost)
def contrastive(
    job: Job,
    prepare: Checkpoint,
    partition: Checkpoint,
    graph: Checkpoint,
    *,
    n_components: int,
    max_steps: int,
    device: str,
    seed: int,
) -> Facts:
    fitted = Graph(graph, Cells(partition))
    sketched = fitted.cells.layout.read(0, "axes") is not None and partition["n_members"] > SMALL
    space = "sketch" if sketched and prepare["n_columns"] > WIDEST else "rows"
    training = Training(Contrastive, n_components, max_steps, device, seed, space)
    return fit_network(job, fitted, training, partial(_with_partners, fitted, space)) | {"notes": [CAVEAT]}


def _with_partners(graph: Graph, space: str, rows: Array, rng: np.random.Generator, block: int) -> Array:
    """(m, 1 + PARTNERS, columns). A row that is set aside has no neighbours, and is its own partner."""
    lists, own = graph.lists.block(block), graph.cells.starts[block] + rows[:, None]
    counts = np.diff(lists.indptr)[rows, None]
    entries = lists.indptr[rows, None] + (rng.random((len(rows), PARTNERS)) * counts).astype(np.int64)
    ids = np.hstack([own, np.where(counts, np.append(lists.indices, 0)[entries], own)])
    taken = dense(graph.cells.blocks.gather(space, graph.cells.starts, ids.ravel()))
    return taken.reshape(*ids.shape, taken.shape[1])


METHOD = Method((*ON_GRAPH, contrastive), partial(place, Contrastive), needs_rows=True, library_bytes=LIBRARY_BYTES)
