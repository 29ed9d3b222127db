"""Batches whose candidates all share one setting, such as the temperature of a furnace."""

from collections.abc import Callable

import torch
from torch import Tensor

from matexplore.search.choice import Choice
from matexplore.search.problem import Problem

_MOST_VOTERS = 48


def with_one_setting(
    choose: Callable[[Problem, int], Choice], problem: Problem, groups: Tensor, count: int
) -> Choice:
    """`count` picks from one group, or all that the fullest has left. groups: (candidates,)

    The method first picks a few batches freely. Each pick votes for its group, the earlier the
    more.
    """
    sizes = torch.bincount(groups[problem.available], minlength=int(groups.max()) + 1)
    count = min(count, int(sizes.max()))
    eligible = problem.within(sizes[groups] >= count)
    voters = problem.tensor(
        choose(eligible, min(4 * count, _MOST_VOTERS, int(eligible.available.sum()))).rows
    )
    votes = 1 / torch.arange(count, count + len(voters), device=voters.device)
    return choose(problem.within(groups == torch.bincount(groups[voters], votes).argmax()), count)
