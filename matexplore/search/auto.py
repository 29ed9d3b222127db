"""The default method: a GP for each property, and expected improvement within the limits."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from matexplore.search.acquisition.batch import choose_batch, shortlist
from matexplore.search.acquisition.gain import log_company, log_gain_at_extreme, log_gain_in_range
from matexplore.search.goals import Goal, Maximize, Target, Window
from matexplore.search.models.forecast import Forecast
from matexplore.search.models.property_gp import PropertyGP
from matexplore.search.problem import Choice, Outlook, Problem


@dataclass(frozen=True)
class Belief:
    """What `auto` makes of the measurements. log_within: (candidates,), of keeping every limit."""

    goal: Goal
    problem: Problem
    model: PropertyGP
    forecast: Forecast
    limited: dict[str, Forecast]
    log_within: Tensor

    @classmethod
    def of(cls, goal: Goal, problem: Problem) -> Self:
        x, prior = problem.space.x, problem.space.prior
        model = PropertyGP.fit(x, prior, problem.readings)
        limited, log_within = {}, x.new_zeros(len(x))
        for limit in problem.limits:
            limited[limit.name] = PropertyGP.fit(x, prior, limit.readings).forecast(x)
            log_chance = limited[limit.name].log_chance(limit.low, limit.high)
            log_chance.index_fill_(0, limit.kept, 0).index_fill_(0, limit.broken, -torch.inf)
            log_within += log_chance
        return cls(goal, problem, model, model.forecast(x), limited, log_within)

    def outlook(self, rows: Tensor) -> Outlook:
        forecast, loss = self.forecast[rows], self.problem.best_loss
        ends = self.goal.better_than(math.inf if loss is None else loss)
        chance = (forecast.log_chance(*ends) + self.log_within[rows]).exp()
        return Outlook(forecast, {name: f[rows] for name, f in self.limited.items()}, chance)

    def ranking(self, count: int) -> tuple[Tensor, Tensor]:
        """At least `count` promising available rows, and their log scores."""
        goal, model, problem = self.goal, self.model, self.problem
        keeps_limits = self.log_within[problem.readings.rows] >= math.log(0.5)
        rivals = model.own[problem.contends & keeps_limits]
        if isinstance(goal, Target | Window):
            scores = log_gain_in_range(model, self.forecast, goal.ends, rivals) + self.log_within
            return (rows := shortlist(scores, problem.available, count)), scores[rows]
        sign = 1 if isinstance(goal, Maximize) else -1
        scores = log_gain_at_extreme(model, self.forecast, sign, rivals) + self.log_within
        rows = shortlist(scores, problem.available, count)
        return rows, scores[rows] + log_company(model, problem.space.log_density(rows))


def auto(goal: Goal, problem: Problem, count: int) -> Choice:
    belief = Belief.of(goal, problem)
    rows = choose_batch(
        belief.model, problem.space.x, *belief.ranking(count), problem.pending, count
    )
    return Choice(rows.tolist(), "auto", outlook=belief.outlook(rows))
