"""The training loop of every neural method. Each round of steps is one task, which stores where it got to."""

import gc
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from mfpipe.arrays import Array, Rows, dense, tiles
from mfpipe.errors import ConvergenceError
from mfpipe.execution import MIB, Cost, Facts, Job, Size
from mfpipe.execution.devices import find_device
from mfpipe.kernels.linalg.moments import Moments
from mfpipe.stages.graph.fitted_graph import Graph, require_rows
from mfpipe.stages.input.ingest import BLOCK_VALUES
from mfpipe.stages.input.partition import Cells
from mfpipe.stages.input.pca import principal_cost
from mfpipe.stages.neural.minibatches import Examples, Mixed, mix
from mfpipe.stages.neural.networks import (
    HIDDEN,
    Design,
    Network,
    Trained,
    one_thread,
    packed,
    standardised,
    stored_network,
    unpacked,
)
from mfpipe.store import Outputs, Step

ROUND_STEPS = 200  # Optimiser steps in one task, after which the held-out loss is measured.
WARM_UP_STEPS = 50  # Over which the learning rate rises from zero.
PROGRESS = 0.003  # The least fall in the held-out loss that counts as progress.
PATIENCE = 3  # Rounds without progress, after which the learning rate is cut.
CUT = 0.3  # The factor by which it is cut.
MOST_CUTS = 2  # After that many cuts, training stops instead.


def training_cost(kind: type[Network], size: Size) -> Cost:
    width = size.options["pca"] or size.n_columns
    # In float32, for an encoder and a decoder. The 512 stands for the inner layers.
    weights = 8 * HIDDEN[0] * (width + 512)
    examples = min(size.n, kind.batch_rows * size.options["max_steps"])  # The rows that training can get to see.
    return Cost(
        task=max(3 * size.block * size.row_bytes, 12 * BLOCK_VALUES) + 12_000 * width + 32 * MIB,
        shared=10 * weights,
        cache=examples * size.row_bytes + 4 * weights,
        disk=8 * size.d * size.n + weights,
        scratch=2 * examples * size.row_bytes + 9 * weights,
    )


def cost_on_axes(kind: type[Network], n_axes: int, example_rows: int, size: Size) -> Cost:
    """Of finding principal axes, and of training on examples that are each some rows along them."""
    axes = principal_cost(size.block * size.row_bytes, size.options["pca"] or size.n_columns, n_axes)
    training = training_cost(kind, replace(size, row_bytes=max(size.row_bytes, 4 * example_rows * n_axes)))
    return replace(training, task=max(training.task, axes.task), shared=max(training.shared, axes.shared))


@dataclass(frozen=True)
class Training:
    kind: type[Network]
    n_components: int
    max_steps: int
    device: str
    seed: int
    standardises: bool = True  # Otherwise the examples come standardised.


def fit_network(
    job: Job,
    graph: Graph,
    training: Training,
    examples: Examples | None = None,
    scale: Callable[[], Outputs] | None = None,
) -> Facts:
    """By default the examples are the rows themselves, less their mean and at a root mean square of 1."""
    require_rows(graph.checkpoint, training.n_components)
    cells, examples = graph.cells, examples or partial(_own_rows, graph.cells)
    width = job.once("width", _width, cells, examples, keep=False).read(0, "values")
    mixed = mix(job, cells, examples, width, training.max_steps * training.kind.batch_rows, training.seed)
    scaling = job.once("scaling", scale or partial(_isotropic, mixed), keep=False)
    design = Design(training.kind, scaling.read(0, "n_columns"), training.n_components, training.seed)
    best, summary = _train(job, training, design, mixed, scaling)
    trained = Trained(training.kind, job.once("network", stored_network, design, scaling, best))
    job.map("rows", cells.n_blocks, _encode_block, cells, trained)
    facts = {"n_components": training.n_components, "unit": 1.0, "has_units": False, "summary": summary}
    return facts | {"size": {"model_bytes": 12 * trained.step.shape(0, "weights")[0]}}


def _own_rows(cells: Cells, rows: Array, rng: np.random.Generator, block: int) -> Rows:
    return cells.blocks.read_once(block, "rows")[rows]


def _width(cells: Cells, examples: Examples) -> Outputs:
    block = int(np.diff(cells.starts).argmax())
    some = examples(np.arange(min(np.diff(cells.starts)[block], 64)), np.random.default_rng(0), block)
    return {"values": max(some.size / some.shape[0] * (1 if isinstance(some, np.ndarray) else 2), 1)}


def _isotropic(mixed: Mixed) -> Outputs:
    """From the largest block, which is a random sample. One scale for all columns keeps the rows' geometry."""
    rows = mixed.step.read(int(np.argmax(mixed.sizes)), "rows")
    moments = Moments.of(rows, diagonal=True)
    scale = math.sqrt(moments.scatter.mean() / moments.count) or 1.0
    return {"centre": moments.mean, "scale": np.array([scale]), "n_columns": len(moments.mean)}


def _train(job: Job, training: Training, design: Design, mixed: Mixed, scaling: Step) -> tuple[Step, Facts]:
    """The round with the least held-out loss. The learning rate also falls along a cosine, to end at the last step."""
    rounds: list[Step] = []
    loss_to_beat, stalled, cuts = math.inf, 0, 0
    for steps in tiles(training.max_steps, ROUND_STEPS):
        args = training, design, mixed, scaling, rounds[-1] if rounds else None, steps, CUT**cuts
        rounds.append(job.once(f"train.{steps.start}", _round, *args, keep=False))
        job.monitor.progress("steps", steps.stop, training.max_steps)
        if not math.isfinite(loss := rounds[-1].read(0, "loss")):
            raise ConvergenceError("The training diverged. Look for wild values in the input, or try another --seed.")
        best = min(rounds, key=lambda step: step.read(0, "loss"))
        for step in rounds[:-1]:
            step.free(name="moments" if step is best else None)
        rounds = list(dict.fromkeys([best, rounds[-1]]))
        loss_to_beat, stalled = (loss, 0) if loss < loss_to_beat - PROGRESS else (loss_to_beat, stalled + 1)
        if stalled == PATIENCE:
            stalled, cuts = 0, cuts + 1
        if cuts > MOST_CUTS:
            break
    found = {"held_out_loss": best.read(0, "loss"), "device": best.read(0, "device")}
    return best, found | {"steps": steps.stop, "stopped_early": steps.stop < training.max_steps}


def _round(
    training: Training, design: Design, mixed: Mixed, scaling: Step, last: Step | None, steps: slice, share: float
) -> Outputs:
    device, generator = find_device(training.device), torch.Generator()
    network = design.build(last).to(device)
    optimiser = torch.optim.Adam(network.parameters(), fused=True)
    moments = {
        (each, name): torch.zeros_like(each) for each in network.parameters() for name in ("exp_avg", "exp_avg_sq")
    }
    moments = unpacked(last, "moments", moments) if last else moments
    for (parameter, name), moment in moments.items():
        optimiser.state[parameter] |= {name: moment, "step": torch.tensor(float(steps.start), device=device)}

    def noise(*shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=generator).to(device)

    def loss_on(rows: Rows) -> torch.Tensor:
        inputs = standardised(scaling, dense(rows)) if training.standardises else rows
        return network.loss(torch.from_numpy(inputs.astype(np.float32)).to(device), noise)

    with one_thread():
        generator.manual_seed(training.seed << 32 | steps.stop)
        batches = itertools.islice(mixed.batches(network.batch_rows, steps.start), steps.stop - steps.start)
        for step, batch in enumerate(batches, steps.start):
            warm_up = min((step + 1) / WARM_UP_STEPS, 1)
            schedule = warm_up * (1 + math.cos(math.pi * step / training.max_steps)) / 2
            optimiser.param_groups[0]["lr"] = network.learning_rate * share * schedule
            optimiser.zero_grad()
            loss_on(batch).backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
            optimiser.step()
            gc.collect(0)  # Zuko's transforms hold their tensors in cycles, which are too few to set off a collection.
        generator.manual_seed(training.seed)  # The same noise each time, so that rounds can be compared.
        with torch.no_grad():
            spans = list(tiles((held_out := mixed.held_out).shape[0], network.batch_rows))
            losses = [float(loss_on(held_out[span])) for span in spans]
    return {
        "weights": packed(network.state_dict()),
        "moments": packed(moments),
        "loss": float(np.average(losses, weights=[span.stop - span.start for span in spans])),
        "device": device.type,
    }


def _encode_block(cells: Cells, trained: Trained, block: int) -> Outputs:
    return {"coordinates": trained.encode(cells.blocks.read_once(block, "rows"))}
