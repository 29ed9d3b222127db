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
    """A campaign's goals, limits, filters and search method."""

    strategy: Strategy
    seed: int
    property: int = 1  # the number of the first goal's property
    limits: tuple[Condition, ...] = ()
    filters: Filters = field(default_factory=Filters)
    like: str | None = None  # the prediction that guides the first picks; "-NAME" reverses it
    others: tuple[tuple[int, Goal], ...] = ()  # further goals, each after its property's number
    margin: float = 0.0  # by which a candidate must beat the best to count as better

    def __post_init__(self) -> None:
        if not 0 <= self.margin < math.inf:
            raise InputError(f"the margin is a distance of 0 or more, not {self.margin}")
        share_a_property = len(self.goals) <= len(self.others)
        if share_a_property or len(self.goals) > MAX_GOALS:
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
        """Every goal by the number of its property, with the first goal first."""
        return {self.property: self.strategy.goal, **dict(self.others)}

    @classmethod
    def from_dict(cls, stored: dict[str, Any], goals: dict[int, Any], own: OwnParts) -> Self:
        """Rebuild stored settings, with the user's `own` objects in place of their labels."""
        own_goals = {str(goal): goal for goal in own.goals if not is_built_in(goal)}
        numbered_goals = []
        for number, stored_goal in goals.items():
            goal = goal_from_dict(stored_goal)
            if isinstance(goal, AbsentGoal):
                goal = own_goals.get(goal.label, goal)
            numbered_goals.append((number, goal))
        (first_number, first_goal), *others = numbered_goals
        method = stored["method"]
        if not isinstance(method, str):
            is_given = own.method is not None and label_of(own.method) == method["label"]
            method = own.method if is_given else AbsentMethod(method["label"])
        return cls(
            strategy=Strategy(first_goal, method, sampler=stored["sampler"], parts=stored["parts"]),
            seed=stored["seed"],
            property=first_number,
            limits=parse_all(stored["limits"]),
            filters=Filters.from_dict(stored["filters"]),
            like=stored.get("like"),
            others=tuple(others),
            margin=stored.get("margin", 0.0),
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
