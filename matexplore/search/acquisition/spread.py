"""The first picks, before a model of the goal can steer."""

import math

import torch

from matexplore import draws
from matexplore.search.acquisition.batch import finite, lowest
from matexplore.search.outcome_models import Models

_TYPICAL = 0.98  # of the pool; the farthest points would all be freaks that say little of the rest


def spread_out(models: Models, count: int, generator: torch.Generator) -> list[int]:
    """Each pick has the largest product of its chance of feasibility and its distance from all that
    is tried, pending or picked before it. Ties are broken at random.
    """
    problem = models.problem
    x = problem.space.features
    radius = x.norm(dim=-1)
    is_typical = radius <= radius.kthvalue(math.ceil(_TYPICAL * len(x))).values
    distances = torch.full_like(radius, 2 * float(radius.max()) + 1)
    for row in torch.cat([problem.tried, problem.pending]).unique():
        distances = distances.minimum((x - x[row]).norm(dim=-1))
    log_weights = models.log_weight(torch.arange(len(x), device=x.device))
    shuffle = draws.uniform((len(x),), x, generator)

    available = problem.available.clone()
    picks = []
    for _ in range(count):
        eligible = available & is_typical if (available & is_typical).any() else available
        scores = finite(distances.log() + log_weights)
        (pick,) = lowest(shuffle, allowed=eligible & (scores == scores[eligible].max()), count=1)
        picks.append(pick)
        available[pick] = False
        distances = distances.minimum((x - x[pick]).norm(dim=-1))
    return picks
