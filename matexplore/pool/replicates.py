"""What a candidate's replicates and bounds of one property come to."""

import math
from collections.abc import Iterable
from statistics import NormalDist, fmean, median
from typing import NamedTuple, Protocol, Self

from matexplore.pool.conditions import Condition
from matexplore.search.goals import Goal, defined_loss
from matexplore.search.models.scales import NINETY_PERCENT
from matexplore.tables.results import spelled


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
        """Values outrank bounds, and of several bounds on one side the tightest counts."""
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
        """Weighted by 1 / sd^2. A value without an error bar is as good as the usual one."""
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
        return "" if self.is_exact else ">" if math.isfinite(self.low) else "<"

    @property
    def value(self) -> float:
        return self.low if math.isfinite(self.low) else self.high

    def loss(self, goal: Goal) -> float:
        """At worst, so that a bound or an imprecise value counts only for what it proves."""
        if not self.is_exact and goal.aim is None:
            return math.inf
        reach = NINETY_PERCENT * self.sd
        return max(defined_loss(goal, self.low - reach), defined_loss(goal, self.high + reach))

    def is_probably_within(self, low: float, high: float) -> bool:
        """Whether it more likely than not lies from `low` to `high`."""
        if not (low <= self.low and self.high <= high):
            return False
        if not self.sd:
            return True
        truth = NormalDist(self.value, self.sd)
        return truth.cdf(high) - truth.cdf(low) > 0.499  # on an edge, it is a half

    def keeps(self, limit: Condition) -> bool:
        if self.is_exact:
            return limit.holds(self.low)
        # The end of a bound is not itself reached, so that <5 keeps the limit "x < 5".
        low = math.nextafter(self.low, self.high)
        high = math.nextafter(self.high, self.low)
        return limit.low <= low and high <= limit.high

    def breaks(self, limit: Condition) -> bool:
        if self.is_exact:
            return not limit.holds(self.low)
        return self.high <= limit.low or limit.high <= self.low

    def __format__(self, digits: str) -> str:
        """`digits` is the number of significant digits, if not 6."""
        shown = spelled(self.value, self.bound, digits=int(digits or 6))
        if not self.is_exact and math.isfinite(self.high - self.low):
            return f"{shown} and <{self.high:.{digits or 6}g}"
        return shown
