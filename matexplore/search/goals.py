"""What a search is after. A goal gives every value a loss, and lower is better."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from matexplore.errors import InputError

if TYPE_CHECKING:
    from numpy import ndarray
    from torch import Tensor

Array = TypeVar("Array", "ndarray", "Tensor")


class Goal:
    """Subclass it and define `loss` for a goal of your own.

    Its label in a campaign file is `str(goal)`: by default its class's name and plain attributes.

    All else follows from the loss. The built-in goals also state their `aim`, which lets the search
    use closed forms.
    """

    def __init_subclass__(cls) -> None:
        def depth(name: str) -> int:
            """How many steps up the inheritance chain this attribute is defined."""
            return next(n for n, parent in enumerate(cls.__mro__) if name in vars(parent))

        # What a parent knew of its own loss does not hold for another.
        for name in ("aim", "losses"):
            if depth("loss") < depth(name):
                setattr(cls, name, vars(Goal)[name])

    def loss(self, value: float) -> float:
        """How far one measured value, a Python float, falls short. Lower is better."""
        raise NotImplementedError

    def losses(self, values: Array) -> Array:
        """The loss of each element of an array or tensor; infinite where it is not defined."""
        losses = [defined_loss(self, value) for value in values.reshape(-1).tolist()]
        if hasattr(values, "new_tensor"):
            return values.new_tensor(losses).reshape(values.shape)
        import numpy as np

        return np.reshape(losses, values.shape)  # type: ignore[return-value]

    @property
    def aim(self) -> tuple[float, float] | None:
        """The range of ideal values, if the loss is the distance from it, up to a constant.

        Both ends are infinite for a goal that seeks an extreme.
        """
        return None

    @property
    def named_values(self) -> tuple[float, ...]:
        """The goal's target, or the two ends of its window; for any other goal, nothing."""
        finite_ends = [end for end in self.aim or () if math.isfinite(end)]
        return tuple(dict.fromkeys(finite_ends))  # a target's two ends are the same

    @property
    def seeks_extreme(self) -> bool:
        """Whether the highest or lowest value is sought."""
        return self.aim is not None and not self.named_values

    @property
    def counts_hits(self) -> bool:
        """Whether all values in a range are equally good, so that each is a find."""
        return len(self.named_values) == 2

    def better_than(self, loss: float) -> tuple[float, float]:
        """For a goal with an `aim`: the values that are a success once `loss` is reached."""
        assert self.aim is not None
        low, high = self.aim
        if self.counts_hits:
            return low, high
        if self.seeks_extreme:
            above = math.nextafter(-loss, math.inf)
            below = math.nextafter(loss, -math.inf)
            return (above, math.inf) if high > 0 else (-math.inf, below)
        return math.nextafter(low - loss, math.inf), high + loss

    def score(self, losses: Array) -> Array:
        """Losses as people quote them: for an extreme the values themselves."""
        return -losses if self.aim == (math.inf, math.inf) else losses

    @property
    def score_name(self) -> str:
        """What `score` gives, for the axis of a plot."""
        if self.seeks_extreme:
            return "best value"
        return "distance to the goal" if self.aim else "loss"

    def __str__(self) -> str:
        fields = ", ".join(
            f"{name}={value!r}"
            for name, value in vars(self).items()
            if isinstance(value, int | float | str) and not name.startswith("_")
        )
        return f"{type(self).__name__}({fields})" if fields else type(self).__name__


class _ClosedFormGoal(Goal):
    """A built-in goal, whose loss also takes whole arrays and can be differentiated."""

    def __init_subclass__(cls) -> None:
        if cls.__module__ != __name__:
            super().__init_subclass__()
            if cls.__str__.__module__ == __name__:  # it must not pass for the built-in goal
                cls.__str__ = Goal.__str__  # type: ignore[method-assign]

    def losses(self, values: Array) -> Array:
        return self.loss(values)  # type: ignore[arg-type, return-value]

    def _store_finite(self, *fields: str) -> None:
        for field in fields:
            given = getattr(self, field)
            try:
                number = float(given)
            except (TypeError, ValueError):
                number = math.nan
            if not math.isfinite(number):
                raise InputError(f"the goal needs a finite number, not {given!r}")
            object.__setattr__(self, field, number)


@dataclass(frozen=True)
class Target(_ClosedFormGoal):
    """Get as close to `value` as possible."""

    value: float

    def __post_init__(self) -> None:
        self._store_finite("value")

    def loss(self, value: float) -> float:
        return abs(value - self.value)

    @property
    def aim(self) -> tuple[float, float]:
        return self.value, self.value

    def __str__(self) -> str:
        return f"target {self.value:g}"


@dataclass(frozen=True)
class Window(_ClosedFormGoal):
    """Find as many values from `low` to `high` as possible."""

    low: float
    high: float

    def __post_init__(self) -> None:
        self._store_finite("low", "high")
        if self.low >= self.high:
            raise InputError(f"the {self} is empty; give the lower end first")

    def loss(self, value: Any) -> Any:
        if isinstance(value, int | float):
            return max(self.low - value, value - self.high, 0.0)
        return abs(value - value.clip(self.low, self.high))

    @property
    def aim(self) -> tuple[float, float]:
        return self.low, self.high

    def __str__(self) -> str:
        return f"window {self.low:g} to {self.high:g}"


@dataclass(frozen=True)
class Maximize(_ClosedFormGoal):
    """Find the highest value."""

    def loss(self, value: float) -> float:
        return -value

    @property
    def aim(self) -> tuple[float, float]:
        return math.inf, math.inf

    def __str__(self) -> str:
        return "maximize"


@dataclass(frozen=True)
class Minimize(_ClosedFormGoal):
    """Find the lowest value."""

    def loss(self, value: float) -> float:
        return value

    @property
    def aim(self) -> tuple[float, float]:
        return -math.inf, -math.inf

    def __str__(self) -> str:
        return "minimize"


@dataclass(frozen=True)
class AbsentGoal(Goal):
    """Stands for a user's goal that a file names, and that was not given again. Nothing is best."""

    label: str

    def loss(self, value: float) -> float:
        return math.nan

    def __str__(self) -> str:
        return self.label


# These names are part of the campaign file's format.
_BUILT_IN: dict[str, Any] = {
    "target": Target,
    "window": Window,
    "maximize": Maximize,
    "minimize": Minimize,
}
_USER_DEFINED = "own"


def defined_loss(goal: Goal, value: float) -> float:
    """The loss, or infinity where it is not defined."""
    try:
        loss = float(goal.loss(value))
    except (ArithmeticError, ValueError):
        return math.inf
    return math.inf if math.isnan(loss) else loss


def best_so_far(goal: Goal, losses: ndarray) -> ndarray:
    """(..., trials): the score of the best trial up to each, from losses: (..., trials)."""
    import numpy as np

    return goal.score(np.minimum.accumulate(losses, axis=-1))


def is_built_in(goal: Goal) -> bool:
    return type(goal) in _BUILT_IN.values()


def goal_to_dict(goal: Goal) -> dict[str, Any]:
    """The goal as a campaign file stores it. A user's goal is stored by its label alone."""
    for kind, built_in in _BUILT_IN.items():
        if type(goal) is built_in:
            return {"kind": kind, **asdict(goal)}  # type: ignore[call-overload]
    return {"kind": _USER_DEFINED, "label": str(goal)}


def goal_from_dict(stored: dict[str, Any]) -> Goal:
    kind = stored["kind"]
    fields = {key: stored[key] for key in stored.keys() - {"kind"}}
    if kind == _USER_DEFINED:
        return AbsentGoal(**fields)
    goal: Goal = _BUILT_IN[kind](**fields)
    return goal
