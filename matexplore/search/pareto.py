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
    """The keys whose losses no other's dominate, best in the first loss first. Ties all stay."""
    points = {key: tuple(point) for key, point in losses.items()}
    kept: list[K] = []
    for key in sorted(points, key=lambda key: points[key]):
        if not any(_dominates(points[member], points[key]) for member in kept):
            kept.append(key)
    return kept


def _dominates(losses: tuple[float, ...], other: tuple[float, ...]) -> bool:
    return losses != other and all(map(le, losses, other))


def _best_first(points: ndarray) -> ndarray:
    """points: (any, goals) in falling order of the first goal, with ties broken by the next."""
    import numpy as np

    return points[np.lexsort(-points.T[::-1])]


def thinned_front(points: ndarray) -> ndarray:
    """The distinct points: (any, goals) that none dominates; if many, an even share of them.

    More is better.
    """
    import numpy as np

    members = []
    remaining = _best_first(points)
    while len(remaining):
        members.append(remaining[0])
        remaining = remaining[(remaining > remaining[0]).any(1)]
    step = math.ceil(len(members) / _MOST_MEMBERS[points.shape[1]])
    return np.reshape(members[:: max(step, 1)], (-1, points.shape[1]))


def open_boxes(points: ndarray, reference: ndarray) -> tuple[ndarray, ndarray]:
    """Boxes that fill the region above reference: (goals,) that no point dominates.

    points: (any, goals); more is better. Returns the lower and upper corners, each (boxes, goals).
    BoTorch's partitioning gives the same region, but takes longer to load than a suggestion takes.
    """
    import numpy as np

    low = reference[None].astype(float)
    high = np.full_like(low, np.inf)
    remaining = _best_first(points)
    while len(remaining):
        point = remaining[0]
        remaining = remaining[(remaining > point).any(1)]  # those that it dominates change nothing
        overlaps = (low < point).all(1)
        lows = [low[~overlaps]]
        highs = [high[~overlaps]]
        bottom = low[overlaps]
        top = high[overlaps]
        for goal, level in enumerate(point):  # what sticks out in this goal, and in none before
            sticks_out = top[:, goal] > level
            lows.append(bottom[sticks_out])
            highs.append(top[sticks_out])
            lows[-1][:, goal] = level
            top[sticks_out, goal] = level
        low = np.vstack(lows)
        high = np.vstack(highs)
    return low, high


def hypervolume(merits: ndarray, reference: ndarray) -> float:
    """The volume above reference: (goals,) that merits: (points, goals) dominate."""
    import numpy as np

    merits = merits[(merits > reference).all(1)]
    if not len(merits):
        return 0.0
    low, high = open_boxes(merits, reference)
    top = merits.max(0)
    undominated = (np.minimum(high, top) - low).prod(1).sum()
    return float(math.prod(top - reference) - undominated)
