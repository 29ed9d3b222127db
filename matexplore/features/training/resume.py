"""The state of a training run between epochs, and its file."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from matexplore.errors import InputError
from matexplore.features import tensorfile


@dataclass
class RunState:
    """`run` identifies the data and settings; `history` holds each finished epoch's figures."""

    run: str
    learner: torch.nn.Module
    optimizers: Sequence[torch.optim.Optimizer]
    generator: torch.Generator
    history: list[dict[str, float]] = field(default_factory=list)
    best: dict[str, Tensor] = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        """The content of a `.resume` file."""
        groups = {
            "best": self.best,
            "learner": self.learner.state_dict(),
            "generator": {"state": self.generator.get_state()},
        }
        for number, optimizer in enumerate(self.optimizers):
            for parameter, moments in optimizer.state_dict()["state"].items():
                groups[f"{number}.{parameter}"] = moments
        tensors: dict[str, Tensor] = {}
        for group, members in groups.items():
            tensors |= {f"{group}/{name}": tensor for name, tensor in members.items()}
        return tensorfile.pack("resume", tensors, {"run": self.run, "history": self.history})

    def restore(self, content: bytes, origin: object) -> None:
        """Go back to a state from `to_bytes`, if it is of this run; `origin` names it in errors."""
        tensors, settings = tensorfile.unpack("resume", content, origin)
        if settings["run"] != self.run:
            raise InputError(
                f"{origin}: belongs to an unfinished run with other data or settings, or of "
                "another release; repeat that run's command, or delete the file to start again"
            )
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            group, name = key.split("/")
            groups[group][name] = tensor
        self.history = settings["history"]
        self.best = groups.pop("best", {})
        self.learner.load_state_dict(groups.pop("learner"))
        self.generator.set_state(groups.pop("generator")["state"])
        for number, optimizer in enumerate(self.optimizers):
            prefix = f"{number}."
            keys = [key for key in groups if key.startswith(prefix)]
            moments = {int(key.removeprefix(prefix)): groups[key] for key in keys}
            optimizer.load_state_dict({**optimizer.state_dict(), "state": moments})
