"""Fitting the default GP's kernel and noise, afresh or from where the last fit ended."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from matexplore.optimize import minimize
from matexplore.progress import track
from matexplore.search.evidence import negative_log_evidence
from matexplore.search.priors import Prior

_FIT_ROWS = 500  # hyperparameters settle long before this, and each step costs n^3
_PRIOR_REACH = 4  # hyperparameters stay within this many prior standard deviations
_NOISE_MOMENTS = [(-3.5, 2.0), (0.0, 1.05)]
_TAILS = 3  # the noise is Student's t with this many degrees of freedom
_ROUNDS = 4
_TOLERANCE = 1e-3  # the evidence is flat near its peak; a tighter one predicts no better
# The data may grow by these factors before the next fit, and before the next fit from scratch.
_REFIT, _RESTART = 1.015, 1.3


class Sample(NamedTuple):
    """x: (n, columns) and y: (n,), standardised; known: (n,), the variance of known errors."""

    x: Tensor
    y: Tensor
    known: Tensor


class Noise(NamedTuple):
    """Each value's predicted level, and the factor on its noise variance. Both are (n,)."""

    level: Tensor
    factor: Tensor


class WarmStart(NamedTuple):
    """A fit to `size` measurements; `restarted` was their number at the last fit from scratch."""

    vector: list[float]
    size: int
    restarted: int
    digest: str

    @classmethod
    def among(cls, starts: Iterable[Self], history: Tensor) -> Self | None:
        """The one whose measurements begin history: (n, any), unchanged."""
        return next((s for s in starts if s.digest == digest(history[: s.size])), None)


def digest(history: Tensor) -> str:
    return hashlib.sha256(history.cpu().numpy().tobytes()).hexdigest()[:16]


@dataclass(frozen=True)
class Hyperparameters:
    """vector: those of `prior`, then the log noise and its slope."""

    prior: Prior
    vector: Tensor

    def kernel(self, a: Tensor, b: Tensor) -> Tensor:
        """(n, m), from a: (n, columns) and b: (m, columns)."""
        return self.prior.kernel(self.vector[:-2], a, b)

    def variance(self, x: Tensor) -> Tensor:
        """The kernel's diagonal. x: (n, columns)"""
        return self.prior.variance(self.vector[:-2], x)

    def noise(self, level: Tensor) -> Tensor:
        """The noise variance where the standardised prediction is `level`: (n,).

        It levels off on both sides. Left to grow, it would hide the rare high values.
        """
        return (self.vector[-2] + self.vector[-1] * (2 * level).tanh()).exp() + 1e-8

    def covariance(self, kernel: Tensor, sample: Sample, noise: Noise) -> Tensor:
        """Of the values, given the kernel's matrix: (n, n)."""
        variances = self.noise(noise.level) * noise.factor + sample.known
        return kernel.diagonal_scatter(kernel.diagonal() + variances)

    def settle(self, kernel: Tensor, sample: Sample) -> Noise:
        """Variational steps for Student's t noise, under which a misfit gets noise of its own."""
        noise = Noise(torch.zeros_like(sample.y), torch.ones_like(sample.y))
        steps = range(_ROUNDS)
        for step in track(steps, "Fitting") if len(kernel) > _FIT_ROWS else steps:
            root = torch.linalg.cholesky(self.covariance(kernel, sample, noise))
            precision = torch.cholesky_inverse(root)
            weights, diagonal = precision @ sample.y, precision.diagonal()
            usual, factor = self.noise(noise.level), noise.factor
            if step:  # the first step only finds the levels
                own = usual * factor
                square = (own * weights).square() + (own - own.square() * diagonal).clamp(min=0)
                factor = (_TAILS + square / usual) / (_TAILS + 1)
            # A value's own error must not set its level, so that is its held-out prediction.
            noise = Noise(sample.y - weights / diagonal, factor)
        return noise


def fit_hyperparameters(
    prior: Prior, sample: Sample, history: Tensor, starts: Iterable[WarmStart] = ()
) -> tuple[Hyperparameters, WarmStart]:
    """history: (n, any), the measurements as they were given, by which a start is recognised."""
    size, device, start = len(history), sample.x.device, WarmStart.among(starts, history)
    if start and size <= _REFIT * start.size:
        return Hyperparameters(prior, sample.x.new_tensor(start.vector)), start
    # On matrices this small, a GPU would spend its time on trips to SciPy's optimiser.
    sample = Sample(*(part[:: math.ceil(size / _FIT_ROWS)].cpu() for part in sample))
    if start and size <= _RESTART * start.restarted:
        fitted = Hyperparameters(prior, sample.x.new_tensor(start.vector))
        restarted, passes = start.restarted, 1
    else:
        even = Noise(torch.zeros_like(sample.y), torch.ones_like(sample.y))
        fitted = _climb(Hyperparameters(prior, _moments(prior, sample.x)[0]), sample, even)
        restarted, passes = size, 2
    for _ in range(passes):
        fitted = _climb(fitted, sample, fitted.settle(fitted.kernel(sample.x, sample.x), sample))
    warm = WarmStart(fitted.vector.tolist(), size, restarted, digest(history))
    return replace(fitted, vector=fitted.vector.to(device)), warm


def _moments(prior: Prior, like: Tensor) -> Tensor:
    return like.new_tensor(prior.moments() + _NOISE_MOMENTS).T


def _climb(start: Hyperparameters, sample: Sample, noise: Noise) -> Hyperparameters:
    mean, sd = _moments(start.prior, sample.x)

    def objective(standard: Tensor) -> Tensor:
        trial = replace(start, vector=mean + sd * standard)
        covariance = trial.covariance(trial.kernel(sample.x, sample.x), sample, noise)
        penalty = start.prior.penalty(standard[:-2]) + standard[-2:].square().sum() / 2
        return negative_log_evidence(covariance, sample.y) + penalty

    reach = torch.full_like(mean, _PRIOR_REACH)
    _, best = minimize(objective, (start.vector - mean) / sd, -reach, reach, 30, _TOLERANCE)
    return replace(start, vector=mean + sd * best)
