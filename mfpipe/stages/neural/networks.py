"""What a neural method defines, and how its trained network is stored and used."""

import contextlib
import gc
import itertools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mfpipe.arrays import Array, Rows, dense, tiles
from mfpipe.execution.devices import pytorch_bytes
from mfpipe.stages.placement.model import Model, NewRows
from mfpipe.store import Outputs, Step, cache

LIBRARY_BYTES = pytorch_bytes()
HIDDEN = (256, 128, 128)  # The widths of an encoder's hidden layers.

type Noise = Callable[..., Tensor]  # Standard normal numbers of a shape, on the network's device.

_seeding = threading.Lock()


class Network(nn.Module):
    """It sees rows less their mean, and at a root mean square of 1."""

    batch_rows = 256
    learning_rate = 2e-3

    def __init__(self, n_columns: int, n_components: int) -> None:
        super().__init__()

    def loss(self, batch: Tensor, noise: Noise) -> Tensor:
        """On a logarithmic scale, so that a given fall means as much for any data."""
        raise NotImplementedError

    def encode(self, rows: Tensor) -> Tensor:
        raise NotImplementedError

    def decode(self, coordinates: Tensor) -> Tensor:
        raise NotImplementedError


def perceptron(*widths: int) -> nn.Module:
    layers = ((nn.Linear(before, after), nn.SiLU()) for before, after in itertools.pairwise(widths))
    return nn.Sequential(*itertools.chain(*layers))[:-1]


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Keep PyTorch to one thread, as every task is. Its sums would otherwise depend on the number of cores."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@dataclass(frozen=True)
class Design:
    kind: type[Network]
    n_columns: int
    n_components: int
    seed: int = 0

    def build(self, stored: Step | None = None) -> Any:
        """With the weights in a step, or else with seeded ones. The caller's random state is left as it was."""
        with _seeding, torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            network = self.kind(self.n_columns, self.n_components)
        if stored:
            network.load_state_dict(unpacked(stored, "weights", network.state_dict()))
        return network


def packed(tensors: dict[Any, Tensor]) -> Array:
    """One flat array, in the tensors' order. The store holds plain numbers, and never a pickle."""
    return np.concatenate([each.detach().cpu().numpy().ravel() for each in tensors.values()], dtype=np.float32)


def unpacked(step: Step, name: str, like: dict[Any, Tensor]) -> dict[Any, Tensor]:
    parts = torch.from_numpy(step.read_once(0, name)).split([each.numel() for each in like.values()])
    return {key: part.reshape(each.shape).to(each) for (key, each), part in zip(like.items(), parts, strict=True)}


@dataclass(frozen=True)
class Trained:
    """A step with a network's `weights`, and the `centre`, `scale` and any `axes` that lead from rows to its input."""

    kind: type[Network]
    step: Step

    @classmethod
    def of(cls, kind: type[Network], model: Model) -> Trained:
        return cls(kind, model["fit"].step("network"))

    def __call__(self, action: str, rows: Array) -> Array:
        """A method of the network, in float64, so that a row's answer does not depend on its batch."""
        design = Design(self.kind, self.step.read(0, "n_columns"), self.step.read(0, "n_components"))
        network = cache.resident.get(self, lambda: design.build(self.step).double())
        with one_thread(), torch.inference_mode():
            found = np.asarray(getattr(network, action)(torch.from_numpy(rows)))
        gc.collect(0)  # Zuko's transforms hold their tensors in reference cycles.
        return found

    def by_tiles(self, work: Callable[[Array], Array], rows: Rows) -> Array:
        size = min(2048, 2**20 // len(self.step.read(0, "centre")))
        return np.concatenate([work(dense(rows[tile])) for tile in tiles(max(rows.shape[0], 1), size)])

    def encode(self, rows: Rows) -> Array:
        return self.by_tiles(lambda some: self("encode", standardised(self.step, some)), rows)

    def decode(self, coordinates: Array) -> Array:
        return self.by_tiles(lambda some: restored(self.step, self("decode", np.ascontiguousarray(some))), coordinates)


def standardised(scaling: Step, rows: Array) -> Array:
    """Along the last axis, in float64."""
    centred, axes = rows - scaling.read(0, "centre"), scaling.read(0, "axes")
    return (centred if axes is None else centred @ axes.T) / scaling.read(0, "scale")


def restored(scaling: Step, inputs: Array) -> Array:
    centred, axes = inputs * scaling.read(0, "scale"), scaling.read(0, "axes")
    return (centred if axes is None else centred @ axes) + scaling.read(0, "centre")


def stored_network(design: Design, scaling: Step, best: Step) -> Outputs:
    receipt = scaling.receipt(0)
    kept = {name: scaling.read(0, name) for name in (*receipt["arrays"], *receipt["facts"])}
    return kept | {
        "weights": best.read(0, "weights"),
        "n_columns": design.n_columns,
        "n_components": design.n_components,
    }


def place(kind: type[Network], model: Model, new_rows: NewRows) -> Array:
    return Trained.of(kind, model).encode(new_rows.points.rows)


def invert(kind: type[Network], model: Model, coordinates: Array) -> Array:
    return Trained.of(kind, model).decode(coordinates)
