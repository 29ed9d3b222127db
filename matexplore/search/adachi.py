"""The parts of Adachi 2021: its reward (Eq. 1), its surrogates (Algorithm 2) and its baseline."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from matexplore import draws
from matexplore.optimize import by_autograd, minimize
from matexplore.search.acquisition.base import Acquisition, Scorer
from matexplore.search.acquisition.log_ei import log_gain_above
from matexplore.search.belief import Belief
from matexplore.search.goals import Goal
from matexplore.search.models.conditioning import Conditioning
from matexplore.search.models.posterior import Posterior
from matexplore.search.models.readings import Readings
from matexplore.search.models.warps import Warp
from matexplore.search.problem import Problem
from matexplore.search.space import standardize
from matexplore.search.surrogates import Fitted, FittedGP, Function, Surrogate

if TYPE_CHECKING:
    from matexplore.search.acquisition.thompson import Sampler

_LENGTHSCALE = 2.5  # in standard deviations of a feature; the fit starts from it
_KNEE = 0.01
# The paper's reward is 1 / (y - t ln y). At its target of 2.534 eV that denominator has a
# minimum of 0.0702 t, which sets the width of the peak; from t = e upward it crosses zero.
# Fixing the minimum at this share of t keeps the paper's shape for any target and unit.
_FLOOR = 0.0702


def poisson_loss(values: Tensor, target: float) -> Tensor:
    """(y - t ln y), less its minimum and over t. values: any shape; target > 0.

    Below a hundredth of the target it follows its tangent, so that it stays finite and keeps
    rising through zero and negative values.
    """
    ratio = values / target
    curved = ratio.clamp(min=_KNEE)
    return curved - 1 - curved.log() + (1 - 1 / _KNEE) * (ratio - curved)


def poisson_reward(goal: Goal, values: Tensor) -> Tensor:
    """1 at a positive target, falling strictly toward 0 on each side. values: any shape."""
    return _FLOOR / (_FLOOR + poisson_loss(values, goal.named_values[0]))


class Alebo(Surrogate):
    """The ALEBO GP on the pool's features. Each Thompson draw also draws its metric."""

    def inputs(self, problem: Problem) -> Tensor:
        return alebo_inputs(problem.space.features)

    def fit(self, problem: Problem, readings: Readings, generator: torch.Generator) -> Fitted:
        from botorch.settings import validate_input_scaling

        from matexplore.search.models.alebo import ALEBOGP

        x, warp, stored = self.inputs(problem), _standardizing(readings), problem.warm_start
        with x.device, validate_input_scaling(False):  # BoTorch standardises with n - 1
            model = ALEBOGP(x[readings.rows], warp(readings.values)[:, None])
        # A start no longer fits once the pool has gained or lost a feature.
        if stored and len(stored) == len(model.hyperparameters):
            model.fit(generator, restarts=2, warm_start=x.new_tensor(stored))
        else:
            model.fit(generator, restarts=4)
        fitted = _FittedAlebo(model, x, readings, warp)
        fitted.warm_start = model.hyperparameters.tolist()
        return fitted


class _FittedAlebo(Fitted):
    def posteriors(
        self, count: int, generator: torch.Generator
    ) -> list[Callable[[Tensor], Posterior]]:
        metrics = self.model.sample_metrics(count, generator)
        at = self.model.conditioned()
        return [lambda rows, U=U: at(self.x.index_select(0, rows), U) for U in metrics]  # type: ignore[misc]


class LinearGP(Alebo):
    """A GP with a linear kernel: Bayesian regression with standard normal weights."""

    def fit(self, problem: Problem, readings: Readings, generator: torch.Generator) -> Fitted:
        from matexplore.search.models.alebo import linear_gp

        x, warp = self.inputs(problem), _standardizing(readings)
        return _FittedLinear(linear_gp(x[readings.rows], warp(readings.values)), x, readings, warp)


class _FittedLinear(Fitted):
    needs_sampler = False

    def draws(self, count: int, sampler: Sampler, generator: torch.Generator) -> Iterator[Function]:
        """Drawing the weights is exact, and needs no sampler."""
        design, rows = torch.nn.functional.pad(self.x, (0, 1), value=1), self.readings.rows
        noise, unit = self.model.likelihood.noise[0], torch.eye(design.shape[1]).to(design)
        whitened = Conditioning.on(design[rows].T @ design[rows] / noise + unit).whiten(design.T)
        mean = (whitened[:, rows] @ self.model.train_targets / noise) @ whitened
        for _ in range(count):
            yield (mean + draws.normal((len(whitened),), self.x, generator) @ whitened).__getitem__


class NearestToPeak(Acquisition):
    """The paper's baseline: expected improvement is maximised over a box, as if any point could be
    made, and the nearest candidates score highest. For the default GP.
    """

    def scorer(self, belief: Belief, count: int, generator: torch.Generator) -> Scorer:
        assert isinstance(belief.fitted, FittedGP)
        model, x = belief.fitted.gp, belief.fitted.x

        def scores(points: Tensor) -> Tensor:
            mean, variance = model.moments(points, torch.arange(len(points), device=x.device))
            return log_gain_above(model.own.max(), mean, variance.sqrt())

        # A few outliers would stretch the box until nearly all of it lay far from any candidate.
        low, high = (x.kthvalue(math.ceil(share * len(x)), dim=0).values for share in (0.01, 0.99))
        trials = low + (high - low) * draws.uniform((512, len(low)), x, generator)
        starts = trials[scores(trials).topk(8).indices]
        depths, peaks = minimize(by_autograd(lambda points: -scores(points)), starts, low, high, 60)
        peak = peaks[depths.argmin()[None]]
        return lambda rows, pending: (rows, -(x[rows] - peak).norm(dim=-1))


def alebo_inputs(features: Tensor) -> Tensor:
    """(candidates, d): the features in units of the ALEBO GP's prior lengthscale."""
    return standardize(features).div_(_LENGTHSCALE)


def _standardizing(readings: Readings) -> Warp:
    return Warp().standardizing(readings.values)
