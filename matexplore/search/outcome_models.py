"""A model for each outcome of a problem, and what follows from them together.

The picks, the predictions, the best, the chance of a better candidate and the report all read
these.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from matexplore.search.boxes import log_sum_over_open_boxes
from matexplore.search.models.fitted import FittedModel, KnownValues
from matexplore.search.models.marginals import FAR, Marginals
from matexplore.search.models.success import SuccessModel
from matexplore.search.objective import Objective
from matexplore.search.pareto import thinned_front
from matexplore.search.problem import MIN_MEASURED, Outcome, Problem
from matexplore.search.space import sample_of
from matexplore.search.surrogates import DefaultGP, Surrogate, cheaper_readings

_SUCCESS_POWER = 3  # the least at which a search near the edge fails less than random picks do
_LOG_EVEN_CHANCE = math.log(0.5)
_TYPICAL_SAMPLE = 2048  # candidates, which fix a median to a few hundredths of an sd
# Where most of the pool meets a target or window, its median would leave no volume to gain.
_LEAST_ROOM = 0.25  # in standard deviations of the values


@dataclass(frozen=True)
class Prediction:
    """What is expected of some candidates. Each tensor is (candidates,).

    `forecasts` is by outcome. `success` is the probability that a run gives a result, or None while
    none has failed, and `feasibility` that it also keeps the constraints. `chance` is that it also
    lies in the window, or else beats the best or joins the Pareto front.
    """

    forecasts: dict[str, Marginals]
    success: Tensor | None
    feasibility: Tensor
    chance: Tensor


@dataclass(frozen=True)
class Models:
    """`fitted` has a model for each goal or constraint that is known or has any readings."""

    problem: Problem
    fitted: dict[str, FittedModel]
    success: SuccessModel | None = None

    @classmethod
    def fit(
        cls,
        problem: Problem,
        surrogate: Surrogate,
        generator: torch.Generator,
    ) -> Self:
        """A cheaper fidelity has no model of its own, being part of that of the goal's property."""
        fitted = {
            outcome.name: fit_outcome(problem, outcome, surrogate, generator)
            for outcome in problem.outcomes
            if (outcome.goal or outcome.constraint) and outcome.has_values
        }
        if problem.runs is None:
            return cls(problem, fitted)
        success = SuccessModel.fit(problem.space.x, problem.space.prior, problem.runs)
        return cls(problem, fitted, success)

    @property
    def has_every_goal(self) -> bool:
        """Whether each goal's outcome has a model."""
        return self.problem.goals.keys() <= self.fitted.keys()

    @cached_property
    def objectives(self) -> list[Objective]:
        """One for each goal."""
        goals = self.problem.goals.items()
        return [Objective(name, goal, self.fitted[name]) for name, goal in goals]

    @property
    def first_measured(self) -> FittedModel:
        """The model of the first outcome that takes a measurement."""
        return next(model for model in self.fitted.values() if not isinstance(model, KnownValues))

    @property
    def inputs(self) -> Tensor:
        """(candidates, d): the pool as the goals' models read it."""
        return self.objectives[0].model.x

    def sketch(self) -> Self:
        """A quicker version, for cutting a large pool down to a shortlist."""
        fitted = {name: model.sketch() for name, model in self.fitted.items()}
        success = None if self.success is None else self.success.sketch()
        return replace(self, fitted=fitted, success=success)

    def log_within_constraints(self, rows: Tensor) -> Tensor:
        """(len(rows),): the log probability of keeping every constraint."""
        total = self.problem.space.x.new_zeros(len(rows))
        for name, constraint in self.problem.constraints.items():
            if name in self.fitted:
                forecast = self.fitted[name].forecast(rows)
                log_chance = forecast.log_chance(constraint.low, constraint.high)
                total += log_chance.masked_fill(torch.isin(rows, constraint.kept), 0)
                total.masked_fill_(torch.isin(rows, constraint.broken), -torch.inf)
        return total

    def log_feasibility(self, rows: Tensor) -> Tensor:
        """(len(rows),): the log probability that a run succeeds and keeps every constraint."""
        log_within = self.log_within_constraints(rows)
        return log_within if self.success is None else log_within + self.success.log_chance(rows)

    def log_weight(self, rows: Tensor) -> Tensor:
        """(len(rows),): the log of P(constraints) P(success)^3, by which a gain is weighted.

        A failed run leaves the other models as uncertain as they were, so with the first power
        they would keep drawing the search back to where runs fail.
        Any related campaigns add their prior.
        """
        log_weight = self.log_within_constraints(rows)
        if self.success is not None:
            log_weight += _SUCCESS_POWER * self.success.log_chance(rows)
        if self.problem.log_prior is not None:
            log_weight += self.problem.log_prior[rows]
        return log_weight

    @cached_property
    def baseline(self) -> Tensor:
        """(any,): the rows to improve on: contenders that probably keep the constraints."""
        rows = self.problem.contenders
        if not self.problem.constraints:
            return rows
        return rows[self.log_within_constraints(rows) >= _LOG_EVEN_CHANCE]

    @cached_property
    def reached(self) -> Tensor:
        """(baseline, goals): the utilities of the `baseline` rows."""
        columns = []
        for objective in self.objectives:
            columns.append(objective.utility(objective.model.posterior(self.baseline).mean))
        return torch.stack(columns, dim=1)

    @property
    def reference(self) -> Tensor:
        """(goals,): the utilities of the pool's median candidate, from which gains are counted."""
        return self.landmarks[0]

    @cached_property
    def landmarks(self) -> Tensor:
        """(2, goals): each goal's median utility in the pool, and one a little below its worst."""
        all_rows = torch.arange(len(self.problem.available), device=self.problem.pending.device)
        rows = sample_of(all_rows[self.problem.typical], _TYPICAL_SAMPLE)
        levels = []
        for objective in self.objectives:
            utilities = objective.utility(objective.model.posterior(rows).mean)
            best = utilities.max() if objective.goal.seeks_extreme else utilities.max().clamp(min=0)
            sd = float(objective.model.estimates.std(correction=0)) or 1
            room = _LEAST_ROOM * sd
            median = utilities.median().minimum(best - room)
            worst = utilities.where(utilities > -FAR, median).min() - room
            levels.append(torch.stack([median, worst]))
        return torch.stack(levels, dim=1)

    @cached_property
    def front(self) -> NDArray[np.float64]:
        """(members, goals): the losses of the best or of the Pareto front, in the user's units."""
        columns = []
        for objective in self.objectives:
            values = objective.model.values(self.problem.confirmed)
            columns.append(objective.goal.losses(values))
        losses = torch.stack(columns, dim=1).cpu().numpy()
        return -thinned_front(-losses[np.isfinite(losses).all(1)])

    def predict(self, rows: Tensor, margin: float = 0.0) -> Prediction:
        """What is expected of these rows.

        To count as better, a candidate must be so by `margin` in the first goal.
        """
        forecasts = {name: model.forecast(rows) for name, model in self.fitted.items()}
        log_feasibility = self.log_feasibility(rows)
        log_better = torch.full_like(log_feasibility, torch.nan)
        if self.has_every_goal:
            log_better = self.log_chance_of_better(forecasts, margin)
        return Prediction(
            forecasts=forecasts,
            success=None if self.success is None else self.success.log_chance(rows).exp(),
            feasibility=log_feasibility.exp(),
            chance=(log_better + log_feasibility).exp(),
        )

    def log_chance_of_better(self, forecasts: dict[str, Marginals], margin: float) -> Tensor:
        """(candidates,): the log chance of a hit, a new best or a new member of the Pareto front.

        It takes a forecast for each goal, and ignores feasibility.
        """
        first, *others = self.objectives
        if first.goal.counts_hits and not others:
            return forecasts[first.name].log_chance(*first.goal.named_values)

        def log_tail(objective: Objective, level: float) -> Tensor:
            return objective.log_chance(-level, forecasts[objective.name])

        levels = -self.front
        levels[:, 0] += margin
        return log_sum_over_open_boxes(
            points=levels,
            reference=np.full(len(self.objectives), -np.inf),
            log_tails=[partial(log_tail, objective) for objective in self.objectives],
        ).clamp(max=0)


def fit_outcome(
    problem: Problem, outcome: Outcome, surrogate: Surrogate, generator: torch.Generator
) -> FittedModel:
    """Fit the surrogate to one outcome, or the default GP if it has too few values for others.

    Once the search steers, all goals get the surrogate, since they must read the same inputs.
    """
    if outcome.known is not None:
        return KnownValues(surrogate.inputs(problem), outcome.known)
    if has_enough_values(problem, outcome) or (outcome.goal and can_steer(problem)):
        return surrogate.fit(problem, outcome, generator)
    return DefaultGP().fit(problem, outcome)


def has_enough_values(problem: Problem, outcome: Outcome) -> bool:
    """Whether enough candidates have a value, at any fidelity."""
    rows = outcome.readings.rows
    if cheaper := cheaper_readings(problem, outcome):
        rows = torch.cat([rows, *(readings.rows for readings in cheaper.values())]).unique()
    return len(rows) >= MIN_MEASURED


def can_steer(problem: Problem) -> bool:
    """Whether the models know enough to rank the candidates.

    Every measured goal needs a value, and one of them enough that differ. If the pool holds
    all the goals, the constraints take their place.
    """
    measured = [outcome for outcome in problem.outcomes if outcome.known is None]
    measured_goals = [outcome for outcome in measured if outcome.goal]
    needed = measured_goals or measured
    if not all(outcome.has_values for outcome in needed):
        return False
    return any(
        has_enough_values(problem, outcome) and _values_differ(outcome) for outcome in needed
    )


def _values_differ(outcome: Outcome) -> bool:
    return bool(outcome.readings.values.diff().any())
