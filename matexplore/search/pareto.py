"""Pareto fronts, and the boxes that fill what they leave undominated. Needs no torch."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from operator import le
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from numpy import ndarray

K = TypeVar("K")

MAX_GOALS = 6
# By the number of goals, since the number of boxes grows as a power of that of the members.
_MOST_MEMBERS = {1: 1, 2: 400, 3: 120, 4: 50, 5: 30, 6: 20}


def front(losses: Mapping[K, Sequence[float]]) -> list[K]:
    """The keys whose losses no other's beat, best in the first loss first. Ties all stay."""
    kept: list[tuple[K, tuple[float, ...]]] = []
    for key, own in sorted(((k, tuple(x)) for k, x in losses.items()), key=lambda pair: pair[1]):
        if not any(other != own and all(map(le, other, own)) for _, other in kept):
            kept.append((key, own))
    return [key for key, _ in kept]


def thinned_front(points: ndarray) -> ndarray:
    """The distinct points: (any, goals) that none dominates; if many, an even share of them.

    More is better.
    """
    import numpy as np

    members = []
    left = points[np.lexsort(-points.T[::-1])]
    while len(left):
        members.append(left[0])
        left = left[(left > left[0]).any(1)]
    step = math.ceil(len(members) / _MOST_MEMBERS[points.shape[1]])
    return np.reshape(members[:: max(step, 1)], (-1, points.shape[1]))


def open_boxes(merits: ndarray, reference: ndarray) -> tuple[ndarray, ndarray]:
    """The lower and upper corners, each (boxes, goals), of all above `reference`: (goals,) that
    none of merits: (points, goals) dominates. More is better.

    BoTorch's partitioning gives the same region, but takes longer to load than a suggestion takes.
    """
    import numpy as np

    low = reference[None].astype(float)
    high = np.full_like(low, np.inf)
    left = merits[np.lexsort(-merits.T[::-1])]
    while len(left):
        point = left[0]
        left = left[(left > point).any(1)]  # those that it dominates change nothing
        is_hit = (low < point).all(1)
        lows = [low[~is_hit]]
        highs = [high[~is_hit]]
        bottom = low[is_hit]
        top = high[is_hit]
        for goal, level in enumerate(point):  # what sticks out in this goal, and in none before
            is_out = top[:, goal] > level
            lows.append(bottom[is_out])
            highs.append(top[is_out])
            lows[-1][:, goal], top[is_out, goal] = level, level
        low = np.vstack(lows)
        high = np.vstack(highs)
    return low, high


def hypervolume(merits: ndarray, reference: ndarray) -> float:
    """What merits: (points, goals) dominate above reference: (goals,)."""
    import numpy as np

    if not len(merits := merits[(merits > reference).all(1)]):
        return 0.0
    low, high = open_boxes(merits, reference)
    top = merits.max(0)
    return float(math.prod(top - reference) - (np.minimum(high, top) - low).prod(1).sum())
