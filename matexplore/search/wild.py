"""Values that lie so far from the rest that they may be slips. Needs no torch."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

_FEWEST_OTHERS = 5  # distinct values; fewer say too little of what is usual
_MOST_AT_ONCE = 20
_WRONG_UNIT = 10  # a gap, in spans of the other values


def far_out(
    values: Sequence[float],
    owners: Sequence[Hashable],
    expected: Sequence[float] = (),
    *,
    batches: bool = False,
) -> list[int]:
    """The indices of the values that a wide gap parts from all the others.

    `owners` names each value's candidate: a value that a replicate confirms is not doubted.
    `expected` holds values that the user believes in, such as the target. Up to a tenth of
    the values can be far out. With `batches`, a third can be if the gap is like a wrong unit's.
    """
    ordered, few = sorted(values), max(len(values) // 10, 1)
    low, high, room = 0, len(ordered), max(len(ordered) // 3 * batches, few)
    while room:
        sizes = range(1, min(room, _MOST_AT_ONCE) + 1)
        rest = ordered[low:high]
        few_left = few - low - (len(ordered) - high)
        if size := next((n for n in sizes if _is_apart(rest, n, expected, n > few_left)), 0):
            high -= size
        else:
            down, below = [-value for value in reversed(rest)], [-value for value in expected]
            size = next((n for n in sizes if _is_apart(down, n, below, n > few_left)), 0)
            low += size
        room = room - size if size else 0
    far = [i for i, value in enumerate(values) if not ordered[low] <= value <= ordered[high - 1]]
    times = Counter((owners[i], values[i] > ordered[low]) for i in far)
    return [i for i in far if times[owners[i], values[i] > ordered[low]] == 1]


def _is_apart(ordered: list[float], top: int, expected: Sequence[float], is_batch: bool) -> bool:
    """Whether the `top` highest values lie several standard deviations above the others."""
    count = len(ordered) - top
    if count < _FEWEST_OTHERS:
        return False
    gap, span = ordered[count] - ordered[count - 1], ordered[count - 1] - ordered[0]
    if gap <= 3 * span / math.sqrt(2 * count):  # no standard deviation is smaller than that
        return False
    if is_batch and gap < _WRONG_UNIT * span:
        return False
    if any(ordered[count] - value < 2 * (value - ordered[0]) for value in expected):
        return False
    others = set(ordered[:count])
    mean = math.fsum(others) / len(others)
    sd = math.sqrt(math.fsum((value - mean) ** 2 for value in others) / len(others))
    return len(others) >= _FEWEST_OTHERS and gap > (3 + 40 / len(others)) * sd
