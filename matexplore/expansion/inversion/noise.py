"""The noise models of Arnold 2010. Values are (..., structures); parameters broadcast with them."""

import math

import torch
from torch import Tensor

from matexplore import draws


def round_off(values: Tensor, alpha: float | Tensor) -> Tensor:
    """values: (..., structures), rounded to multiples of `alpha` (Arnold 2010, model R, Eq. 4)."""
    return alpha * torch.floor(values / alpha + 0.5)


def rounding_noise(alpha: float) -> float:
    """The standard deviation of the error that `round_off` adds (Arnold 2010, Eq. 14)."""
    return alpha / (2 * math.sqrt(3))


def saturate(values: Tensor, alpha: float | Tensor) -> Tensor:
    """values: (..., structures), pushed toward their lowest and highest.

    The larger `alpha` > 0, the further (Arnold 2010, model S, Eq. 5).
    """
    low, high = values.aminmax(dim=-1, keepdim=True)
    middle = (high + low) / 2
    half_range = (high - low) / 2
    alpha = torch.as_tensor(alpha, dtype=values.dtype, device=values.device)
    scaled = alpha * (values - middle) / half_range.where(half_range > 0, 1)
    return middle + half_range * scaled.tanh() / alpha.tanh()


def add_gaussian(values: Tensor, sigma: float | Tensor, generator: torch.Generator) -> Tensor:
    """values: (..., structures), plus normal noise of sd `sigma` (Arnold 2010, model G, Eq. 6)."""
    return values + sigma * draws.normal(values.shape, values, generator)
