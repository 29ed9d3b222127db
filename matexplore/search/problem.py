"""What goes into a search method, and what comes out. Numbers are float64, on one device."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from matexplore.search.goals import Goal
from matexplore.search.models.forecast import Forecast
from matexplore.search.models.readings import Readings
from matexplore.search.space import Space

MIN_MEASURED = 4  # with fewer candidates measured, a model cannot yet steer


@dataclass(frozen=True)
class Limit:
    """A measured property that must lie from `low` to `high`, either of which may be infinite.

    `kept` and `broken`: (any,) hold the rows whose measurements settle the matter.
    """

    name: str
    readings: Readings
    low: float
    high: float
    kept: Tensor
    broken: Tensor


@dataclass(frozen=True)
class Objective:
    """A further goal, and the readings of its property."""

    name: str
    goal: Goal
    readings: Readings


@dataclass(frozen=True)
class StandIn:
    """A cheaper measurement. `cost` is relative to the goal's; available: (candidates,)."""

    name: str
    readings: Readings
    cost: float
    available: Tensor


@dataclass(frozen=True)
class Problem:
    """All that a search method is told. `space.features`: (candidates, d) are standardised.

    available: (candidates,), True where a row may be chosen; pending: (any,), rows under way.

    `readings` are of the goal's property. contends: (measured,) is True for those that could be the
    best, and `best_loss` is the best one's, if any. `warm_start` is what the last choice left.

    With `others` there are several goals. `rivals` then lists the measured rows that nothing bars,
    and `front` the losses of each member of the Pareto front.
    """

    goal: Goal
    space: Space
    available: Tensor
    pending: Tensor
    readings: Readings
    contends: Tensor
    best_loss: float | None = None
    limits: tuple[Limit, ...] = ()
    warm_start: list[Any] | None = None
    others: tuple[Objective, ...] = ()
    rivals: tuple[int, ...] = ()
    front: tuple[tuple[float, ...], ...] = ()
    stand_ins: tuple[StandIn, ...] = ()

    @property
    def front_losses(self) -> tuple[tuple[float, ...], ...]:
        """`front`, or with one goal the best loss alone."""
        return self.front if self.others or self.best_loss is None else ((self.best_loss,),)

    def is_measured(self, rows: Tensor) -> Tensor:
        """Whether each of rows: (any,) is among the readings."""
        return torch.isin(rows, self.readings.rows)

    def tensor(self, rows: list[int]) -> Tensor:
        """Rows as an index into this problem's tensors."""
        return self.pending.new_tensor(rows)

    @property
    def can_steer(self) -> bool:
        every = [
            readings.values for readings in (self.readings, *(o.readings for o in self.others))
        ]
        varied = [len(x) >= MIN_MEASURED and bool(x.max() > x.min()) for x in every]
        return any(varied) and all(map(len, every))


@dataclass(frozen=True)
class Outlook:
    """What is expected of some candidates: of the goal's property, and of each other one by name.

    within: (candidates,) is the probability of keeping the limits, and `chance` that of also lying
    in the window, or else beating the best or joining the Pareto front.
    """

    forecast: Forecast
    limited: dict[str, Forecast]
    within: Tensor
    chance: Tensor


@dataclass(frozen=True)
class Choice:
    """The rows to measure next. `method` and `sampler` say what really ran.

    `outlook` is what is predicted of them. `warm_start`, which must suit JSON, is handed back in
    the next problem. `properties` names a stand-in to measure on each row, or None for the goal's.
    """

    rows: list[int]
    method: str
    sampler: str | None = None
    outlook: Outlook | None = None
    warm_start: list[Any] | None = None
    properties: list[str | None] | None = None
