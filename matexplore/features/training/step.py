"""One step of the optimisers, and its replay as a CUDA graph.

A step is some 900 small operations, which a GPU finishes faster than Python can ask for them.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from matexplore.features.cgcnn.batch import GraphBatch

_HEADROOM = 1.15  # the size of a padded batch, relative to the one that it is made for
_MOST_GRADIENT_NORM = 1.0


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
        # These are tensors, so that a replayed step reads their present values.
        self._rate = self._parameters[0].new_zeros(())
        self._weight = self._parameters[0].new_zeros(())
        self.loss = self._parameters[0].new_zeros(())
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = self._rate
        self._run = _Replay(self._descend) if is_replayed else self._descend

    def __call__(self, batch: GraphBatch, targets: Tensor, weight: float, rate: float) -> None:
        """Take one step at this learning `rate`. `weight` multiplies the sum of the losses."""
        self._rate.fill_(rate)
        self._weight.fill_(weight)
        self._run(batch, targets)

    def _descend(self, batch: GraphBatch, targets: Tensor) -> None:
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
        nn.utils.clip_grad_norm_(self._parameters, _MOST_GRADIENT_NORM, foreach=True)
        for optimizer in self._optimizers:
            optimizer.step()
            optimizer.zero_grad()


class _Replay:
    """Records `work` on a padded batch, and again whenever a later one does not fit in that."""

    def __init__(self, work: Callable[[GraphBatch, Tensor], None]) -> None:
        self._work = work
        self._graph = torch.cuda.CUDAGraph()
        self._padded: Padded | None = None

    def __call__(self, batch: GraphBatch, targets: Tensor) -> None:
        with torch.cuda.device_of(targets):
            if self._padded and self._padded.load_if_fits(batch, targets):
                self._graph.replay()
                return
            padded = Padded(batch, targets, earlier=self._padded)
            self._padded = padded
            self._graph = torch.cuda.CUDAGraph()
            usual = torch.cuda.current_stream()
            side = torch.cuda.Stream()
            side.wait_stream(usual)
            with torch.cuda.stream(side):  # the step itself, since recording runs nothing
                self._work(padded.batch, padded.targets)
            with torch.cuda.graph(self._graph, stream=side, capture_error_mode="thread_local"):
                self._work(padded.batch, padded.targets)
            usual.wait_stream(side)


class Padded:
    """A batch in tensors of fixed size, with room for any that fitted the `earlier` ones.

    The spare nodes make up graphs without labels. The spare edges have no node as their centre.
    """

    batch: GraphBatch
    targets: Tensor

    def __init__(self, batch: GraphBatch, targets: Tensor, earlier: "Padded | None" = None) -> None:
        graphs = max(len(targets) + 1, len(earlier.targets) if earlier else 0)
        tensors = {}
        spare_graphs = graphs - len(targets)
        for name, tensor in batch._asdict().items():
            if name == "ptr":
                size = graphs + 1
            else:
                least = getattr(earlier.batch, name).shape[-1] if earlier else 0
                size = max(int(_HEADROOM * tensor.shape[-1]) + spare_graphs, least)
            tensors[name] = tensor.new_zeros(*tensor.shape[:-1], size)
        self.batch = GraphBatch(**tensors)
        self.targets = targets.new_empty(graphs, targets.shape[1])
        self.load_if_fits(batch, targets)

    def load_if_fits(self, batch: GraphBatch, targets: Tensor) -> bool:
        """Copy the batch and its targets in if they fit, and return whether they do."""
        padded = self.batch
        count = len(targets)
        nodes = len(batch.batch)
        spare_graphs = len(self.targets) - count
        spare_nodes = len(padded.batch) - nodes
        pairs = list(zip(padded, batch, strict=True))
        if not 0 < spare_graphs <= spare_nodes:  # each spare graph needs a node
            return False
        if any(buffer.numel() < tensor.numel() for buffer, tensor in pairs):
            return False
        fillers = {"multiplicity": 1, "edge_index": len(padded.batch), "batch": count}
        for name, (buffer, tensor) in zip(GraphBatch._fields, pairs, strict=True):
            buffer[..., : tensor.shape[-1]] = tensor
            buffer[..., tensor.shape[-1] :] = fillers.get(name, 0)
        padded.batch[nodes:] += torch.arange(spare_nodes, device=targets.device) % spare_graphs
        self.targets[:count] = targets
        self.targets[count:] = torch.nan
        return True
