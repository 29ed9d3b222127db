"""A goal as an objective on a model's posterior."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from matexplore.search.goals import Goal
from matexplore.search.log_ei import log_gain_above, log_gain_on_grid, log_gain_toward
from matexplore.search.models.fitted import FittedModel
from matexplore.search.models.marginals import FAR, Marginals, normal_quantiles

# On a log scale a goal may end at log 0. This many times the largest value stands in for that.
_BEYOND_REACH = 1e3
_FARTHEST_SCORE = -100  # below that, a difference of two log tails loses its digits
_CHUNK = 1 << 14  # candidates, whose quantiles are held at once


@dataclass(frozen=True)
class Objective:
    """The goal on the outcome `name`, as its `model` sees it.

    It gives each value on the model's scale a utility, of which more is better. That is the value
    or its negative for an extreme, minus the distance from a target or window, and otherwise minus
    the goal's own loss.
    """

    name: str
    goal: Goal
    model: FittedModel

    def utility(self, scaled: Tensor) -> Tensor:
        """The utility of values on the model's scale, in any shape."""
        if self.goal.aim is None:
            return -self.goal.losses(self.model.warp.inverse(scaled)).clamp(max=FAR)
        if self.goal.seeks_extreme:
            return self.sign * scaled
        low, high = self._ends
        return -(scaled - scaled.clamp(low, high)).abs()

    def utility_at_loss(self, loss: float) -> float:
        """The utility of a value that has this loss in the property's own units."""
        if self.goal.aim is None:
            return -loss
        value = -self.sign * loss if self.goal.seeks_extreme else self.goal.aim[1] + loss
        return float(self.utility(self.model.warp(self.model.estimates.new_tensor(value))))

    def optimistic(self, posterior: Marginals, sds: float) -> Tensor:
        """(candidates,): the mean utility, plus `sds` times its standard deviation."""
        if self.goal.seeks_extreme:
            return self.utility(posterior.mean) + sds * posterior.sd
        scores = normal_quantiles(like=posterior.mean)[:, None]
        parts = zip(posterior.mean.split(_CHUNK), posterior.sd.split(_CHUNK), strict=True)
        utilities = (self.utility(mean + scores * sd) for mean, sd in parts)
        return torch.cat([part.mean(0) + sds * part.std(0) for part in utilities])

    def log_gain(self, level: float, posterior: Marginals) -> Tensor:
        """(candidates,): log E[max(utility - level, 0)]"""
        if self.goal.aim is None:
            return log_gain_on_grid(self.goal, -level, posterior, self.model.estimates)
        if self.goal.seeks_extreme:
            return log_gain_above(level, self.utility(posterior.mean), posterior.sd)
        low, high = self._ends
        return log_gain_toward(low, high, posterior.mean, posterior.sd, distance=-level)

    def log_gain_in_units(self, level: float, posterior: Marginals) -> Tensor:
        """As `log_gain`, but for an extreme in the property's own units, whatever the warp.

        It is the chance of passing the level, times the mean excess over it in those units.
        """
        if not self.goal.seeks_extreme:
            return self.log_gain(level, posterior)
        z = (self.utility(posterior.mean) - level) / posterior.sd
        log_chance: Tensor = torch.special.log_ndtr(z)
        clamped_z = z.clamp(min=_FARTHEST_SCORE)
        log_excess = log_gain_above(
            0.0, clamped_z, torch.ones_like(clamped_z)
        ) - torch.special.log_ndtr(clamped_z)
        excess = posterior.sd * log_excess.exp()
        start = self.model.warp.inverse(excess.new_tensor(self.sign * level))
        end = self.model.warp.inverse(self.sign * (level + excess))
        return log_chance + (end - start).abs().log()

    def log_chance(self, loss: float, forecast: Marginals) -> Tensor:
        """(candidates,): the log chance of a loss below `loss`, in the property's own units."""
        if loss == math.inf:
            return torch.zeros_like(forecast.mean)
        if self.goal.aim is None:
            return log_gain_on_grid(self.goal, loss, forecast, self.model.estimates, is_chance=True)
        if not self.goal.counts_hits:
            return forecast.log_chance(*self.goal.better_than(loss))
        if loss <= 0:
            return torch.full_like(forecast.mean, -torch.inf)
        low, high = self.goal.aim
        return forecast.log_chance(low - loss, high + loss)

    @property
    def sign(self) -> float:
        """For a goal that seeks an extreme: 1 for the highest value, and -1 for the lowest."""
        assert self.goal.aim is not None
        return math.copysign(1, self.goal.aim[0])

    @cached_property
    def _ends(self) -> tuple[float, float]:
        """The ends of a target or window, on the model's scale."""
        named = self.goal.named_values
        reach = _BEYOND_REACH * max(float(self.model.estimates.abs().max()), 1)
        ends = self.model.warp.interval(named[0], named[-1])
        low, high = (min(max(end, -reach), reach) for end in ends)
        return low, high
