"""Stationary kernels on inputs that are already scaled to unit lengths."""

from typing import Any

import torch
from torch import Tensor


def rbf(a: Tensor, b: Tensor) -> Tensor:
    """(n, m), from a: (n, d) and b: (m, d)."""
    # The floor keeps denormals away.
    return _squared_distances(a, b, -0.5).clamp_(min=-60).exp_()


def matern52(a: Tensor, b: Tensor) -> Tensor:
    """(n, m), from a: (n, d) and b: (m, d)."""
    kernel: Tensor = _Matern52.apply(_squared_distances(a, b, 5))
    return kernel


def _squared_distances(a: Tensor, b: Tensor, factor: float) -> Tensor:
    """(n, m): `factor` times the squared distances, out of one matrix product."""
    left, right = (x.square().sum(-1, keepdim=True) for x in (a, b))
    a = factor * torch.cat([-2 * a, left, torch.ones_like(left)], dim=-1)
    return a @ torch.cat([b, torch.ones_like(right), right], dim=-1).T


class _Matern52(torch.autograd.Function):
    """(1 + r + r^2 / 3) exp(-r) as a function of r^2, with few passes over the matrix."""

    @staticmethod
    def forward(context: Any, squared: Tensor) -> Tensor:
        distance = squared.clamp(min=0, max=3600).sqrt_()
        decay = distance.neg().exp_()
        first = distance.add_(1).mul_(decay)
        context.save_for_backward(first)
        return decay.mul_(squared).div_(3).add_(first)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        slope: Tensor = gradient * context.saved_tensors[0] / -6
        return slope
