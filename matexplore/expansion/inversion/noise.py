"""The noise models of Arnold 2010. Values are (..., structures); parameters broadcast with them."""

import math

import torch
from torch import Tensor

from matexplore import draws


def round_off(values: Tensor, alpha: float | Tensor) -> Tensor:
    """R, Eq. 4: the nearest multiple of `alpha`."""
    return alpha * torch.floor(values / alpha + 0.5)


def rounding_noise(alpha: float) -> float:
    """Eq. 14: the standard deviation of the error that `round_off` adds."""
    return alpha / (2 * math.sqrt(3))


def saturate(values: Tensor, alpha: float | Tensor) -> Tensor:
    """S, Eq. 5: pushed toward their lowest and highest, the more so the larger `alpha` > 0."""
    low, high = values.aminmax(dim=-1, keepdim=True)
    middle, half = (high + low) / 2, (high - low) / 2
    alpha = torch.as_tensor(alpha, dtype=values.dtype, device=values.device)
    return (
        middle + half * (alpha * (values - middle) / half.where(half > 0, 1)).tanh() / alpha.tanh()
    )


def add_gaussian(values: Tensor, sigma: float | Tensor, generator: torch.Generator) -> Tensor:
    """G, Eqs. 6 and 7."""
    return values + sigma * draws.normal(values.shape, values, generator)
