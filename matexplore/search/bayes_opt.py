"""Bayesian optimisation over a pool, from three parts: surrogate, acquisition and batch rule."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from matexplore.display import label_of
from matexplore.errors import InputError
from matexplore.search.acquisition.base import Acquisition
from matexplore.search.acquisition.batch import BATCH_RULES, BatchRule
from matexplore.search.acquisition.from_botorch import FromBoTorch
from matexplore.search.acquisition.improvement import ExpectedImprovement, LookAhead
from matexplore.search.acquisition.spread import spread_out
from matexplore.search.adachi import Alebo
from matexplore.search.choice import Choice
from matexplore.search.costs import with_costs
from matexplore.search.goals import Goal, Maximize
from matexplore.search.models.readings import Readings
from matexplore.search.outcome_models import Models, can_steer, fit_outcome
from matexplore.search.problem import Outcome, Problem
from matexplore.search.surrogates import DefaultGP, FromFunction, Surrogate

if TYPE_CHECKING:
    from botorch.models.model import Model


class BayesOpt:
    """A search method for `Campaign` and `backtest`. With no arguments it is `auto`.

    `surrogate(x, y)` returns a fitted BoTorch model, from x: (n, d) in the unit cube and y: (n, 1).
    It is called for each measured goal and constraint. y is the property, or on a log scale its
    logarithm.

    `acquisition` is a BoTorch acquisition class, or a function of the model that returns an
    instance. That model gives each goal's utility, of which more is better. It also gets `best_f`,
    `X_baseline`, `X_pending`, `ref_point` and `partitioning` if it takes them. Either part may be a
    built-in one from `matexplore.search` instead.

    `batch` is "diverse", "greedy" or "top", or a function like those; by default the one that suits
    the acquisition. With `reward(goal, values)`, the surrogate is fitted to that reward instead, as
    in Adachi 2021, and suggestions come without predictions. `label` names the method in the
    campaign file; by default its parts do.
    """

    def __init__(
        self,
        surrogate: Surrogate | Callable[[Tensor, Tensor], Any] | None = None,
        acquisition: Acquisition | Callable[..., Any] | None = None,
        batch: str | BatchRule | None = None,
        *,
        reward: Callable[[Goal, Tensor], Tensor] | None = None,
        label: str | None = None,
    ) -> None:
        parts = ", ".join(label_of(part) for part in (surrogate, acquisition) if part is not None)
        self.label = label or f"BayesOpt({parts})"
        self.surrogate = _as_surrogate(surrogate)
        self.acquisition = _as_acquisition(acquisition, self.surrogate)
        if isinstance(batch, str) and batch not in BATCH_RULES:
            raise InputError(f"there is no batch rule {batch!r}; use {', '.join(BATCH_RULES)}")
        if self.acquisition.sampler == "pathwise" and not isinstance(self.surrogate, Alebo):
            raise InputError("the pathwise sampler serves only the ALEBO GP; use ciq or cholesky")
        self.batch = batch
        self.reward = reward

    def __call__(self, problem: Problem, count: int, generator: torch.Generator) -> Choice:
        """`count` different available rows. Until a model can steer, they are spread out."""
        steers = can_steer(problem)
        models = self.fit(problem, generator)

        def pick(models: Models, count: int) -> list[int]:
            if not steers:
                return spread_out(models, count, generator)
            scorer = self.acquisition.scorer(models, count, generator)
            batch_rule = self._batch_rule(problem)
            return [int(row) for row in batch_rule(scorer, models, count)]

        properties = None
        if problem.fidelities:
            picks = with_costs(pick, models, count)
            rows = list(picks)
            properties = list(picks.values())
        else:
            rows = pick(models, count)
        prediction = None if self.reward else models.predict(problem.tensor(rows))
        if not steers:
            return Choice(rows, method="spread", prediction=prediction, properties=properties)
        model = models.first_measured
        return Choice(
            rows,
            method=self.label,
            sampler=self.acquisition.sampler if model.needs_sampler else None,
            prediction=prediction,
            warm_start=model.warm_start,
            properties=properties,
        )

    def fit(self, problem: Problem, generator: torch.Generator) -> Models:
        """The surrogate, fitted to each outcome or to its reward."""
        return Models.fit(self._as_modelled(problem), self.surrogate, generator)

    def botorch_model(self, problem: Problem, generator: torch.Generator) -> "Model":
        """A model with an output for each outcome that has values, for matexplore's own modules."""
        from matexplore.search.models.botorch_models import OutcomeList

        problem = self._as_modelled(problem)
        outputs = {}
        for outcome in problem.outcomes:
            if outcome.known is not None:
                fitted = fit_outcome(problem, outcome, self.surrogate, generator)
            elif outcome.has_values:  # however few, since all must read the same inputs
                fitted = self.surrogate.fit(problem, outcome, generator)
            else:
                continue
            outputs[outcome.name] = fitted.botorch_model
        if len(outputs) > 1:
            return OutcomeList(outputs)
        return next(iter(outputs.values()))

    def check_serves(self, goals: int, has_costs: bool) -> None:
        """Refuse a campaign that these parts cannot search, for matexplore's own modules."""
        if self.reward and has_costs:
            raise InputError(f"{self.label} fits a reward, so it cannot weigh costs; leave one out")
        counts = self.acquisition.goal_counts
        if counts is None or goals in counts:
            return
        if goals == 1:
            raise InputError(f"{self.label} needs several goals; use an acquisition for one")
        raise InputError(
            f"{self.label} serves one goal; for several, leave out the acquisition, or give a "
            "multi-objective class or a function that takes ref_point"
        )

    def _as_modelled(self, problem: Problem) -> Problem:
        return problem if self.reward is None else _with_rewards(problem, self.reward)

    def _batch_rule(self, problem: Problem) -> BatchRule:
        if self.batch:
            rule = self.batch
        elif len(problem.goals) > 1:
            rule = "greedy"  # each pick changes which part of the front is most worth a gain
        else:
            rule = self.acquisition.batch
        return BATCH_RULES[rule] if isinstance(rule, str) else rule


def negated_loss(goal: Goal, values: Tensor) -> Tensor:
    """Minus the loss of values: (n,), as a reward. An infinite loss counts as the worst finite."""
    losses = goal.losses(values)
    is_finite = losses.isfinite()
    worst = losses[is_finite].max() if is_finite.any() else 0
    return -losses.where(is_finite, worst)


def _with_rewards(problem: Problem, reward: Callable[[Goal, Tensor], Tensor]) -> Problem:
    """The problem with each measured goal replaced by the goal of maximising its reward."""
    goals = []
    others = []
    for outcome in problem.outcomes:
        if outcome.goal is None:
            others.append(outcome)
        elif outcome.known is not None:
            goals.append(outcome)
        else:
            rewards = reward(outcome.goal, outcome.readings.values)
            readings = Readings.plain(outcome.readings.rows, rewards)
            goals.append(Outcome(f"reward for {outcome.name}", readings, goal=Maximize()))
            if outcome.constraint is not None:
                others.append(replace(outcome, goal=None))
    return replace(problem, outcomes=(*goals, *others))


def _as_surrogate(part: Surrogate | Callable[[Tensor, Tensor], Any] | None) -> Surrogate:
    if part is None:
        return DefaultGP()
    return (
        part if isinstance(part, Surrogate) else FromFunction(_checked_factory(part, "surrogate"))
    )


def _as_acquisition(
    part: Acquisition | Callable[..., Any] | None, surrogate: Surrogate
) -> Acquisition:
    if part is None:
        return LookAhead() if isinstance(surrogate, DefaultGP) else ExpectedImprovement()
    return (
        part
        if isinstance(part, Acquisition)
        else FromBoTorch(_checked_factory(part, "acquisition"))
    )


def _checked_factory(part: Callable[..., Any], name: str) -> Callable[..., Any]:
    if isinstance(part, torch.nn.Module) or not callable(part):
        raise InputError(
            f"the {name} is made anew for each suggestion, so give a class or function "
            f"that makes it, and not a {type(part).__name__}"
        )
    return part
