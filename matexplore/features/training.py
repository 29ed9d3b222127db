"""The training loop of Adachi 2021, Algorithm 1: graphs and labels in, the best epoch out."""

import hashlib
import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from matexplore.errors import ConvergenceError, InputError
from matexplore.features import tensorfile
from matexplore.features.extractor import Extractor
from matexplore.files import write_bytes
from matexplore.progress import track

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Examples:
    """labels: (len(graphs),), in the label's own units."""

    graphs: Sequence[Data]
    labels: Tensor


@dataclass(frozen=True)
class Schedule:
    epochs: int = 30
    batch_size: int = 32
    learning_rate: float = 3e-3

    def __post_init__(self) -> None:
        if self.epochs < 1 or self.batch_size < 1 or not 0 < self.learning_rate < math.inf:
            raise InputError("the epochs, batch size and learning rate must all be positive")

    def rate(self, progress: float) -> float:
        """A short linear warm-up, then a cosine down to zero at `progress` 1."""
        return self.learning_rate * min(1, 25 * progress) * (1 + math.cos(math.pi * progress)) / 2


def mean_absolute_error(extractor: Extractor, examples: Examples) -> float:
    return float((extractor.run(examples.graphs)[1].cpu() - examples.labels).abs().mean())


def train(
    extractor: Extractor,
    training: Examples,
    validation: Examples,
    schedule: Schedule,
    generator: torch.Generator,
    resume: Path | None = None,
) -> list[float]:
    """Train on the network's device and leave it with its best-validation weights.

    Returns each epoch's validation error. The state is written to `resume` after each epoch,
    and the same call goes on from there to the same result as an unbroken run.
    """
    network = extractor.network
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.02, fused=True)
    run = _run_id(extractor, training, schedule, generator)
    errors: list[float] = []
    best: dict[str, Tensor] = {}
    if resume and resume.exists():
        errors, best = _restore(resume, run, network, optimizer, generator)
        log.info("resuming after epoch %d", len(errors))

    for epoch in range(len(errors), schedule.epochs):
        _train_epoch(extractor, training, schedule, epoch, optimizer, generator)
        error = mean_absolute_error(extractor, validation)
        if not math.isfinite(error):
            raise ConvergenceError(f"training diverged in epoch {epoch + 1}; lower the rate")
        if error < min(errors, default=math.inf):
            best = {name: tensor.clone() for name, tensor in network.state_dict().items()}
        errors.append(error)
        if resume:
            _save(resume, run, errors, best, network, optimizer, generator)
        log.info("epoch %d/%d: validation MAE %.4f", epoch + 1, schedule.epochs, error)
    network.load_state_dict(best)
    return errors


def _train_epoch(
    extractor: Extractor,
    examples: Examples,
    schedule: Schedule,
    epoch: int,
    optimizer: torch.optim.Optimizer,
    generator: torch.Generator,
) -> None:
    network, device = extractor.network, extractor.network.element_table.device
    targets = ((examples.labels - extractor.label.mean) / extractor.label.sd).float()
    order = torch.randperm(len(targets), generator=generator, device=generator.device)
    batches = order.cpu().split(schedule.batch_size)
    for step, rows in enumerate(track(batches, f"Epoch {epoch + 1}/{schedule.epochs}")):
        progress = (epoch + (step + 0.5) / len(batches)) / schedule.epochs
        optimizer.param_groups[0]["lr"] = schedule.rate(progress)
        batch = Batch.from_data_list([examples.graphs[row] for row in rows.tolist()])
        loss = torch.nn.functional.l1_loss(network(batch.to(device)), targets[rows].to(device))
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()


def _run_id(
    extractor: Extractor, training: Examples, schedule: Schedule, generator: torch.Generator
) -> str:
    digest = hashlib.sha256(f"{extractor.fingerprint()} {schedule}".encode())
    for tensor in (training.labels, generator.get_state(), *(g.distance for g in training.graphs)):
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()


def _save(
    path: Path,
    run: str,
    errors: list[float],
    best: dict[str, Tensor],
    network: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    generator: torch.Generator,
) -> None:
    groups = {
        "best": best,
        "network": network.state_dict(),
        "generator": {"state": generator.get_state()},
        **optimizer.state_dict()["state"],
    }
    tensors = {f"{group}/{k}": v for group, members in groups.items() for k, v in members.items()}
    write_bytes(path, tensorfile.pack("resume", tensors, {"run": run, "errors": errors}))


def _restore(
    path: Path,
    run: str,
    network: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    generator: torch.Generator,
) -> tuple[list[float], dict[str, Tensor]]:
    tensors, settings = tensorfile.read("resume", path)
    if settings["run"] != run:
        raise InputError(
            f"{path}: belongs to an unfinished run with other data or settings; "
            "repeat that run's command, or delete the file to start again"
        )
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        group, name = key.split("/")
        groups[group][name] = tensor
    network.load_state_dict(groups["network"])
    generator.set_state(groups["generator"]["state"])
    moments = {int(group): members for group, members in groups.items() if group.isdigit()}
    optimizer.load_state_dict({**optimizer.state_dict(), "state": moments})
    return settings["errors"], groups["best"]
