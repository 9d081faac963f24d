"""An autoencoder (Hinton and Salakhutdinov, 2006): the coordinates from which a network best rebuilds each row."""

from functools import partial

from torch import Tensor

from mfpipe.execution import Facts, Job, stage
from mfpipe.methods.method import Method
from mfpipe.stages.graph.fitted_graph import Graph
from mfpipe.stages.input.input_order import one_piece
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.neural.networks import HIDDEN, LIBRARY_BYTES, Network, Noise, invert, perceptron, place
from mfpipe.stages.neural.training import Training, fit_network, training_cost
from mfpipe.store import Checkpoint


class Autoencoder(Network):
    def __init__(self, n_columns: int, n_components: int) -> None:
        super().__init__(n_columns, n_components)
        self.encoder = perceptron(n_columns, *HIDDEN, n_components)
        self.decoder = perceptron(n_components, *HIDDEN[::-1], n_columns)

    def loss(self, batch: Tensor, noise: Noise) -> Tensor:
        return ((self.decode(self.encode(batch)) - batch).square().mean() + 1e-4).log()

    def encode(self, rows: Tensor) -> Tensor:
        return self.encoder(rows)

    def decode(self, coordinates: Tensor) -> Tensor:
        return self.decoder(coordinates)


@stage(version=1, cost=partial(training_cost, Autoencoder))
def autoencoder(
    job: Job, partition: Checkpoint, graph: Checkpoint, *, n_components: int, max_steps: int, device: str, seed: int
) -> Facts:
    """Reads the stored rows. Writes the trained `network`, and each row's `coordinates` from its encoder."""
    training = Training(Autoencoder, n_components, max_steps, device, seed)
    return fit_network(job, Graph(graph, Cells(partition)), training)


METHOD = Method(
    (one_piece, autoencoder),
    partial(place, Autoencoder),
    partial(invert, Autoencoder),
    needs_rows=True,
    library_bytes=LIBRARY_BYTES,
)
