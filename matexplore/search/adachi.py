"""The parts of Adachi 2021: its reward (Eq. 1), its surrogates (Algorithm 2) and its baseline."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from matexplore import draws
from matexplore.optimize import by_autograd, minimize
from matexplore.search.acquisition.base import Acquisition, Scorer
from matexplore.search.goals import Goal
from matexplore.search.log_ei import log_gain_above
from matexplore.search.models.conditioning import Conditioning
from matexplore.search.models.default_gp import FittedGP
from matexplore.search.models.fitted import FittedBoTorch, FittedModel, Function
from matexplore.search.models.posterior import Posterior, Sampler
from matexplore.search.models.warps import Warp, plain_warp
from matexplore.search.outcome_models import Models
from matexplore.search.problem import Outcome, Problem
from matexplore.search.space import standardize
from matexplore.search.surrogates import Surrogate, plain_values

_LENGTHSCALE = 2.5  # in standard deviations of a feature; the fit starts from it
_KNEE = 0.01  # of the target; below it, the Poisson loss follows its tangent
# The paper's reward is 1 / (y - t ln y). At its target of 2.534 eV that denominator has a
# minimum of 0.0702 t, which sets the width of the peak; from t = e upward it crosses zero.
# Fixing the minimum at this share of t keeps the paper's shape for any target and unit.
_FLOOR = 0.0702

# A few outliers would stretch the baseline's box until nearly all of it lay far from any candidate.
_BOX_QUANTILES = 0.01, 0.99
_RAW_SAMPLES = 512  # random points in that box
_RESTARTS = 8  # the best of them, from which the optimiser starts


def poisson_loss(values: Tensor, target: float) -> Tensor:
    """(y - t ln y), less its minimum and over t. values: any shape; target > 0.

    Below a hundredth of the target it follows its tangent, so that it stays finite and keeps
    rising through zero and negative values.
    """
    ratio = values / target
    curved = ratio.clamp(min=_KNEE)
    return curved - 1 - curved.log() + (1 - 1 / _KNEE) * (ratio - curved)


def poisson_reward(goal: Goal, values: Tensor) -> Tensor:
    """floor / (floor + Poisson loss): 1 at a positive target, and falling toward 0 on each side.

    values: any shape
    """
    return _FLOOR / (_FLOOR + poisson_loss(values, goal.named_values[0]))


class Alebo(Surrogate):
    """The ALEBO GP on the pool's features. Each Thompson draw also draws its metric."""

    def inputs(self, problem: Problem) -> Tensor:
        return alebo_inputs(problem.space.features)

    def fit(self, problem: Problem, outcome: Outcome, generator: torch.Generator) -> FittedModel:
        from botorch.settings import validate_input_scaling

        from matexplore.search.models.alebo import ALEBOGP

        x = self.inputs(problem)
        rows, values = plain_values(problem, outcome)
        warp = _standardizing_warp(outcome, values)
        with x.device, validate_input_scaling(False):  # BoTorch standardises with n - 1
            model = ALEBOGP(x[rows], warp(values)[:, None])
        # A start no longer fits once the pool has gained or lost a feature.
        if problem.warm_start and len(problem.warm_start) == len(model.hyperparameters):
            model.fit(generator, restarts=2, warm_start=x.new_tensor(problem.warm_start))
        else:
            model.fit(generator, restarts=4)
        fitted = _FittedAlebo(model, x, warp, rows, values)
        fitted.warm_start = model.hyperparameters.tolist()
        return fitted


class _FittedAlebo(FittedBoTorch):
    def joint_posteriors(
        self, count: int, generator: torch.Generator
    ) -> list[Callable[[Tensor], Posterior]]:
        metrics = self.botorch_model.sample_metrics(count, generator)
        conditioned = self.botorch_model.conditioned()

        def joint_of(metric: Tensor) -> Callable[[Tensor], Posterior]:
            return lambda rows: conditioned(self.x.index_select(0, rows), metric)

        return [joint_of(metric) for metric in metrics]


class LinearGP(Alebo):
    """A GP with a linear kernel: Bayesian regression with standard normal weights."""

    def fit(self, problem: Problem, outcome: Outcome, generator: torch.Generator) -> FittedModel:
        from matexplore.search.models.alebo import linear_gp

        x = self.inputs(problem)
        rows, values = plain_values(problem, outcome)
        warp = _standardizing_warp(outcome, values)
        return _FittedLinear(linear_gp(x[rows], warp(values)), x, warp, rows, values)


class _FittedLinear(FittedBoTorch):
    needs_sampler = False

    def draws(self, count: int, sampler: Sampler, generator: torch.Generator) -> Iterator[Function]:
        """Drawing the weights is exact, and needs no sampler.

        Their posterior is N(A^-1 X^T y / noise, A^-1), with the precision A = X^T X / noise + I.
        """
        design = torch.nn.functional.pad(self.x, (0, 1), value=1)  # with a column for the intercept
        noise = self.botorch_model.likelihood.noise[0]
        identity = torch.eye(design.shape[1]).to(design)
        precision = design[self.rows].T @ design[self.rows] / noise + identity
        whitened = Conditioning.on(precision).whiten(design.T)
        mean = (whitened[:, self.rows] @ self.estimates / noise) @ whitened
        while True:
            values = mean + draws.normal((len(whitened),), self.x, generator) @ whitened
            yield values.__getitem__  # the function from rows to their values


class NearestToPeak(Acquisition):
    """The paper's baseline: expected improvement is maximised over a box, as if any point could be
    made, and the nearest candidates score highest. For the default GP of a reward.
    """

    goal_counts = range(1, 2)

    def scorer(self, models: Models, count: int, generator: torch.Generator) -> Scorer:
        model = models.first_measured
        assert isinstance(model, FittedGP)
        peak = _peak_of_expected_improvement(model, generator)

        def scores(rows: Tensor, pending: Tensor) -> tuple[Tensor, Tensor]:
            return rows, models.log_weight(rows) - (model.x[rows] - peak).norm(dim=-1).log()

        return scores


def _peak_of_expected_improvement(model: FittedGP, generator: torch.Generator) -> Tensor:
    """(1, d): the point with the highest expected improvement in a box around the pool."""
    x = model.x

    def log_gains(points: Tensor) -> Tensor:
        all_rows = torch.arange(len(points), device=x.device)
        mean, variance = model.mixture.moments(points, all_rows)
        sd = (variance + model.mixture.noise).sqrt()
        return log_gain_above(model.estimates.max(), mean, sd)

    low, high = (x.kthvalue(math.ceil(share * len(x)), dim=0).values for share in _BOX_QUANTILES)
    raw_samples = low + (high - low) * draws.uniform((_RAW_SAMPLES, len(low)), x, generator)
    starts = raw_samples[log_gains(raw_samples).topk(_RESTARTS).indices]
    objective = by_autograd(lambda points: -log_gains(points))
    minima, peaks = minimize(objective, starts, low, high, rounds=60)
    return peaks[minima.argmin()[None]]


def alebo_inputs(features: Tensor) -> Tensor:
    """(candidates, d): the features in units of the ALEBO GP's prior lengthscale."""
    return standardize(features).div_(_LENGTHSCALE)


def _standardizing_warp(outcome: Outcome, values: Tensor) -> Warp:
    return plain_warp(values, outcome.readings).standardizing(values)
