"""Whether a property is linear or spans decades. Needs no torch."""

import math
from collections.abc import Iterable
from statistics import fmean

from matexplore.errors import InputError

AUTO, LINEAR, LOG = SCALES = ("auto", "linear", "log")

NINETY_PERCENT = 1.6448536269514722  # half the width of a 90% interval, in standard deviations

_DECADES = 1.5  # over a narrower range, a linear scale loses little
_LEAST_GAIN = 0.25  # in log likelihood for each value; evenly spread values stay well below it
FEWEST_OTHERS = 5  # distinct values; fewer say too little of what is usual


def check_scale(scale: str, values: Iterable[float] = (), what: str = "the property") -> None:
    """Refuse an unknown scale, or a log scale for `values` of which any is negative.

    `values` are those that the property has, or that its goal names.
    """
    if scale not in SCALES:
        raise InputError(f"there is no scale {scale!r}; use {', '.join(SCALES)}")
    if scale != LOG:
        return
    lowest = min(values, default=0)
    if lowest < 0:
        raise InputError(
            f"{what} cannot be {lowest:g} on a log scale; give 0 or a bound such as '<1e-9' for "
            "what is below detection, or use --scale linear"
        )


def choose_scale(values: Iterable[float], expected: Iterable[float] = ()) -> str:
    """Logarithmic if nothing is negative, and the values span decades and look log-normal.

    `expected` holds the values that the goal names.
    """
    values = sorted(values)
    expected = list(expected)
    if min([*values, *expected], default=0) < 0:
        return LINEAR
    positive = [value for value in values if value > 0]
    if len(positive) > FEWEST_OTHERS:  # one slip must not decide
        positive = positive[1:-1]
    positive += [value for value in expected if value > 0]
    return LOG if spans_decades(positive) else LINEAR


def spans_decades(positive: list[float]) -> bool:
    """Whether these values cover a wide range, and lie more evenly on a log scale."""
    if not positive or max(positive) < 10**_DECADES * min(positive):
        return False
    # Values spread evenly from zero span decades too, but a normal distribution fits them better.
    top = max(positive)
    plain = [value / top for value in positive]
    logs = [math.log(value) - math.log(top) for value in positive]
    # The log likelihood of each value under a log-normal fit, less that under a normal fit.
    gain = math.log(_spread(plain) / _spread(logs)) - fmean(logs)
    return gain > _LEAST_GAIN


def _spread(values: list[float]) -> float:
    """The root of the summed squares of the deviations from the mean."""
    return math.dist(values, [fmean(values)] * len(values))
