"""What a campaign is after and how it searches, as its file holds that."""

import builtins
import math
from dataclasses import dataclass, field
from typing import Any, Self

from matexplore.display import label_of
from matexplore.errors import InputError
from matexplore.pool.conditions import Condition, parse_all
from matexplore.pool.filters import Filters
from matexplore.search.goals import AbsentGoal, Goal, goal_from_dict, goal_to_dict, is_built_in
from matexplore.search.method_options import AbsentMethod, Strategy
from matexplore.search.pareto import MAX_GOALS


@dataclass(frozen=True)
class OwnParts:
    """The user's own objects. A file holds only their labels, so they are given with it."""

    goals: tuple[Goal, ...] = ()
    method: Any = None
    featurizer: Any = None


@dataclass(frozen=True)
class Settings:
    """`property` is the number of the goal's property; `limits` are on measured properties.

    `like` names the prediction that guides the first picks, after a minus sign if it is reversed.
    `others` holds any further goals, each after the number of its property. A candidate counts as
    better than the best if it is so by `margin`.
    """

    strategy: Strategy
    seed: int
    property: int = 1
    limits: tuple[Condition, ...] = ()
    filters: Filters = field(default_factory=Filters)
    like: str | None = None
    others: tuple[tuple[int, Goal], ...] = ()
    margin: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= self.margin < math.inf:
            raise InputError(f"the margin is a distance of 0 or more, not {self.margin}")
        if not len(self.others) < len(self.goals) <= MAX_GOALS:
            raise InputError(f"give up to {MAX_GOALS} goals, each on a property of its own")
        for _, goal in self.others:
            Strategy(goal)  # refuses what is no goal
        for limit in self.limits:
            if limit.word is not None or limit.low == limit.high:
                raise InputError(f"no measurement keeps {limit.text!r} for sure; give a range")
            for other in self.limits:
                if other.name == limit.name and other.low >= limit.high:
                    raise InputError(f"no value keeps both {limit.text!r} and {other.text!r}")

    @builtins.property
    def goals(self) -> dict[int, Goal]:
        """By the number of its property, the first goal first."""
        return {self.property: self.strategy.goal, **dict(self.others)}

    @classmethod
    def from_dict(cls, stored: dict[str, Any], goals: dict[int, Any], own: OwnParts) -> Self:
        given = {str(goal): goal for goal in own.goals if not is_built_in(goal)}
        found = ((number, goal_from_dict(held)) for number, held in goals.items())
        (number, goal), *others = (
            (n, given.get(g.label, g) if isinstance(g, AbsentGoal) else g) for n, g in found
        )
        method = stored["method"]
        if not isinstance(method, str):
            is_given = own.method is not None and label_of(own.method) == method["label"]
            method = own.method if is_given else AbsentMethod(method["label"])
        return cls(
            Strategy(goal, method, stored["sampler"], stored["parts"]),
            stored["seed"],
            number,
            parse_all(stored["limits"]),
            Filters.from_dict(stored["filters"]),
            stored.get("like"),
            tuple(others),
            stored.get("margin", 0.0),
        )

    def to_dict(self) -> dict[str, Any]:
        method = self.strategy.method
        return {
            "goal": goal_to_dict(self.strategy.goal),
            "method": method if isinstance(method, str) else {"label": self.strategy.label},
            "sampler": self.strategy.sampler,
            "parts": list(self.strategy.parts),
            "seed": self.seed,
            "property": self.property,
            "limits": [limit.text for limit in self.limits],
            "filters": self.filters.to_dict(),
            "like": self.like,
            "margin": self.margin,
        }
