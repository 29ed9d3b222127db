"""Batches whose candidates all share one setting, such as the temperature of a furnace."""

from collections.abc import Callable

import torch
from torch import Tensor

from matexplore.search.choice import Choice
from matexplore.search.problem import Problem

_MORE_VOTERS = 2  # than picks; few, since some BoTorch functions take twice as long with each
_MOST_VOTERS = 48  # later picks say little more
_LEAST_CHANCE = 1e-3  # so that the order decides where no pick has any


def with_one_setting(
    choose: Callable[[Problem, int], Choice], problem: Problem, groups: Tensor, count: int
) -> Choice:
    """`count` picks from one group, or all that the fullest has left. groups: (candidates,)

    The method first picks a batch freely. Each pick votes for its group, the more the
    earlier it comes and the higher its chance is.
    """
    sizes = torch.bincount(groups[problem.available], minlength=int(groups.max()) + 1)
    count = min(count, int(sizes.max()))
    eligible = problem.within(sizes[groups] >= count)
    voter_count = min(count + _MORE_VOTERS, _MOST_VOTERS, int(eligible.available.sum()))
    free = choose(eligible, voter_count)
    voters = problem.tensor(free.rows)
    votes = 1 / torch.arange(count, count + len(voters), device=voters.device)
    if free.prediction is not None:
        votes = votes * (free.prediction.chance.nan_to_num() + _LEAST_CHANCE)
    winner = torch.bincount(groups[voters], weights=votes).argmax()
    return choose(problem.within(groups == winner), count)
