"""One goal's merit, the negated loss, as a model sees it: expected gains and chances by level."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from matexplore.search.acquisition.log_ei import log_gain_above, log_gain_on_grid, log_gain_toward
from matexplore.search.goals import Goal
from matexplore.search.models.forecast import Forecast
from matexplore.search.surrogates import Fitted

_FAR = 1e3


@dataclass(frozen=True)
class Merit:
    """For a goal with an aim it is on the model's scale, where the forecasts are normal."""

    goal: Goal
    fitted: Fitted

    def of(self, scaled: Tensor) -> Tensor:
        """The merit of values on the model's scale."""
        if self.goal.aim is None:
            return -self.goal.losses(self.fitted.warp.inverse(scaled)).clamp(max=1e100)
        if self.goal.seeks_extreme:
            return math.copysign(1, self.goal.aim[0]) * scaled
        return -(scaled - scaled.clamp(*self._ends)).abs()

    def hoped(self, forecast: Forecast, hope: float) -> Tensor:
        """The best merit within `hope` standard deviations of each mean."""
        scores = torch.linspace(-hope, hope, 9).to(forecast.mean)[:, None]
        return self.of(forecast.mean + scores * forecast.sd).amax(0)

    def gain(self, level: float, forecast: Forecast, widening: float = 1.0) -> Tensor:
        """(candidates,): E[max(merit - level, 0)]"""
        mean, sd = forecast.mean, widening * forecast.sd
        if self.goal.aim is None:
            wide = replace(forecast, sd=sd)
            return log_gain_on_grid(self.goal, -level, wide, self.fitted.own).exp()
        if self.goal.seeks_extreme:
            return log_gain_above(level, self.of(mean), sd).exp()
        return log_gain_toward(*self._ends, mean, sd, -level).exp()

    def log_chance(self, loss: float, forecast: Forecast) -> Tensor:
        """(candidates,): that the loss, in the property's own units, is below this one."""
        if loss == math.inf:
            return torch.zeros_like(forecast.mean)
        if self.goal.aim is None:
            return log_gain_on_grid(self.goal, loss, forecast, self.fitted.own, is_chance=True)
        if self.goal.counts_hits:
            low, high = self.goal.aim
            return forecast.log_chance(low - loss, high + loss if loss > 0 else -math.inf)
        return forecast.log_chance(*self.goal.better_than(loss))

    @property
    def _ends(self) -> tuple[float, float]:
        named = self.goal.named_values
        low, high = self.fitted.warp.interval(named[0], named[-1])
        return min(max(low, -_FAR), _FAR), min(max(high, -_FAR), _FAR)
