"""Muon (Jordan et al. 2024): momentum whose singular values are all set to about one.

torch's own version takes one matrix at a time in bfloat16, and on a CPU that only emulates that, a
step takes over ten times as long. Here matrices of one shape go through one batched product, in
their own precision. The two are tested to agree.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.95
_QUINTIC = (3.4445, -4.775, 2.0315)  # of the step x <- a x + (b G + c G^2) x, with G = x x^T
_ADAMW_RMS = 0.2  # the root-mean-square size of an entry of AdamW's step


class Muon(torch.optim.Optimizer):
    """Steps are scaled to the size of AdamW's (Liu et al. 2025), so the two can share a rate."""

    def __init__(self, matrices: Iterable[Tensor], weight_decay: float) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        groups = [{"params": group} for group in by_shape.values()]
        super().__init__(groups, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices = group["params"]
            rate = group["lr"]
            gradient = torch.stack([matrix.grad for matrix in matrices])
            state = self.state[matrices[0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradient)
            momentum = state["momentum"].mul_(_MOMENTUM).add_(gradient)  # in place, for replays
            steps = orthogonalize(gradient.add_(momentum, alpha=_MOMENTUM))
            size = _ADAMW_RMS * max(steps.shape[1:]) ** 0.5
            torch._foreach_mul_(matrices, 1 - rate * group["weight_decay"])
            torch._foreach_sub_(matrices, (rate * size * steps).contiguous().unbind())


def orthogonalize(x: Tensor) -> Tensor:
    """Roughly U V^T for each U S V^T in x: (matrices, n, m), by five Newton-Schulz steps."""
    if x.shape[1] > x.shape[2]:
        return orthogonalize(x.mT).mT
    a, b, c = _QUINTIC
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)  # b G + c G^2
        x = torch.baddbmm(x, polynomial, x, beta=a)
    return x
