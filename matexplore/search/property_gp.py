"""The default surrogate: a GP on the property itself, whose noise follows the predicted value."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from matexplore.optimize import minimize
from matexplore.search.evidence import negative_log_evidence
from matexplore.search.priors import OneSource, Prior

_FIT_ROWS = 500  # hyperparameters settle long before this, and each step costs n^3
_CHUNK_ENTRIES = 1 << 18
_PRIOR_REACH = 4  # hyperparameters stay within this many prior standard deviations
_NOISE_MOMENTS = [(-3.5, 2.0), (0.0, 0.7)]


@dataclass(frozen=True)
class Hyperparameters:
    """vector: those of `prior`, then the log noise and its slope."""

    prior: Prior
    vector: Tensor

    def kernel(self, a: Tensor, b: Tensor) -> Tensor:
        """(n, m), from a: (n, features) and b: (m, features)."""
        return self.prior.kernel(self.vector[:-2], a, b)

    def variance(self, x: Tensor) -> Tensor:
        """The kernel's diagonal. x: (n, features)"""
        return self.prior.variance(self.vector[:-2], x)

    def noise(self, level: Tensor) -> Tensor:
        """The noise variance where the standardised prediction is `level`: (n,)."""
        return (self.vector[-2] + self.vector[-1] * level.clamp(-2, 3)).exp() + 1e-8

    def covariance(self, x: Tensor, level: Tensor, known_noise: Tensor) -> Tensor:
        return self.kernel(x, x) + torch.diag(self.noise(level) + known_noise)


@dataclass(frozen=True)
class PropertyGP:
    hyperparameters: Hyperparameters
    x: Tensor
    root: Tensor
    weights: Tensor
    offset: float
    scale: float

    @classmethod
    def fit(
        cls, x: Tensor, y: Tensor, sd: Tensor | None = None, prior: Prior | None = None
    ) -> Self:
        """x: (n, features), standardised, float64; y: (n,); sd: (n,), known error bars or 0."""
        prior, offset = prior or OneSource(x.shape[-1]), float(y.mean())
        # With no spread to go by, the size of the values is the only hint at their unit.
        scale = float(y.std()) if y.max() > y.min() else abs(offset) or 1.0
        y = (y - offset) / scale
        known = torch.zeros_like(y) if sd is None else (sd / scale).square()
        rows = slice(None, None, math.ceil(len(y) / _FIT_ROWS))

        # A value's own noise must not set its noise level, so the levels are leave-one-out
        # predictions from a first fit with even noise.
        level = torch.zeros_like(y)
        even = _fit(prior, x[rows], y[rows], level[rows], known[rows])
        precision = torch.cholesky_inverse(torch.linalg.cholesky(even.covariance(x, level, known)))
        level = y - precision @ y / precision.diagonal()
        fitted = _fit(prior, x[rows], y[rows], level[rows], known[rows], even.vector)

        root = torch.linalg.cholesky(fitted.covariance(x, level, known))
        return cls(fitted, x, root, torch.cholesky_solve(y[:, None], root)[:, 0], offset, scale)

    def predict(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Mean and sd (n,) of a new measurement, in the units of y. x: (n, features)"""
        chunks = x.split(max(_CHUNK_ENTRIES // len(self.x), 256))
        mean, variance = map(torch.cat, zip(*map(self._moments, chunks), strict=True))
        # The scale was estimated from the values: this is Student's t to first order in 1 / n.
        inflation = 1 + 2 / len(self.x)
        return self.offset + self.scale * mean, self.scale * (inflation * variance).sqrt()

    def _moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        cross = self.hyperparameters.kernel(x, self.x)
        mean = cross @ self.weights
        explained = torch.linalg.solve_triangular(self.root, cross.T, upper=False).square().sum(0)
        latent = (self.hyperparameters.variance(x) - explained).clamp(min=0)
        return mean, latent + self.hyperparameters.noise(mean)


def _fit(
    prior: Prior, x: Tensor, y: Tensor, level: Tensor, known: Tensor, start: Tensor | None = None
) -> Hyperparameters:
    mean, sd = x.new_tensor(prior.moments() + _NOISE_MOMENTS).T

    def objective(standard: Tensor) -> Tensor:
        covariance = Hyperparameters(prior, mean + sd * standard).covariance(x, level, known)
        penalty = prior.penalty(standard[:-2]) + standard[-2:].square().sum() / 2
        return negative_log_evidence(covariance, y) + penalty

    reach = torch.full_like(mean, _PRIOR_REACH)
    start = mean if start is None else start
    _, best = minimize(objective, (start - mean) / sd, -reach, reach, iterations=50)
    return Hyperparameters(prior, mean + sd * best)
