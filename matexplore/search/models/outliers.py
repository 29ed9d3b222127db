"""Which values lie so far from the rest as to be worth repeating. Needs no torch."""

import math
from collections.abc import Hashable, Sequence

from matexplore.search.models.scales import FEWEST_OTHERS, LINEAR, LOG

_FAR = 2  # a gap, in spans of the other values


def far_out(
    values: Sequence[float],
    owners: Sequence[Hashable],
    scale: str = LINEAR,
    expected: Sequence[float] = (),
) -> list[int]:
    """The indices of the values that a wide gap parts from the rest.

    `owners` names each value's candidate: a value that a replicate confirms is left alone.
    `expected` holds values that are no surprise, such as the target. The rest is at least two
    thirds of the values.
    """
    place = math.log if scale == LOG else float
    placed = {i: place(value) for i, value in enumerate(values) if scale != LOG or value > 0}
    named = [place(value) for value in expected if scale != LOG or value > 0]
    found = []
    for sign in (1, -1):
        ordered = sorted({sign * value for value in placed.values()})
        rest = range(max(FEWEST_OTHERS, math.ceil(2 * len(ordered) / 3)), len(ordered))
        for count in rest:
            top = max(ordered[count - 1], *(sign * value for value in named), -math.inf)
            if ordered[count] - top > _FAR * (top - ordered[0]):
                far = [i for i, value in placed.items() if sign * value >= ordered[count]]
                names = [owners[i] for i in far]
                found += [i for i in far if names.count(owners[i]) == 1]
                break
    return sorted(found)
