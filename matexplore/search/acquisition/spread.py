"""The first picks, before a model of the goal can steer."""

import math

import torch
from torch import Tensor

from matexplore import draws
from matexplore.search.acquisition.batch import finite, lowest
from matexplore.search.outcome_models import Models

_TYPICAL = 0.98  # of the pool; the farthest points would be outliers that say little of the rest
_REFERENCES = 512  # points that stand for the space
_LEAST_LOG_WEIGHT = math.log(0.3)  # of a pick, beside the highest of any candidate
_TRIES = 64  # candidates for each pick; with all of them, every first pick would be the centre


def spread_out(models: Models, count: int, generator: torch.Generator) -> list[int]:
    """Pick `count` rows that lie far apart.

    Each pick has the largest product of its chance of feasibility and its distance from all that
    is tried, pending or picked before it. Ties are broken at random.

    In a search space the farthest points would all be corners, so there the picks fill it evenly.
    """
    problem = models.problem
    if problem.space.is_open:
        return _space_filling(models, count, generator)
    x = problem.space.features
    radius = x.norm(dim=-1)
    is_typical = radius <= radius.kthvalue(math.ceil(_TYPICAL * len(x))).values
    distances = torch.full_like(radius, 2 * float(radius.max()) + 1)
    for row in torch.cat([problem.tried, problem.pending]).unique():
        distances = distances.minimum((x - x[row]).norm(dim=-1))
    log_weights = models.log_weight(torch.arange(len(x), device=x.device))
    tie_breakers = draws.uniform((len(x),), x, generator)

    available = problem.available.clone()
    picks = []
    for _ in range(count):
        eligible = available & is_typical
        if not eligible.any():
            eligible = available
        scores = finite(distances.log() + log_weights)
        is_best = eligible & (scores == scores[eligible].max())
        (pick,) = lowest(tie_breakers, allowed=is_best, count=1)
        picks.append(pick)
        available[pick] = False
        distances = distances.minimum((x - x[pick]).norm(dim=-1))
    return picks


def _space_filling(models: Models, count: int, generator: torch.Generator) -> list[int]:
    """Greedy support points (Mak and Joseph 2018). With n points so far, each pick has the least

        (n + 1) * its mean distance from the space - the sum of its distances from those points.

    The distance is a sum over the settings, so that each setting is covered evenly too.
    """
    problem = models.problem
    x = problem.space.features
    all_rows = torch.arange(len(x), device=x.device)
    log_weights = finite(models.log_weight(all_rows))
    references = all_rows[problem.typical][:_REFERENCES]

    def distances(rows: Tensor, others: Tensor) -> Tensor:
        manhattan = torch.cdist(x[rows], x[others], p=1) / math.sqrt(x.shape[1])
        return manhattan + torch.cdist(x[rows], x[others])

    from_space = distances(all_rows, references) @ log_weights[references].softmax(0)
    taken = torch.cat([problem.tried, problem.pending]).unique()
    from_taken = distances(all_rows, taken).sum(1)
    available = problem.available.clone()
    picks: list[int] = []
    for n in range(len(taken), len(taken) + count):
        eligible = available & (log_weights >= log_weights[available].max() + _LEAST_LOG_WEIGHT)
        random_keys = draws.uniform((len(x),), x, generator)
        sampled = lowest(random_keys, allowed=eligible, count=min(_TRIES * (n + 1), len(x)))
        costs = ((n + 1) * from_space - from_taken).masked_fill(~eligible, torch.inf)
        pick = sampled[int(costs[problem.tensor(sampled)].argmin())]
        picks.append(pick)
        available[pick] = False
        from_taken += distances(all_rows, problem.tensor([pick]))[:, 0]
    return picks
