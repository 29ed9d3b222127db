"""Stationary kernels on inputs that are already scaled to unit lengths."""

import torch
from torch import Tensor


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """(n, m), from a: (n, d) and b: (m, d)."""
    norms = a.square().sum(-1, keepdim=True) + b.square().sum(-1)
    return torch.addmm(norms, a, b.T, alpha=-2).clamp(min=1e-30)


def rbf(a: Tensor, b: Tensor) -> Tensor:
    """(n, m), from a: (n, d) and b: (m, d)."""
    # The exponent comes out of one matrix product, and its floor keeps denormals away.
    left, right = (-x.square().sum(-1, keepdim=True) / 2 for x in (a, b))
    a = torch.cat([a, left, torch.ones_like(left)], dim=-1)
    b = torch.cat([b, torch.ones_like(right), right], dim=-1)
    return (a @ b.T).clamp_(min=-60).exp_()


def matern52(a: Tensor, b: Tensor) -> Tensor:
    """(n, m), from a: (n, d) and b: (m, d)."""
    squared = 5 * squared_distances(a, b)
    distance = squared.sqrt()
    return (1 + distance + squared / 3) * (-distance).exp()
