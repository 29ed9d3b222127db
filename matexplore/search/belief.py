"""What the models make of the measurements: of the goal's property, and of each limited one."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from matexplore.search.acquisition.log_ei import log_gain_on_grid
from matexplore.search.models.forecast import Forecast
from matexplore.search.problem import Outlook, Problem
from matexplore.search.surrogates import DefaultGP, Fitted


@dataclass(frozen=True)
class Belief:
    """`fitted` is the model of the goal's property. `limited` has a default GP for each limit."""

    problem: Problem
    fitted: Fitted
    limited: tuple[Fitted, ...]

    @classmethod
    def of(cls, problem: Problem, fitted: Fitted | None = None) -> Self:
        """By default, that of `auto`."""
        limited = tuple(DefaultGP().fit(problem, limit.readings) for limit in problem.limits)
        return cls(problem, fitted or DefaultGP().fit(problem, problem.readings), limited)

    def rough(self) -> Self:
        limited = tuple(model.rough() for model in self.limited)
        return replace(self, fitted=self.fitted.rough(), limited=limited)

    def outlook(self, rows: Tensor) -> Outlook:
        forecast, goal = self.fitted.forecast(rows), self.problem.goal
        loss = math.inf if self.problem.best_loss is None else self.problem.best_loss
        if goal.aim is None:
            success = log_gain_on_grid(goal, loss, forecast, self.fitted.own, is_chance=True)
        else:
            success = forecast.log_chance(*goal.better_than(loss))
        limited, log_within = self.limits(rows)
        return Outlook(forecast, limited, log_within.exp(), (success + log_within).exp())

    def rivals(self) -> Tensor:
        """(measured,): True for the contenders that more likely than not keep the limits."""
        return self.problem.contends & (self.limits(self.problem.readings.rows)[1] >= math.log(0.5))

    def limits(self, rows: Tensor) -> tuple[dict[str, Forecast], Tensor]:
        """Each limited property's forecast, and the log chance of keeping every limit."""
        forecasts, log_within = {}, self.fitted.x.new_zeros(len(rows))
        for limit, model in zip(self.problem.limits, self.limited, strict=True):
            forecasts[limit.name] = model.forecast(rows)
            log_chance = forecasts[limit.name].log_chance(limit.low, limit.high)
            log_chance = log_chance.masked_fill(torch.isin(rows, limit.kept), 0)
            log_within += log_chance.masked_fill(torch.isin(rows, limit.broken), -torch.inf)
        return forecasts, log_within
