"""One step of the optimisers, and its replay as a CUDA graph.

A step is some 900 small operations, which a card finishes faster than Python can ask for them.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from matexplore.features.cgcnn.batch import Cut

_HEADROOM = 1.15


class Step:
    """`model` gives each graph's loss. With `is_replayed`, it must run the edge sum's kernel.

    `loss` adds up the steps' weighted losses, on the device.
    """

    def __init__(
        self, model: nn.Module, optimizers: Sequence[torch.optim.Optimizer], is_replayed: bool
    ) -> None:
        self._model = model
        self._optimizers = optimizers
        self._parameters = list(model.parameters())
        self._rate, self._weight = (self._parameters[0].new_zeros(()) for _ in range(2))
        self.loss = self._parameters[0].new_zeros(())
        for group in (group for optimizer in optimizers for group in optimizer.param_groups):
            group["lr"] = self._rate
        self._run = _Replay(self._descend) if is_replayed else self._descend

    def __call__(self, batch: Cut, targets: Tensor, weight: float, rate: float) -> None:
        """`weight` multiplies the sum of the losses."""
        self._rate.fill_(rate)
        self._weight.fill_(weight)
        self._run(batch, targets)

    def _descend(self, batch: Cut, targets: Tensor) -> None:
        if isinstance(self._run, _Replay):
            # A result that the caller still holds ties the parameters to a stream that cannot be
            # recorded, so the gradient goes through new leaves on the same memory.
            leaves = {k: p.detach().requires_grad_() for k, p in self._model.named_parameters()}
            losses = torch.func.functional_call(self._model, leaves, (batch, targets))
            loss = self._weight * losses.sum()
            loss.backward()
            for parameter, leaf in zip(self._parameters, leaves.values(), strict=True):
                parameter.grad = leaf.grad
        else:
            loss = self._weight * self._model(batch, targets).sum()
            loss.backward()
        self.loss += loss.detach()
        nn.utils.clip_grad_norm_(self._parameters, 1.0, foreach=True)
        for optimizer in self._optimizers:
            optimizer.step()
            optimizer.zero_grad()


class _Replay:
    """Records `work` on a padded batch, and again whenever a later one does not fit in that."""

    def __init__(self, work: Callable[[Cut, Tensor], None]) -> None:
        self._work = work
        self._graph = torch.cuda.CUDAGraph()
        self._padded: Padded | None = None

    def __call__(self, batch: Cut, targets: Tensor) -> None:
        with torch.cuda.device_of(targets):
            if self._padded and self._padded.takes(batch, targets):
                self._graph.replay()
                return
            self._padded = padded = Padded(batch, targets, self._padded)
            self._graph = torch.cuda.CUDAGraph()
            usual = torch.cuda.current_stream()
            (side := torch.cuda.Stream()).wait_stream(usual)
            with torch.cuda.stream(side):  # the step itself, since recording runs nothing
                self._work(padded.batch, padded.targets)
            with torch.cuda.graph(self._graph, stream=side, capture_error_mode="thread_local"):
                self._work(padded.batch, padded.targets)
            usual.wait_stream(side)


class Padded:
    """A batch in tensors of fixed size, with room for any that fitted the `earlier` ones.

    The spare nodes make up graphs without labels. The spare edges have no node as their centre.
    """

    batch: Cut
    targets: Tensor

    def __init__(self, batch: Cut, targets: Tensor, earlier: "Padded | None" = None) -> None:
        graphs = max(len(targets) + 1, len(earlier.targets) if earlier else 0)
        tensors = {}
        for name, own in batch._asdict().items():
            least = getattr(earlier.batch, name).shape[-1] if earlier else 0
            size = max(int(_HEADROOM * own.shape[-1]) + graphs - len(targets), least)
            tensors[name] = own.new_zeros(*own.shape[:-1], graphs + 1 if name == "ptr" else size)
        self.batch = Cut(**tensors)
        self.targets = targets.new_empty(graphs, targets.shape[1])
        self.takes(batch, targets)

    def takes(self, batch: Cut, targets: Tensor) -> bool:
        """Copy them in, if they fit."""
        held = self.batch
        count = len(targets)
        nodes = len(batch.batch)
        spare_graphs = len(self.targets) - count
        spare_nodes = len(held.batch) - nodes
        pairs = list(zip(held, batch, strict=True))
        if not 0 < spare_graphs <= spare_nodes or any(a.numel() < b.numel() for a, b in pairs):
            return False
        fillers = {"multiplicity": 1, "edge_index": len(held.batch), "batch": count}
        for name, (whole, own) in zip(Cut._fields, pairs, strict=True):
            whole[..., : own.shape[-1]] = own
            whole[..., own.shape[-1] :] = fillers.get(name, 0)
        held.batch[nodes:] += torch.arange(spare_nodes, device=targets.device) % spare_graphs
        self.targets[:count], self.targets[count:] = targets, torch.nan
        return True
