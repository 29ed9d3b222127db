"""Log expected improvement toward a goal, in closed form (after Ament et al. 2023).

With h(z) = z Phi(z) + phi(z), the expected value of max(y - c, 0) is sd h((mean - c) / sd).
Improvement toward a target or window is a trapezoid in y, which is a sum of four such ramps.
"""

import math

import torch
from torch import Tensor

from matexplore.search.goals import Goal
from matexplore.search.models.marginals import FAR, Marginals, log_chance_between

_NODES = 4096  # of the grid on which a user's loss is evaluated
_MOST_CELLS = 256  # into which a long run of improving nodes is cut
_CHUNK = 1024  # candidates whose probabilities of all cells are held at once
# After a hit nothing can improve, and every score would be zero. As the best distance shrinks,
# the ranking tends to that by the chance of another hit; a floor on it gives that ranking.
_CLOSEST = 1e-4


def log_gain_above(bar: Tensor | float, mean: Tensor, sd: Tensor) -> Tensor:
    """log E[max(y - bar, 0)] for y ~ N(mean, sd^2). mean, sd: (candidates,)"""
    return sd.log() + _log_h((mean - bar) / sd)


def log_gain_toward(low: float, high: float, mean: Tensor, sd: Tensor, distance: float) -> Tensor:
    """log E[max(distance - d(y), 0)] for y ~ N(mean, sd^2); d is the distance from [low, high]."""
    ramp_width = max(distance, _CLOSEST * float(sd.max())) / sd
    # Mirrored so that the mean lies below the middle: the first ramp is then the largest, and
    # the sum cancels least.
    near = torch.minimum(mean - low, high - mean) / sd
    far = near - (high - low) / sd
    log_first_ramp = _log_h(near + ramp_width)
    inner, outer, last = ((_log_h(z) - log_first_ramp).exp() for z in (near, far, far - ramp_width))
    share = (1 - inner - outer + last).clamp(min=torch.finfo(sd.dtype).eps)
    return sd.log() + log_first_ramp + share.log()


def log_gain_on_grid(
    goal: Goal, best: float, forecast: Marginals, measured: Tensor, is_chance: bool = False
) -> Tensor:
    """(candidates,): log E[max(best - loss, 0)] for any goal; or the log chance of a lower loss.

    The loss is worked out once, on a grid around the values measured: (n,). Neighbouring nodes
    that improve on `best` are joined into cells, whose probabilities are exact.
    """
    edges = _grid_edges(measured, forecast)
    losses = goal.losses(forecast.warp.inverse((edges[1:] + edges[:-1]) / 2))
    gains = (best - losses).nan_to_num(0.0, posinf=1.0).clamp(min=0)
    if not (is_chance or gains.any()):  # after a perfect hit, the chance of another
        gains = (losses <= losses.min()).to(losses)
    (improving,) = gains.nonzero(as_tuple=True)
    if not len(improving):
        return torch.full_like(forecast.mean, -torch.inf)

    begins_cell = improving.diff(prepend=improving[:1] - 2) > 1  # the first, and any after a gap
    if not is_chance:  # the gain varies along a run of nodes, so that is cut up too
        begins_cell[:: len(improving) // _MOST_CELLS + 1] = True
    (starts,) = begins_cell.nonzero(as_tuple=True)
    sizes = starts.diff(append=starts.new_tensor([len(improving)]))
    cell_of_node = begins_cell.cumsum(0) - 1
    gain_sums = gains.new_zeros(len(starts)).index_add_(0, cell_of_node, gains[improving])
    log_gains = torch.zeros_like(gain_sums) if is_chance else (gain_sums / sizes).log()

    edges[0] = -FAR
    edges[-1] = FAR
    cell_lows = edges[improving[starts]]
    cell_highs = edges[improving[starts] + sizes]
    parts = []
    for mean, sd in zip(forecast.mean.split(_CHUNK), forecast.sd.split(_CHUNK), strict=True):
        log_chances = log_chance_between(cell_lows, cell_highs, mean[:, None], sd[:, None])
        parts.append((log_chances + log_gains).logsumexp(1))
    return torch.cat(parts)


def _grid_edges(measured: Tensor, forecast: Marginals) -> Tensor:
    """(nodes + 1,): edges that lie close among the measured values, and ever wider beyond them."""
    low, high = (float(end) for end in measured.aminmax())
    half_range = (high - low) / 2 or float(forecast.sd.max())
    return (low + high) / 2 + half_range * torch.linspace(-4, 4, _NODES + 1).to(measured).sinh()


def _log_h(z: Tensor) -> Tensor:
    """log(z Phi(z) + phi(z)), which keeps its digits however far z lies below zero."""
    body = z.clamp(min=-1)
    tail = z.clamp(max=-1)
    direct = body * torch.special.ndtr(body) + (-(body**2) / 2).exp() / math.sqrt(2 * math.pi)
    # In the tail h / phi = 1 + z Phi / phi, which cancels down to its asymptote 1 / z^2.
    near = tail.clamp(min=-1e4)
    ratio = 1 + near * math.sqrt(math.pi / 2) * torch.special.erfcx(-near / math.sqrt(2))
    log_ratio: Tensor = ratio.log() - 2 * (tail / near).log()
    return torch.where(z > -1, direct.log(), log_ratio - (tail**2 + math.log(2 * math.pi)) / 2)
