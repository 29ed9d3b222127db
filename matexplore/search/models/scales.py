"""Whether a property is linear or spans decades. Needs no torch."""

import math
from collections.abc import Iterable
from statistics import fmean

from matexplore.errors import InputError

AUTO, LINEAR, LOG = SCALES = ("auto", "linear", "log")

_DECADES = 1.5
_LEAST_GAIN = 0.25  # in log likelihood for each value
FEWEST_OTHERS = 5  # distinct values; fewer say too little of what is usual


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
    if len(positive) > FEWEST_OTHERS:  # one slip must not decide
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
