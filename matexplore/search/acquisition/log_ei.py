"""Log expected improvement toward a goal, in closed form (after Ament et al. 2023).

With h(z) = z Phi(z) + phi(z), the expected value of max(y - c, 0) is sd h((mean - c) / sd).
Improvement toward a target or window is a trapezoid in y, which is a sum of four such ramps.
"""

import math

import torch
from torch import Tensor

# After a hit nothing can improve, and every score would be zero. As the best distance shrinks,
# the ranking tends to that by the chance of another hit; a floor on it gives that ranking.
_CLOSEST = 1e-4


def log_gain_above(bar: Tensor | float, mean: Tensor, sd: Tensor) -> Tensor:
    """log E[max(y - bar, 0)] for y ~ N(mean, sd^2). mean, sd: (candidates,)"""
    return sd.log() + _log_h((mean - bar) / sd)


def log_gain_toward(low: float, high: float, mean: Tensor, sd: Tensor, distance: float) -> Tensor:
    """log E[max(distance - that of y from the range low to high, 0)] for y ~ N(mean, sd^2)."""
    slope = max(distance, _CLOSEST * float(sd.max())) / sd
    # Mirrored so that the mean lies below the middle: the first ramp is then the largest, and
    # the sum cancels least.
    near = torch.minimum(mean - low, high - mean) / sd
    far = near - (high - low) / sd
    lead = _log_h(near + slope)
    inner, outer, last = ((_log_h(z) - lead).exp() for z in (near, far, far - slope))
    share = (1 - inner - outer + last).clamp(min=torch.finfo(sd.dtype).eps)
    return sd.log() + lead + share.log()


def _log_h(z: Tensor) -> Tensor:
    body, tail = z.clamp(min=-1), z.clamp(max=-1)
    direct = body * torch.special.ndtr(body) + (-(body**2) / 2).exp() / math.sqrt(2 * math.pi)
    # In the tail h / phi = 1 + z Phi / phi, which cancels down to its asymptote 1 / z^2.
    near = tail.clamp(min=-1e4)
    ratio = 1 + near * math.sqrt(math.pi / 2) * torch.special.erfcx(-near / math.sqrt(2))
    log_ratio: Tensor = ratio.log() - 2 * (tail / near).log()
    return torch.where(z > -1, direct.log(), log_ratio - (tail**2 + math.log(2 * math.pi)) / 2)
