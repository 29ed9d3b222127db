"""The first picks, before a model of the goal can steer."""

import math

import torch
from torch import Tensor

from matexplore import draws
from matexplore.search.acquisition.batch import finite, lowest
from matexplore.search.outcome_models import Models

_TYPICAL = 0.98  # of the pool; the farthest points would all be freaks that say little of the rest
_REFERENCES = 512  # points that stand for the space
_LEAST_WEIGHT = math.log(0.3)  # of a pick, beside the highest of any candidate
_TRIES = 64  # candidates for each pick; with all of them, every first pick would be the centre


def spread_out(models: Models, count: int, generator: torch.Generator) -> list[int]:
    """Each pick has the largest product of its chance of feasibility and its distance from all that
    is tried, pending or picked before it. Ties are broken at random.

    In a search space the farthest points would all be corners, so there the picks fill it evenly.
    """
    problem = models.problem
    if problem.space.is_open:
        return _filling(models, count, generator)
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


def _filling(models: Models, count: int, generator: torch.Generator) -> list[int]:
    """Greedy support points (Mak and Joseph 2018). With n points so far, each pick has the least

        (n + 1) * its mean distance from the space - the sum of its distances from those points.

    The distance is a sum over the settings, so that each setting is covered evenly too.
    """
    problem = models.problem
    x = problem.space.features
    every = torch.arange(len(x), device=x.device)
    log_weights = finite(models.log_weight(every))
    references = every[problem.typical][:_REFERENCES]

    def distances(rows: Tensor, others: Tensor) -> Tensor:
        along = torch.cdist(x[rows], x[others], p=1) / math.sqrt(x.shape[1])
        return along + torch.cdist(x[rows], x[others])

    from_space = distances(every, references) @ log_weights[references].softmax(0)
    taken = torch.cat([problem.tried, problem.pending]).unique()
    from_taken = distances(every, taken).sum(1)
    available = problem.available.clone()
    picks: list[int] = []
    for number in range(len(taken), len(taken) + count):
        eligible = available & (log_weights >= log_weights[available].max() + _LEAST_WEIGHT)
        tried = lowest(
            draws.uniform((len(x),), x, generator), eligible, min(_TRIES * (number + 1), len(x))
        )
        costs = ((number + 1) * from_space - from_taken).masked_fill(~eligible, torch.inf)
        picks.append(tried[int(costs[problem.tensor(tried)].argmin())])
        available[picks[-1]] = False
        from_taken += distances(every, problem.tensor(picks[-1:]))[:, 0]
    return picks
