"""Log expected improvement toward a goal, in closed form (after Ament et al. 2023).

With h(z) = z Phi(z) + phi(z), the expected value of max(y - c, 0) is sd h((mean - c) / sd).
Improvement toward a target or window is a trapezoid in y, which is a sum of four such ramps.
"""

import math

import torch
from torch import Tensor

from matexplore.search.goals import Goal
from matexplore.search.models.marginals import FAR, Marginals, log_chance_between

_NODES = 4096
_MOST_CELLS = 256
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


def log_gain_on_grid(
    goal: Goal, best: float, forecast: Marginals, own: Tensor, is_chance: bool = False
) -> Tensor:
    """(candidates,): log E[max(best - loss, 0)] for any goal; or the log chance of a lower loss.

    The loss is worked out once, on a grid around the measured values own: (n,). Neighbouring nodes
    that improve on `best` are joined into cells, whose probabilities are exact.
    """
    low, high = (float(end) for end in own.aminmax())
    unit = (high - low) / 2 or float(forecast.sd.max())
    edges = (low + high) / 2 + unit * torch.linspace(-4, 4, _NODES + 1).to(own).sinh()
    losses = goal.losses(forecast.warp.inverse((edges[1:] + edges[:-1]) / 2))
    gains = (best - losses).nan_to_num(0.0, posinf=1.0).clamp(min=0)
    if not (is_chance or gains.any()):  # after a perfect hit, the chance of another
        gains = (losses <= losses.min()).to(losses)
    (nodes,) = gains.nonzero(as_tuple=True)
    if not len(nodes):
        return torch.full_like(forecast.mean, -torch.inf)
    is_first = nodes.diff(prepend=nodes[:1] - 2) > 1
    if not is_chance:
        is_first[:: len(nodes) // _MOST_CELLS + 1] = True
    (starts,) = is_first.nonzero(as_tuple=True)
    sizes = starts.diff(append=starts.new_tensor([len(nodes)]))
    sums = gains.new_zeros(len(starts)).index_add_(0, is_first.cumsum(0) - 1, gains[nodes])
    log_gains = torch.zeros_like(sums) if is_chance else (sums / sizes).log()
    edges[0] = -FAR
    edges[-1] = FAR
    ends = edges[nodes[starts]], edges[nodes[starts] + sizes]
    chunks = zip(forecast.mean[:, None].split(1024), forecast.sd[:, None].split(1024), strict=True)
    return torch.cat([(log_chance_between(*ends, *c) + log_gains).logsumexp(1) for c in chunks])


def _log_h(z: Tensor) -> Tensor:
    body = z.clamp(min=-1)
    tail = z.clamp(max=-1)
    direct = body * torch.special.ndtr(body) + (-(body**2) / 2).exp() / math.sqrt(2 * math.pi)
    # In the tail h / phi = 1 + z Phi / phi, which cancels down to its asymptote 1 / z^2.
    near = tail.clamp(min=-1e4)
    ratio = 1 + near * math.sqrt(math.pi / 2) * torch.special.erfcx(-near / math.sqrt(2))
    log_ratio: Tensor = ratio.log() - 2 * (tail / near).log()
    return torch.where(z > -1, direct.log(), log_ratio - (tail**2 + math.log(2 * math.pi)) / 2)
