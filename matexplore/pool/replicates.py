"""What a candidate's replicates and bounds of one property come to."""

import math
from collections.abc import Iterable
from typing import NamedTuple, Protocol, Self

from matexplore.pool.conditions import Condition
from matexplore.search.goals import Goal
from matexplore.tables.results import spelled


class Reading(Protocol):
    @property
    def value(self) -> float | None: ...

    @property
    def bound(self) -> str: ...


class Result(NamedTuple):
    """The property lies from `low` to `high`. Both are the mean of the values, if there are any."""

    low: float
    high: float

    @classmethod
    def of(cls, readings: Iterable[Reading]) -> Self:
        """Values outrank bounds, and of several bounds on one side the tightest counts."""
        sides: dict[str, list[float]] = {"": [], "<": [], ">": []}
        for reading in readings:
            sides[reading.bound].append(reading.value or 0.0)
        low, high = max(sides[">"], default=-math.inf), min(sides["<"], default=math.inf)
        if not sides[""] and low < high:
            return cls(low, high)
        values = sides[""] or [low, high]  # bounds that contradict each other meet halfway
        return cls(mean := math.fsum(values) / len(values), mean)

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
        """At worst, so that a bound counts only for what it proves."""
        if self.is_exact:
            return float(goal.loss(self.low))
        return math.inf if goal.aim is None else max(goal.loss(self.low), goal.loss(self.high))

    def keeps(self, limit: Condition) -> bool:
        if self.is_exact:
            return limit.holds(self.low)
        # The end of a bound is not itself reached, so that <5 keeps the limit "x < 5".
        low, high = math.nextafter(self.low, self.high), math.nextafter(self.high, self.low)
        return limit.low <= low and high <= limit.high

    def breaks(self, limit: Condition) -> bool:
        if self.is_exact:
            return not limit.holds(self.low)
        return self.high <= limit.low or limit.high <= self.low

    def __format__(self, digits: str) -> str:
        """`digits` is the number of significant digits, if not 6."""
        shown = spelled(self.value, self.bound, digits=int(digits or 6))
        is_between = not self.is_exact and math.isfinite(self.high - self.low)
        return shown + f" and <{self.high:.{digits or 6}g}" * is_between
