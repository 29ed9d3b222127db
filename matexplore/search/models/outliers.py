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
    if scale == LOG:
        scaled = {index: math.log(value) for index, value in enumerate(values) if value > 0}
        scaled_expected = [math.log(value) for value in expected if value > 0]
    else:
        scaled = {index: float(value) for index, value in enumerate(values)}
        scaled_expected = [float(value) for value in expected]

    outliers = []
    for sign in (1, -1):  # the high end, and then the low one
        threshold = _first_above_gap(
            values=[sign * value for value in scaled.values()],
            expected=[sign * value for value in scaled_expected],
        )
        if threshold is None:
            continue
        far = [index for index, value in scaled.items() if sign * value >= threshold]
        far_owners = [owners[index] for index in far]
        outliers += [index for index in far if far_owners.count(owners[index]) == 1]
    return sorted(outliers)


def _first_above_gap(values: list[float], expected: list[float]) -> float | None:
    """The lowest value that a wide gap parts from most others and from the `expected`, if any."""
    ordered = sorted(set(values))
    fewest_below = max(FEWEST_OTHERS, math.ceil(2 * len(ordered) / 3))
    for count in range(fewest_below, len(ordered)):
        top = max([ordered[count - 1], *expected])
        if ordered[count] - top > _FAR * (top - ordered[0]):
            return ordered[count]
    return None
