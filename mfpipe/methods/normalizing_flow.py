"""A neural spline flow (Durkan and others, 2019), from Zuko: an invertible map from the rows to a standard normal.

The coordinates are its first latent variables. The loss also asks that those alone rebuild the row, with the others at
zero (Bekasov and Murray, 2020), so that they run along the data and the others across it.
"""

import math
from functools import partial

import numpy as np
import torch
import zuko
from torch import Tensor

from mfpipe.arrays import Array, Rows
from mfpipe.errors import InputError
from mfpipe.execution import Facts, Job, stage
from mfpipe.methods.method import Method
from mfpipe.stages.graph.fitted_graph import Graph
from mfpipe.stages.input.input_order import one_piece
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.input.pca import fit_principal_axes
from mfpipe.stages.neural.networks import LIBRARY_BYTES, Network, Noise, Trained, invert, place, restored, standardised
from mfpipe.stages.neural.training import Training, cost_on_axes, fit_network
from mfpipe.stages.placement.model import Model
from mfpipe.store import Checkpoint, Outputs, Step

MOST_AXES = 16  # Principal axes that the flow models. The others are one round Gaussian.
FAINT = 1e-3  # Of the variance along the first axis. A fainter axis is left to that Gaussian too.
JITTER = 0.01  # Noise in training, without which rows on an exact sheet would have no density.
REBUILT_ROWS = 64  # Of a batch.


class Flow(Network):
    learning_rate = 3e-3

    def __init__(self, n_columns: int, n_components: int) -> None:
        super().__init__(n_columns, n_components)
        self.n_columns, self.n_components = n_columns, n_components
        self.flow = zuko.flows.NSF(n_columns, bins=12, transforms=4, passes=2, hidden_features=(64, 64))
        for layer in self.flow.transform.transforms:  # So that training starts from the principal components.
            for parameter in (layer.hyper[-1] if n_columns > 1 else layer).parameters():
                parameter.data *= 0.01

    def loss(self, batch: Tensor, noise: Noise) -> Tensor:
        latent, log_density = self._latent(batch + JITTER * noise(*batch.shape))
        if self.n_components == self.n_columns:
            return -log_density.mean() / self.n_columns
        error = (self.decode(latent[:REBUILT_ROWS, : self.n_components]) - batch[:REBUILT_ROWS]).square().mean()
        return -log_density.mean() / self.n_columns + error

    def log_density(self, rows: Tensor) -> Tensor:
        return self._latent(rows)[1]

    def encode(self, rows: Tensor) -> Tensor:
        return self.flow.transform()(rows)[:, : self.n_components]

    def decode(self, coordinates: Tensor) -> Tensor:
        """Latent variables that are not given are zero."""
        return self.flow.transform().inv(
            torch.nn.functional.pad(coordinates, (0, self.n_columns - coordinates.shape[1]))
        )

    def _latent(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        latent, stretch = self.flow.transform().call_and_ladj(rows)
        return latent, stretch - (latent.square() + math.log(2 * math.pi)).sum(dim=1) / 2


@stage(version=1, cost=partial(cost_on_axes, Flow, MOST_AXES, 1))
def flow(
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
    """Reads the stored rows. Writes the trained `network`, and each row's `coordinates`: its first latent variables."""
    cells, width = Cells(partition), prepare["n_columns"]
    if n_components > width:
        raise InputError(f"--n-components {n_components} is more than the {width} columns. Lower it.")
    read, count = partial(cells.blocks.read_once, name="rows"), min(max(MOST_AXES, n_components), width)
    whiten = partial(_whitening, fit_principal_axes(job, read, cells.n_blocks, width, count), n_components)
    return fit_network(job, Graph(graph, cells), Training(Flow, n_components, max_steps, device, seed), scale=whiten)


def _whitening(principal: Step, n_components: int) -> Outputs:
    variances, centre = principal.read(0, "variances"), principal.read(0, "centre")
    count, floor = max(n_components, int(np.count_nonzero(variances > FAINT * variances[0]))), 1e-12 * variances[0]
    rest = (principal.read(0, "total") - variances[:count].sum()) / max(len(centre) - count, 1)
    axes, scale = principal.read(0, "axes")[:count], np.sqrt(np.maximum(variances[:count], floor))
    return {"centre": centre, "axes": axes, "scale": scale, "rest": math.sqrt(max(rest, floor)), "n_columns": count}


def log_density(model: Model, rows: Rows) -> Array:
    trained = Trained.of(Flow, model)
    scale, rest = trained.step.read(0, "scale"), trained.step.read(0, "rest")
    constant = np.log(scale).sum() + (rows.shape[1] - len(scale)) * math.log(rest * math.sqrt(2 * math.pi))

    def of(some: Array) -> Array:
        inputs = standardised(trained.step, some)
        return (
            trained("log_density", inputs) - np.sum((some - restored(trained.step, inputs)) ** 2, axis=1) / rest**2 / 2
        )

    return trained.by_tiles(of, rows) - constant - rows.shape[1] * math.log(model["prepare"]["unit"])


def generate(model: Model, count: int, rng: np.random.Generator) -> Array:
    trained = Trained.of(Flow, model)
    axes = trained.step.read(0, "axes")
    across = trained.step.read(0, "rest") * rng.standard_normal((count, axes.shape[1]))
    return trained.decode(rng.standard_normal((count, len(axes)))) + across - across @ axes.T @ axes


METHOD = Method(
    (one_piece, flow),
    partial(place, Flow),
    partial(invert, Flow),
    log_density=log_density,
    generate=generate,
    needs_rows=True,
    library_bytes=LIBRARY_BYTES,
)
