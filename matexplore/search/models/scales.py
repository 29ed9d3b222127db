"""Whether a property is linear or spans decades, and which values lie far out. Needs no torch."""

import math
from collections.abc import Hashable, Iterable, Sequence
from statistics import fmean

from matexplore.errors import InputError

AUTO, LINEAR, LOG = SCALES = ("auto", "linear", "log")

_DECADES = 1.5
_LEAST_GAIN = 0.25  # in log likelihood for each value
_FEWEST_OTHERS = 5  # distinct values; fewer say too little of what is usual
_FAR = 2  # a gap, in spans of the other values


def check_scale(scale: str, values: Iterable[float] = (), what: str = "the property") -> None:
    """`values` are those that the property has, or that its goal names."""
    if scale not in SCALES:
        raise InputError(f"there is no scale {scale!r}; use {', '.join(SCALES)}")
    if scale == LOG and (lowest := min(values, default=0)) < 0:
        raise InputError(
            f"{what} cannot be {lowest:g} on a log scale; give 0 or a bound such as '<1e-9' for "
            "what is below detection, or use --scale linear"
        )


def choose_scale(values: Iterable[float], expected: Iterable[float] = ()) -> str:
    """Logarithmic if nothing is negative, and the values span decades and look log-normal.

    `expected` holds the values that the goal names.
    """
    values, expected = sorted(values), list(expected)
    if min([*values, *expected], default=0) < 0:
        return LINEAR
    positive = [value for value in values if value > 0]
    if len(positive) > _FEWEST_OTHERS:  # one slip must not decide
        positive = positive[1:-1]
    positive += [value for value in expected if value > 0]
    if not positive or max(positive) < 10**_DECADES * min(positive):
        return LINEAR
    # Values spread evenly from zero span decades too, but a normal distribution fits them better.
    top = max(positive)
    plain, logs = (
        [value / top for value in positive],
        [math.log(v) - math.log(top) for v in positive],
    )
    gain = math.log(_spread(plain) / _spread(logs)) - fmean(logs)
    return LOG if gain > _LEAST_GAIN else LINEAR


def _spread(values: list[float]) -> float:
    return math.dist(values, [fmean(values)] * len(values))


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
        rest = range(max(_FEWEST_OTHERS, math.ceil(2 * len(ordered) / 3)), len(ordered))
        for count in rest:
            top = max(ordered[count - 1], *(sign * value for value in named), -math.inf)
            if ordered[count] - top > _FAR * (top - ordered[0]):
                far = [i for i, value in placed.items() if sign * value >= ordered[count]]
                names = [owners[i] for i in far]
                found += [i for i in far if names.count(owners[i]) == 1]
                break
    return sorted(found)
