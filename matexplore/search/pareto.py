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


def front(losses: Mapping[K, Sequence[float]]) -> list[K]:
    """The keys whose losses no other's beat, best in the first loss first. Ties all stay."""
    kept: list[tuple[K, tuple[float, ...]]] = []
    for key, own in sorted(((k, tuple(x)) for k, x in losses.items()), key=lambda pair: pair[1]):
        if not any(other != own and all(map(le, other, own)) for _, other in kept):
            kept.append((key, own))
    return [key for key, _ in kept]


def open_boxes(merits: ndarray, reference: ndarray) -> tuple[ndarray, ndarray]:
    """The lower and upper corners, each (boxes, goals), of all above `reference`: (goals,) that
    none of merits: (points, goals) dominates. More is better.

    BoTorch's partitioning gives the same region, but takes longer to load than a suggestion takes.
    """
    import numpy as np

    low, high = reference[None].astype(float), np.full((1, len(reference)), np.inf)
    left = merits[np.lexsort(-merits.T[::-1])]
    while len(left):
        point, left = (
            left[0],
            left[(left > left[0]).any(1)],
        )  # those that it dominates change nothing
        is_hit = (low < point).all(1)
        lows, highs, bottom, top = [low[~is_hit]], [high[~is_hit]], low[is_hit], high[is_hit]
        for goal, level in enumerate(point):  # what sticks out in this goal, and in none before
            is_out = top[:, goal] > level
            lows.append(bottom[is_out])
            highs.append(top[is_out])
            lows[-1][:, goal], top[is_out, goal] = level, level
        low, high = np.vstack(lows), np.vstack(highs)
    return low, high


def hypervolume(merits: ndarray, reference: ndarray) -> float:
    """What merits: (points, goals) dominate above reference: (goals,)."""
    import numpy as np

    if not len(merits := merits[(merits > reference).all(1)]):
        return 0.0
    (low, high), top = open_boxes(merits, reference), merits.max(0)
    return float(math.prod(top - reference) - (np.minimum(high, top) - low).prod(1).sum())
