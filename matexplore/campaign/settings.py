"""What a campaign is after and how it searches, as its file holds that."""

from dataclasses import dataclass, field
from typing import Any, Self

from matexplore.display import label_of
from matexplore.errors import InputError
from matexplore.pool.conditions import Condition, parse_all
from matexplore.pool.filters import Filters
from matexplore.search.goals import AbsentGoal, Goal, goal_from_dict, goal_to_dict, is_built_in
from matexplore.search.method_options import AbsentMethod, Strategy


@dataclass(frozen=True)
class OwnParts:
    """The user's own objects. A file holds only their labels, so they are given with it."""

    goal: Goal | None = None
    method: Any = None
    featurizer: Any = None


@dataclass(frozen=True)
class Settings:
    """`property` is the number of the goal's property; `limits` are on measured properties.

    `like` names the prediction that guides the first picks, after a minus sign if it is reversed.
    """

    strategy: Strategy
    seed: int
    property: int = 1
    limits: tuple[Condition, ...] = ()
    filters: Filters = field(default_factory=Filters)
    like: str | None = None

    def __post_init__(self) -> None:
        for limit in self.limits:
            if limit.word is not None or limit.low == limit.high:
                raise InputError(f"no measurement keeps {limit.text!r} for sure; give a range")
            if self.strategy.method in ("discrete-bo", "continuous-bo"):
                raise InputError(f"{self.strategy.method} cannot keep limits; use the method auto")
            for other in self.limits:
                if other.name == limit.name and other.low >= limit.high:
                    raise InputError(f"no value keeps both {limit.text!r} and {other.text!r}")

    @classmethod
    def from_dict(cls, stored: dict[str, Any], own: OwnParts) -> Self:
        goal, method = goal_from_dict(stored["goal"]), stored["method"]
        if isinstance(goal, AbsentGoal) and own.goal is not None and not is_built_in(own.goal):
            goal = own.goal if str(own.goal) == goal.label else goal
        if not isinstance(method, str):
            is_given = own.method is not None and label_of(own.method) == method["label"]
            method = own.method if is_given else AbsentMethod(method["label"])
        return cls(
            Strategy(goal, method, stored["sampler"], stored["parts"]),
            stored["seed"],
            stored["property"],
            parse_all(stored["limits"]),
            Filters.from_dict(stored["filters"]),
            stored.get("like"),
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
        }
