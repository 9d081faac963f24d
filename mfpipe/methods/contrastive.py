"""A contrastive neighbour embedding (Damrich and others, 2023): a network that picks out each row's graph neighbour."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from mfpipe.arrays import Array
from mfpipe.execution import Facts, Job, stage
from mfpipe.kernels.linalg.projection import Projection
from mfpipe.methods.method import ON_GRAPH, Method
from mfpipe.stages.graph.fitted_graph import Graph
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.input.pca import fit_principal_axes
from mfpipe.stages.layout.force_layout import CAVEAT
from mfpipe.stages.neural.networks import HIDDEN, LIBRARY_BYTES, Network, Noise, perceptron, place
from mfpipe.stages.neural.training import Training, cost_on_axes, fit_network
from mfpipe.store import Checkpoint, Outputs, Step

PARTNERS = 6  # Random neighbours that are stored with each row. A step uses one.
MOST_AXES = 64  # The principal axes that the network sees, so that a batch is small however wide the rows are.


class Contrastive(Network):
    batch_rows = 512
    learning_rate = 3e-3

    def __init__(self, n_columns: int, n_components: int) -> None:
        super().__init__(n_columns, n_components)
        self.encoder = perceptron(n_columns, HIDDEN[0], *HIDDEN, n_components)

    def pairs(self, batch: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """Each row, and one of its neighbours."""
        own = torch.arange(len(batch), device=batch.device)
        return batch[:, 0], batch[own, 1 + noise(len(batch), PARTNERS).argmax(dim=1)]

    def loss(self, batch: Tensor, noise: Noise) -> Tensor:
        """InfoNCE, with the similarity 1 / (1 + distance²) and the rest of the batch as negatives."""
        rows, partners = self.encode(torch.cat(self.pairs(batch, noise))).chunk(2)
        lengths = rows.square().sum(dim=1, keepdim=True) + 1, partners.square().sum(dim=1)
        similarities = torch.addmm(lengths[0] + lengths[1], rows, partners.T, alpha=-2).clamp(min=1).reciprocal()
        return ((rows - partners).square().sum(dim=1).log1p() + similarities.sum(dim=1).log()).mean()

    def encode(self, rows: Tensor) -> Tensor:
        return 10 * self.encoder(rows)  # The picture is tens of units wide, which small weights would be slow to reach.


class Augmented(Contrastive):
    """It also learns from two views of one row, as SimCLR does (Chen and others, 2020). Its layers are the same."""

    def pairs(self, batch: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """Every other pair is of two views. A view is the row with Gaussian noise, about as long as the step to its
        neighbour, which suits any columns and any density."""
        rows, partners = super().pairs(batch, noise)
        are_views = (torch.arange(len(batch), device=batch.device) % 2 == 1)[:, None]
        spread = (rows - partners).square().mean(dim=1, keepdim=True).sqrt()
        first, second = rows + spread * noise(2, *rows.shape)
        return torch.where(are_views, first, rows), torch.where(are_views, second, partners)


@stage(version=1, cost=partial(cost_on_axes, Contrastive, MOST_AXES, 1 + PARTNERS))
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
    pairs: str = "neighbors",
) -> Facts:
    """Reads the stored rows and their neighbours. Writes the trained `network`, and each row's `coordinates`."""
    cells, width = Cells(partition), prepare["n_columns"]
    read, fitted = partial(cells.blocks.read_once, name="rows"), Graph(graph, cells)
    scale = partial(_scaling, fit_principal_axes(job, read, cells.n_blocks, width, min(MOST_AXES, width, cells.n_rows)))
    inputs = job.map("inputs", cells.n_blocks, _inputs, cells, scale, keep=False)
    kind = Augmented if pairs == "augment" else Contrastive
    training = Training(kind, n_components, max_steps, device, seed, standardises=False)
    return fit_network(job, fitted, training, partial(_with_partners, fitted, inputs), scale) | {"notes": [CAVEAT]}


def _scaling(principal: Step) -> Outputs:
    """One scale for all axes keeps the rows' geometry."""
    axes, scale = principal.read(0, "axes"), np.sqrt(principal.read(0, "variances").mean(keepdims=True))
    return {"centre": principal.read(0, "centre"), "axes": axes, "scale": scale, "n_columns": len(axes)}


def _inputs(cells: Cells, scale: Callable[[], Outputs], block: int) -> Outputs:
    scaling = scale()
    projected = Projection(scaling["centre"], scaling["axes"])(cells.blocks.read_once(block, "rows"))
    return {"rows": (projected / scaling["scale"]).astype(np.float32)}


def _with_partners(graph: Graph, inputs: Step, rows: Array, rng: np.random.Generator, block: int) -> Array:
    """(m, 1 + PARTNERS, axes). A row that is set aside has no neighbours, and is its own partner."""
    lists, own = graph.lists.block(block), graph.cells.starts[block] + rows[:, None]
    counts = np.diff(lists.indptr)[rows, None]
    entries = lists.indptr[rows, None] + (rng.random((len(rows), PARTNERS)) * counts).astype(np.int64)
    ids = np.hstack([own, np.where(counts, np.append(lists.indices, 0)[entries], own)])
    taken = inputs.gather("rows", graph.cells.starts, ids.ravel())
    return taken.reshape(*ids.shape, taken.shape[1])


METHOD = Method((*ON_GRAPH, contrastive), partial(place, Contrastive), needs_rows=True, library_bytes=LIBRARY_BYTES)
