"""The default method: a GP for each property, and expected improvement within the limits."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from matexplore.search.acquisition.batch import choose_batch
from matexplore.search.acquisition.gain import log_company, log_gain_at_extreme, log_gain_in_range
from matexplore.search.goals import Goal
from matexplore.search.models.forecast import Forecast
from matexplore.search.models.property_gp import PropertyGP
from matexplore.search.problem import Choice, Outlook, Problem

_SHORTLIST = 8192


@dataclass(frozen=True)
class Belief:
    """What `auto` makes of the measurements. `limited` has a model for each of the limits."""

    goal: Goal
    problem: Problem
    model: PropertyGP
    limited: tuple[PropertyGP, ...]

    @classmethod
    def of(cls, goal: Goal, problem: Problem) -> Self:
        x, prior = problem.space.x, problem.space.prior
        limited = tuple(PropertyGP.fit(x, prior, limit.readings) for limit in problem.limits)
        return cls(goal, problem, PropertyGP.fit(x, prior, problem.readings), limited)

    def outlook(self, rows: Tensor) -> Outlook:
        forecast, loss = self.model.forecast(self.problem.space.x, rows), self.problem.best_loss
        limited, log_within = self._limits(rows)
        success = forecast.log_chance(*self.goal.better_than(math.inf if loss is None else loss))
        return Outlook(forecast, limited, log_within.exp(), (success + log_within).exp())

    def ranking(self, count: int) -> tuple[Tensor, Tensor]:
        """At least `count` promising available rows, in the pool's order, and their log scores.

        A large pool is first cut down to a shortlist by each model's likeliest member.
        """
        (rows,), size = self.problem.available.nonzero(as_tuple=True), max(_SHORTLIST, count)
        if len(rows) > size:
            limited = tuple(model.likeliest() for model in self.limited)
            rough = Belief(self.goal, self.problem, self.model.likeliest(), limited)
            rows = rows[
                rough._log_gain(rows).nan_to_num(-torch.inf).topk(size).indices.sort().values
            ]
        scores = self._log_gain(rows)
        if self.problem.readings.seeks_extreme:
            scores += log_company(self.model, self.problem.space.log_density(rows))
        return rows, scores

    def _log_gain(self, rows: Tensor) -> Tensor:
        model, problem = self.model, self.problem
        keeps_limits = self._limits(problem.readings.rows)[1] >= math.log(0.5)
        forecast, rivals = (
            model.forecast(problem.space.x, rows),
            model.own[problem.contends & keeps_limits],
        )
        log_gain = log_gain_at_extreme if problem.readings.seeks_extreme else log_gain_in_range
        return log_gain(model, forecast, rivals) + self._limits(rows)[1]

    def _limits(self, rows: Tensor) -> tuple[dict[str, Forecast], Tensor]:
        """Each limited property's forecast, and the log chance of keeping every limit."""
        x, forecasts = self.problem.space.x, {}
        log_within = x.new_zeros(len(rows))
        for limit, model in zip(self.problem.limits, self.limited, strict=True):
            forecasts[limit.name] = model.forecast(x, rows)
            log_chance = forecasts[limit.name].log_chance(limit.low, limit.high)
            log_chance = log_chance.masked_fill(torch.isin(rows, limit.kept), 0)
            log_within += log_chance.masked_fill(torch.isin(rows, limit.broken), -torch.inf)
        return forecasts, log_within


def auto(goal: Goal, problem: Problem, count: int) -> Choice:
    belief, x = Belief.of(goal, problem), problem.space.x
    rows = choose_batch(belief.model, x, *belief.ranking(count), problem.pending, count)
    return Choice(rows.tolist(), "auto", outlook=belief.outlook(rows))
