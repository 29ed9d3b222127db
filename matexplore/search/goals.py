"""What a search is after. Each goal gives every value a loss, and lower is better.

`better_than(loss)` gives the ends of the values that count as a success once `loss` is reached.
"""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from matexplore.errors import InputError

if TYPE_CHECKING:
    from numpy import ndarray
    from torch import Tensor

Values = TypeVar("Values", float, "ndarray", "Tensor")


def _store_finite(goal: object, *fields: str) -> None:
    for field in fields:
        given = getattr(goal, field)
        try:
            number = float(given)
        except (TypeError, ValueError):
            number = math.nan
        if not math.isfinite(number):
            raise InputError(f"the goal needs a finite number, not {given!r}")
        object.__setattr__(goal, field, number)


@dataclass(frozen=True)
class Target:
    """Get as close to `value` as possible."""

    value: float

    def __post_init__(self) -> None:
        _store_finite(self, "value")

    def loss(self, values: Values) -> Values:
        return abs(values - self.value)

    def better_than(self, loss: float) -> tuple[float, float]:
        return math.nextafter(self.value - loss, math.inf), self.value + loss

    def __str__(self) -> str:
        return f"target {self.value:g}"


@dataclass(frozen=True)
class Window:
    """Find values from `low` to `high`."""

    low: float
    high: float

    def __post_init__(self) -> None:
        _store_finite(self, "low", "high")
        if self.low >= self.high:
            raise InputError(f"the {self} is empty; give the lower end first")

    def loss(self, values: Values) -> Values:
        if isinstance(values, int | float):
            return max(self.low - values, values - self.high, 0.0)
        return abs(values - values.clip(self.low, self.high))

    def better_than(self, loss: float) -> tuple[float, float]:
        return self.low, self.high

    def __str__(self) -> str:
        return f"window {self.low:g} to {self.high:g}"


@dataclass(frozen=True)
class Maximize:
    def loss(self, values: Values) -> Values:
        return -values

    def better_than(self, loss: float) -> tuple[float, float]:
        return math.nextafter(-loss, math.inf), math.inf

    def __str__(self) -> str:
        return "maximize"


@dataclass(frozen=True)
class Minimize:
    def loss(self, values: Values) -> Values:
        return values

    def better_than(self, loss: float) -> tuple[float, float]:
        return -math.inf, math.nextafter(loss, -math.inf)

    def __str__(self) -> str:
        return "minimize"


Goal = Target | Window | Maximize | Minimize

# These names are part of the campaign file's format.
_KINDS: dict[str, type[Goal]] = {
    "target": Target,
    "window": Window,
    "maximize": Maximize,
    "minimize": Minimize,
}


def expected_values(goal: Goal) -> tuple[float, ...]:
    """The values that the goal names, and that are therefore no surprise."""
    return tuple(vars(goal).values())


def goal_to_dict(goal: Goal) -> dict[str, Any]:
    kind = next(kind for kind, cls in _KINDS.items() if isinstance(goal, cls))
    return {"kind": kind, **asdict(goal)}


def goal_from_dict(stored: dict[str, Any]) -> Goal:
    return _KINDS[stored["kind"]](**{key: stored[key] for key in stored.keys() - {"kind"}})
