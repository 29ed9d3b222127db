"""Bayesian optimisation over a pool, from three parts: surrogate, acquisition and batch rule."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from matexplore.display import label_of
from matexplore.errors import InputError
from matexplore.search.acquisition.base import Acquisition
from matexplore.search.acquisition.batch import BATCH_RULES, BatchRule, spread_out
from matexplore.search.acquisition.from_botorch import FromBoTorch
from matexplore.search.acquisition.hypervolume import Hypervolume
from matexplore.search.acquisition.improvement import ExpectedImprovement, LookAhead
from matexplore.search.belief import Belief
from matexplore.search.goals import Goal
from matexplore.search.models.readings import Readings
from matexplore.search.models.scales import LOG
from matexplore.search.models.warps import log_warp
from matexplore.search.problem import Choice, Problem
from matexplore.search.surrogates import DefaultGP, Fitted, FromFunction, Surrogate


class BayesOpt:
    """A search method for `Campaign` and `backtest`. With no arguments it is `auto`.

    `surrogate(x, y)` returns a fitted BoTorch model, from x: (n, d) in the unit cube and y: (n, 1).
    `acquisition` is a BoTorch acquisition class, or a function of the model that returns an
    instance; it also gets `best_f`, `X_baseline` and `X_pending` if it takes them. Either may be a
    built-in part from `matexplore.search` instead.

    With expected improvement, the default, y is the property. Every other acquisition function
    seeks high values, so there y is a reward: `reward(goal, values)`, by default the negated loss.
    On a log scale, both are made from the property's logarithm.

    `batch` is "diverse", "greedy" or "top", or a function like those; by default the one that suits
    the acquisition. `label` names the method in the campaign file; by default its parts do.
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
        surrogate = DefaultGP() if surrogate is None else surrogate
        if acquisition is None:
            acquisition = LookAhead() if isinstance(surrogate, DefaultGP) else ExpectedImprovement()
        for name, part in [("surrogate", surrogate), ("acquisition", acquisition)]:
            is_instance = isinstance(part, torch.nn.Module)
            if is_instance or not (callable(part) or isinstance(part, Surrogate | Acquisition)):
                raise InputError(
                    f"the {name} is made anew for each suggestion, so give a class or function "
                    f"that makes it, and not a {type(part).__name__}"
                )
        self.surrogate = surrogate if isinstance(surrogate, Surrogate) else FromFunction(surrogate)
        is_ours = isinstance(acquisition, Acquisition)
        self.acquisition: Acquisition = acquisition if is_ours else FromBoTorch(acquisition)  # type: ignore[assignment, arg-type]
        batch = batch or self.acquisition.batch
        if isinstance(batch, str) and batch not in BATCH_RULES:
            raise InputError(f"there is no batch rule {batch!r}; use {', '.join(BATCH_RULES)}")
        if reward and self.acquisition.knows_goal:
            raise InputError("expected improvement reads the goal itself, and takes no reward")
        self.batch = BATCH_RULES[batch] if isinstance(batch, str) else batch
        self.reward, self.label = reward, label or f"BayesOpt({parts})"

    def __call__(self, problem: Problem, count: int, generator: torch.Generator) -> Choice:
        """`count` different available rows. Until a model can steer, they are spread out."""
        if problem.others:
            return self._trade_off(problem, count, generator)
        predicts = self._models_property(problem.goal)
        if not problem.can_steer:
            rows = spread_out(problem, count, generator)
            # Other models than the default may not fit to one or two values.
            can_fit = (
                predicts and isinstance(self.surrogate, DefaultGP) and len(problem.readings.rows)
            )
            if not can_fit:
                return Choice(rows, "spread")
            belief = Belief.of(problem, self.fit(problem, generator))
            return Choice(rows, "spread", outlook=belief.outlook(problem.tensor(rows)))
        belief = Belief.of(problem, self.fit(problem, generator))
        if problem.limits and not self.acquisition.knows_goal:
            belief = replace(belief, problem=replace(problem, available=_safest(belief, count)))
        rows = self.batch(self.acquisition.scorer(belief, count, generator), belief, count)
        outlook = belief.outlook(problem.tensor(rows)) if predicts else None
        sampler = self.acquisition.sampler if belief.fitted.needs_sampler else None
        return Choice(rows, self.label, sampler, outlook, belief.fitted.warm_start)

    def fit(self, problem: Problem, generator: torch.Generator) -> Fitted:
        """The surrogate, fitted to the property or to its reward."""
        readings, goal = problem.readings, problem.goal
        if not self._models_property(goal):
            if self.reward is None and readings.scale == LOG and goal.aim is not None:
                rewards = _on_log_scale(goal.aim, readings)
            else:
                rewards = (self.reward or negated_loss)(goal, readings.values)
            readings = Readings.plain(readings.rows, rewards)
        return self.surrogate.fit(problem, readings, generator)

    def _trade_off(self, problem: Problem, count: int, generator: torch.Generator) -> Choice:
        """Each goal gets a model from the surrogate, and the improvement is that of the front."""
        if not self.acquisition.knows_goal:
            raise InputError(
                f"{self.label} serves one goal; for several, leave out the acquisition"
            )
        if not problem.can_steer:
            return Choice(spread_out(problem, count, generator), "spread")
        fit = partial(self.surrogate.fit, problem, generator=generator)
        belief = Belief.of(problem, fit(problem.readings), fit)
        rows = BATCH_RULES["greedy"](Hypervolume().scorer(belief, count, generator), belief, count)
        return Choice(rows, self.label, outlook=belief.outlook(problem.tensor(rows)))

    def _models_property(self, goal: Goal) -> bool:
        is_own_reward = self.reward is None and goal.aim == (math.inf, math.inf)
        return self.acquisition.knows_goal or is_own_reward


def negated_loss(goal: Goal, values: Tensor) -> Tensor:
    """The default reward. An infinite loss counts as the worst finite one. values: (n,)"""
    losses = goal.losses(values)
    is_finite = losses.isfinite()
    return -losses.where(is_finite, losses[is_finite].max() if is_finite.any() else 0)


def _on_log_scale(aim: tuple[float, float], readings: Readings) -> Tensor:
    """The negated distance of the values' logarithms from the aim."""
    warp = log_warp(readings.values, readings.expected)
    logs = warp(readings.values)
    if not readings.expected:
        return logs * math.copysign(1, aim[0])
    return -(logs - logs.clamp(*warp(logs.new_tensor(aim)))).abs()


def _safest(belief: Belief, count: int) -> Tensor:
    """The available rows that are at least half as likely to keep the limits as the safest."""
    (rows,) = belief.problem.available.nonzero(as_tuple=True)
    log_within = belief.limits(rows)[1]
    leaders = log_within.topk(count).values
    kept = rows[log_within >= torch.minimum(leaders[0] + math.log(0.5), leaders[-1])]
    return torch.zeros_like(belief.problem.available).index_fill_(0, kept, True)
