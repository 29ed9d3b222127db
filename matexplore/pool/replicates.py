"""What a candidate's replicates and bounds of one property come to."""

import math
from collections.abc import Iterable, Mapping
from statistics import NormalDist, fmean, median, pvariance
from typing import NamedTuple, Protocol, Self

from matexplore.pool.conditions import Condition
from matexplore.search.goals import Goal, defined_loss
from matexplore.tables.results import spelled

_GAUSS_HERMITE = {-math.sqrt(3): 1, 0.0: 4, math.sqrt(3): 1}  # nodes and weights, for a normal


class Reading(Protocol):
    @property
    def value(self) -> float | None: ...

    @property
    def sd(self) -> float | None: ...

    @property
    def bound(self) -> str: ...


class Result(NamedTuple):
    """The property lies from `low` to `high`. Both are the mean of the values, if there are any.

    `sd` is the error of that mean, and `scatter` the sd among its `replicates` values. Both are 0
    where nothing says.
    """

    low: float
    high: float
    sd: float = 0.0
    scatter: float = 0.0
    replicates: int = 0

    @classmethod
    def of(cls, readings: Iterable[Reading]) -> Self:
        """Combine replicates. Values outrank bounds, and on each side the tightest bound counts."""
        sides: dict[str, list[Reading]] = {"": [], "<": [], ">": []}
        for reading in readings:
            sides[reading.bound].append(reading)
        if sides[""]:
            return cls._mean_of(sides[""])
        low = max((reading.value or 0.0 for reading in sides[">"]), default=-math.inf)
        high = min((reading.value or 0.0 for reading in sides["<"]), default=math.inf)
        if low < high:
            return cls(low, high)
        middle = (low + high) / 2  # bounds that contradict each other meet halfway
        return cls(middle, middle)

    @classmethod
    def _mean_of(cls, readings: list[Reading]) -> Self:
        """The weighted mean of replicates x. One without an error bar gets the median bar.

        w = (least sd / sd)^2,   mean = sum(w x) / sum(w)
        scatter^2 = sum(w (x - mean)^2) / (n - 1)
        error of the mean = max(scatter, least stated sd) / sqrt(sum(w))
        """
        values = [reading.value or 0.0 for reading in readings]
        if len(values) == 1:
            return cls(values[0], values[0], sd=readings[0].sd or 0.0, replicates=1)
        stated = [reading.sd for reading in readings if reading.sd]
        usual = median(stated) if stated else 1.0
        sds = [reading.sd or usual for reading in readings]
        weights = [(min(sds) / sd) ** 2 for sd in sds]
        mean = fmean(values, weights)
        misfit = fmean([(value - mean) ** 2 for value in values], weights) * sum(weights)
        scatter = math.sqrt(misfit / (len(values) - 1))
        error = max(scatter, min(stated, default=0.0)) / math.sqrt(sum(weights))
        return cls(mean, mean, sd=error, scatter=scatter, replicates=len(values))

    @property
    def is_exact(self) -> bool:
        return self.low == self.high

    @property
    def bound(self) -> str:
        if self.is_exact:
            return ""
        return ">" if math.isfinite(self.low) else "<"

    @property
    def value(self) -> float:
        return self.low if math.isfinite(self.low) else self.high

    def loss(self, goal: Goal) -> float:
        """The goal's loss: the worst one for a bound, and the expected one with an error bar."""
        if not self.is_exact:
            ends = defined_loss(goal, self.low), defined_loss(goal, self.high)
            return math.inf if goal.aim is None else max(ends)
        if not self.sd:
            return defined_loss(goal, self.value)
        losses = [defined_loss(goal, self.value + score * self.sd) for score in _GAUSS_HERMITE]
        return fmean(losses, weights=list(_GAUSS_HERMITE.values()))

    def is_probably_within(self, low: float, high: float) -> bool:
        """Whether it more likely than not lies from `low` to `high`."""
        if not (low <= self.low and self.high <= high):
            return False
        if not self.sd:
            return True
        truth = NormalDist(self.value, self.sd)
        return truth.cdf(high) - truth.cdf(low) > 0.499  # on an edge, it is a half

    def keeps(self, limit: Condition) -> bool:
        """Whether every value that this result allows meets the constraint."""
        if self.is_exact:
            return limit.holds(self.low)
        # The end of a bound is not itself reached, so that <5 keeps the limit "x < 5".
        low = math.nextafter(self.low, self.high)
        high = math.nextafter(self.high, self.low)
        return limit.low <= low and high <= limit.high

    def breaks(self, limit: Condition) -> bool:
        """Whether no value that this result allows meets the constraint."""
        if self.is_exact:
            return not limit.holds(self.low)
        return self.high <= limit.low or limit.high <= self.low

    def __format__(self, digits: str) -> str:
        """`digits` is the number of significant digits, if not 6."""
        shown = spelled(self.value, self.bound, digits=int(digits or 6))
        if not self.is_exact and math.isfinite(self.high - self.low):
            return f"{shown} and <{self.high:.{digits or 6}g}"
        return shown


def shrunk(results: Mapping[int, Result]) -> dict[int, Result]:
    """Each value with an error bar, moved toward the mean of all as far as that bar allows.

    With v the variance among the values, it keeps v / (v + sd^2) of its distance from the mean.
    That is the empirical Bayes estimate, which needs no model of the candidates.
    """
    exact = {row: result for row, result in results.items() if result.is_exact}
    imprecise = {row: result for row, result in exact.items() if result.sd}
    values = [result.value for result in exact.values()]
    if not (imprecise and (variance := pvariance(values))):
        return dict(results)
    reliabilities = {row: variance / (variance + result.sd**2) for row, result in exact.items()}
    mean = fmean(values, weights=list(reliabilities.values()))
    estimates = {}
    for row, result in imprecise.items():
        value = mean + reliabilities[row] * (result.value - mean)
        estimates[row] = Result(value, value, sd=result.sd * math.sqrt(reliabilities[row]))
    return {**results, **estimates}
