"""A variational autoencoder (Kingma and Welling, 2014). A row's coordinates are the mean of its posterior."""

from functools import partial

import numpy as np
from torch import Tensor

from mfpipe.arrays import Array
from mfpipe.execution import Facts, Job, stage
from mfpipe.methods.method import Method
from mfpipe.stages.graph.fitted_graph import Graph
from mfpipe.stages.input.input_order import one_piece
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.neural.networks import HIDDEN, LIBRARY_BYTES, Network, Noise, invert, perceptron, place
from mfpipe.stages.neural.training import Training, fit_network, training_cost
from mfpipe.stages.placement.model import Model
from mfpipe.store import Checkpoint

LEAST_COLUMNS = 16  # Narrower rows count as this wide. Else the prior costs more than rebuilding them gains at first.


class Variational(Network):
    def __init__(self, n_columns: int, n_components: int) -> None:
        super().__init__(n_columns, n_components)
        self.encoder = perceptron(n_columns, *HIDDEN, 2 * n_components)
        self.decoder = perceptron(n_components, *HIDDEN[::-1], n_columns)

    def loss(self, batch: Tensor, noise: Noise) -> Tensor:
        """Minus the evidence bound, with the decoder's variance at its best (Rybkin, Daniilidis and Levine, 2021)."""
        means, log_spreads = self.encoder(batch).chunk(2, dim=1)
        spreads = (log_spreads := log_spreads.clamp(-8, 5) - 3).exp()
        error = (self.decode(means + spreads * noise(*means.shape)) - batch).square().mean()
        divergence = (means.square() + spreads.square() - 1 - 2 * log_spreads).sum(dim=1).mean()
        return (error + 1e-4).log() + divergence / max(batch.shape[1], LEAST_COLUMNS)

    def encode(self, rows: Tensor) -> Tensor:
        return self.encoder(rows).chunk(2, dim=1)[0]

    def decode(self, coordinates: Tensor) -> Tensor:
        return self.decoder(coordinates)


@stage(version=1, cost=partial(training_cost, Variational))
def vae(
    job: Job, partition: Checkpoint, graph: Checkpoint, *, n_components: int, max_steps: int, device: str, seed: int
) -> Facts:
    """Reads the stored rows. Writes the trained `network`, and each row's `coordinates`: its posterior mean."""
    training = Training(Variational, n_components, max_steps, device, seed)
    return fit_network(job, Graph(graph, Cells(partition)), training)


def generate(model: Model, count: int, rng: np.random.Generator) -> Array:
    return invert(Variational, model, rng.standard_normal((count, model["fit"]["n_components"])))


METHOD = Method(
    (one_piece, vae),
    partial(place, Variational),
    partial(invert, Variational),
    generate=generate,
    needs_rows=True,
    library_bytes=LIBRARY_BYTES,
)
