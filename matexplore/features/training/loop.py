"""The training loop of Adachi 2021, Algorithm 1: graphs and labels in, the best epoch out."""

from __future__ import annotations

import hashlib
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from matexplore.devices import upload
from matexplore.errors import ConvergenceError, InputError, memory_explained
from matexplore.features.cgcnn.batch import EDGES, GraphBatch, PackedGraphs
from matexplore.features.cgcnn.extractor import Extractor
from matexplore.features.labels import standardized
from matexplore.features.training import distributed
from matexplore.features.training.muon import Muon
from matexplore.features.training.resume import RunState
from matexplore.features.training.step import Step
from matexplore.files import replacing
from matexplore.progress import track

if TYPE_CHECKING:
    from torch_geometric.data import Data

log = logging.getLogger(__name__)

_WEIGHT_DECAY = 0.1
_SIDE_WEIGHT = 0.25  # of each label but the first, if it is as common as that
_WARM_UP_SLOPE = 25  # so the rate rises over the first 4% of a run
_DECAY_SHARE = 0.7  # of a run, over which it falls at the end

Figures = dict[str, float]


@dataclass(frozen=True)
class LabelledGraphs:
    """Crystal graphs with the values to learn, as `train` takes them.

    graphs: results of `crystal_graph`, or `PackedGraphs`
    labels: (graphs,) or (graphs, labels), in their own units; NaN where one is unknown. They are
    the first of the network's labels.
    """

    graphs: Sequence[Data] | PackedGraphs
    labels: Tensor

    def __post_init__(self) -> None:
        object.__setattr__(self, "labels", self.labels.reshape(len(self.labels), -1))

    def take(self, rows: Tensor) -> Self:
        """These graphs and their labels alone. rows: (n,), on the CPU."""
        return type(self)(PackedGraphs.of(self.graphs).take(rows), self.labels[rows])


@dataclass(frozen=True)
class Schedule:
    """How long and how fast to train. `learning_rate` is the highest that the run reaches.

    With `thin`, an epoch visits a graph of more edges than that with chance sqrt(thin / edges),
    which saves time on large cells.
    """

    epochs: int = 30
    batch_size: int = 32
    learning_rate: float = 3e-3
    thin: int | None = None

    def __post_init__(self) -> None:
        if self.epochs < 0:
            raise InputError("the number of epochs cannot be negative")
        if self.batch_size < 1 or not 0 < self.learning_rate < math.inf:
            raise InputError("the batch size and the learning rate must be positive")
        if self.thin is not None and self.thin < 1:
            raise InputError("--thin is a number of edges, and must be positive")

    def rate(self, progress: float) -> float:
        """A short warm-up, a plateau, then a straight line down to zero at `progress` 1."""
        warm_up = _WARM_UP_SLOPE * progress
        decay = (1 - progress) / _DECAY_SHARE
        return self.learning_rate * min(warm_up, 1, decay)

    def batches(self, edges: Tensor, generator: torch.Generator) -> Sequence[Tensor]:
        """One epoch's batches of rows, from each graph's number of edges: (graphs,)."""
        order = torch.randperm(len(edges), generator=generator, device=generator.device).cpu()
        if self.thin:
            uniform = torch.rand(len(edges), generator=generator, device=generator.device).cpu()
            # Capping at the smallest graph keeps an epoch from being empty.
            thin = max(self.thin, int(edges.min()))
            order = order[uniform.square() * edges[order] < thin]
        return order.tensor_split(math.ceil(len(order) / self.batch_size))


class Learner(nn.Module):
    """The network with its loss. shares: (labels,), how many of the examples have each."""

    floors: Tensor
    weights: Tensor

    def __init__(self, extractor: Extractor, shares: Tensor) -> None:
        super().__init__()
        self.network = extractor.network
        # A rare label counts for more each time, or the common ones would shape the network alone.
        weights = (shares[0] / shares).sqrt().nan_to_num(posinf=0) * _SIDE_WEIGHT
        weights[0].fill_(1)
        floors = shares.new_tensor([label.floor for label in extractor.labels])
        self.register_buffer("weights", weights, persistent=False)
        self.register_buffer("floors", floors, persistent=False)

    def forward(self, batch: GraphBatch, targets: Tensor) -> Tensor:
        """Each graph's sum of weighted errors. targets: (graphs, labels), standardised."""
        with torch.autocast("cuda", torch.bfloat16, enabled=_has_bfloat16(targets.device)):
            features = self.network.features(batch).float()
        error = (self.network.output(features) - targets.nan_to_num()) * targets.isfinite()
        # A metal's gap is right anywhere below zero.
        is_at_floor = targets <= self.floors + 1e-6
        return torch.where(is_at_floor, error.relu(), error).abs() @ self.weights


def mean_absolute_error(extractor: Extractor, examples: LabelledGraphs) -> float:
    """The error in the first label, in its own units. Several processes each take a share."""
    error = torch.zeros((), device=extractor.network.element_table.device)
    (known,) = examples.labels[:, 0].isfinite().cpu().nonzero(as_tuple=True)
    rows = distributed.share(known)
    if len(rows):
        share = examples.take(rows)
        _, predicted = extractor.run(share.graphs)
        error += (predicted - share.labels[:, 0].to(error.device)).abs().sum()
    return float(distributed.total(error)) / len(known)


def train(
    extractor: Extractor,
    training: LabelledGraphs,
    validation: LabelledGraphs,
    schedule: Schedule,
    generator: torch.Generator,
    resume: Path | None = None,
    on_epoch: Callable[[Figures], object] | None = None,
) -> list[float]:
    """Train on the network's device and leave it with its best-validation weights.

    Those are the ones that it began with, if no epoch does better. Returns each epoch's validation
    error in the first label. The state is written to `resume` after each epoch, and the same call
    goes on from there: on a CPU, to the same result as an unbroken run. In a process group, each
    process takes a part of every batch, and the result is that of a single one.

    After each epoch, the first process calls `on_epoch` with a dictionary of its number `epoch`,
    the `learning_rate` at its middle, the `training_loss` and the `validation_mae`. The first call
    is for epoch 0, with only the `validation_mae` before any training.
    """
    history = run_epochs(
        extractor,
        training=training,
        validation=validation,
        schedule=schedule,
        generator=generator,
        resume=resume,
        on_epoch=on_epoch,
    )
    return [figures["validation_mae"] for figures in history[1:]]


@memory_explained()
def run_epochs(
    extractor: Extractor,
    training: LabelledGraphs,
    validation: LabelledGraphs | None,
    schedule: Schedule,
    generator: torch.Generator,
    resume: Path | None,
    on_epoch: Callable[[Figures], object] | None,
) -> list[Figures]:
    """As `train`, but returns all the figures. Without `validation`, the last weights are kept."""
    network = extractor.network
    device = network.element_table.device
    if len(extractor.labels) < training.labels.shape[1]:
        raise InputError(f"the network has {len(extractor.labels)} labels, and the examples more")
    targets = standardized(extractor.labels, training.labels).to(device, torch.float32)
    training = LabelledGraphs(PackedGraphs.of(training.graphs).to(device), targets)
    if validation:
        validation = replace(validation, graphs=PackedGraphs.of(validation.graphs).to(device))
    learner = Learner(extractor, shares=targets.isfinite().float().mean(0))
    run = _run_id(extractor, training, schedule, generator)
    if distributed.from_first(run.encode(), device) != run.encode():
        raise InputError("the processes have different data or settings; give all the same")
    state = RunState(run, learner, _optimizers(learner), generator)
    _restore_if_saved(state, resume, device)
    is_alone = distributed.world_size() == 1
    model = learner if is_alone else DistributedDataParallel(learner)
    with _tensor_float32():
        step = Step(model, state.optimizers, is_replayed=is_alone and network.has_kernel)

    for epoch in range(len(state.history), schedule.epochs + 1):
        figures: Figures = {"epoch": epoch}
        if epoch > 0:
            figures["learning_rate"] = schedule.rate((epoch - 0.5) / schedule.epochs)
            with _tensor_float32():
                loss = _train_epoch(step, training, schedule, epoch - 1, generator)
            figures["training_loss"] = float(distributed.total(loss)) / distributed.world_size()
        if validation:
            error = mean_absolute_error(extractor, validation)
            figures["validation_mae"] = error
            if all(error < earlier["validation_mae"] for earlier in state.history):
                state.best = {name: tensor.clone() for name, tensor in network.state_dict().items()}
        if not all(map(math.isfinite, figures.values())):
            raise ConvergenceError(f"training diverged in epoch {epoch}; lower the rate")
        state.history.append(figures)
        if distributed.rank() == 0:
            _save_and_report(state, schedule, resume, on_epoch)
    if validation:
        network.load_state_dict(state.best)
    return state.history


def _restore_if_saved(state: RunState, resume: Path | None, device: torch.device) -> None:
    """Go on from the first process's `resume` file, if it has one."""
    saved = resume.read_bytes() if resume and resume.exists() else b""
    saved = distributed.from_first(saved, device)
    if saved:
        state.restore(saved, resume)
        log.info("resuming after epoch %d", len(state.history) - 1)


def _save_and_report(
    state: RunState,
    schedule: Schedule,
    resume: Path | None,
    on_epoch: Callable[[Figures], object] | None,
) -> None:
    """Save and report the epoch that has just ended."""
    figures = state.history[-1]
    if resume and figures["epoch"] > 0:
        with replacing(resume) as scratch:
            scratch.write_bytes(state.to_bytes())
    epoch = f"epoch {figures['epoch']}/{schedule.epochs}"
    if "validation_mae" in figures:
        log.info("%s: validation MAE %.4f", epoch, figures["validation_mae"])
    elif "training_loss" in figures:
        log.info("%s on all the data: training loss %.4f", epoch, figures["training_loss"])
    if on_epoch:
        on_epoch(dict(figures))


def _train_epoch(
    step: Step, examples: LabelledGraphs, schedule: Schedule, epoch: int, generator: torch.Generator
) -> Tensor:
    """Train for one epoch, counted from 0, and return the mean loss.

    Nothing in here reads a value back from the device, so the host runs ahead.
    """
    step.loss.zero_()
    graphs = PackedGraphs.of(examples.graphs)
    batches = schedule.batches(graphs.sizes[:, EDGES], generator)
    shown: Iterable[Tensor] = batches
    if distributed.rank() == 0:
        shown = track(batches, f"Epoch {epoch + 1}/{schedule.epochs}")
    for number, rows in enumerate(shown):
        share = distributed.share(rows)
        weight = distributed.world_size() / len(rows)  # since DDP averages over the processes
        if not len(share):  # a process that has no row must still take part
            share = rows
            weight = 0
        targets = examples.labels[upload(share, examples.labels.device)]
        progress = (epoch + (number + 0.5) / len(batches)) / schedule.epochs
        step(graphs.cut(share), targets, weight=weight, rate=schedule.rate(progress))
    return step.loss / len(batches)


def _optimizers(learner: Learner) -> list[torch.optim.Optimizer]:
    """Muon for the matrices of the hidden layers, Adam for biases, gains and heads."""
    matrices = []
    rest = []
    for name, parameter in learner.named_parameters():
        if parameter.ndim == 2 and "output" not in name:
            matrices.append(parameter)
        else:
            rest.append(parameter)
    adam = torch.optim.Adam(rest, betas=(0.9, 0.99), fused=True, capturable=rest[0].is_cuda)
    return [Muon(matrices, _WEIGHT_DECAY), adam]


@contextmanager
def _tensor_float32() -> Iterator[None]:
    """Allow TF32: the edge products and Muon's stay in float32, which a GPU rounds as it reads."""
    products = torch.backends.cuda.matmul
    before = products.fp32_precision
    products.fp32_precision = "tf32"
    try:
        yield
    finally:
        products.fp32_precision = before


def _has_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


def _run_id(
    extractor: Extractor, training: LabelledGraphs, schedule: Schedule, generator: torch.Generator
) -> str:
    """A hash of the data and settings, by which a run knows its `.resume` file.

    Numbers enter rounded, so that machines with other arithmetic agree on it.
    """
    graphs = PackedGraphs.of(training.graphs)
    length = float(graphs.tensors["distance"].sum(dtype=torch.float64))
    digest = hashlib.sha256(f"{schedule} {extractor.fingerprint()} {length:.6g}".encode())
    rounded_labels = training.labels.nan_to_num(1e9).mul(100).round()
    for tensor in (rounded_labels, generator.get_state(), graphs.sizes):
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()
