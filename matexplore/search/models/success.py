"""Where runs fail: a GP classifier with a probit likelihood (Rasmussen and Williams 2006).

A run succeeds where a latent function, plus noise, is above zero. Each run is thus a bound on that
function, and is taken in like any other bound.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from matexplore.search.models.censoring import equivalent_values
from matexplore.search.models.fit import Sample, fit_kernels
from matexplore.search.models.kernels import Measurements
from matexplore.search.models.mixture import Mixture
from matexplore.search.models.prior import Prior

# Variances, where the latent function's own is 1.
_ACCIDENT = 0.1  # of the chance element in one failed run, which repeated failures average out
_NOISE = 0.01  # of what the inputs miss; small, since the edge of what can be made is often sharp
_ROUNDED_EDGE = 0.03  # of a sign, in a regression that should not try to follow that edge


class Runs(NamedTuple):
    """The candidates that have been tried. Each tensor is (tried,).

    `failures` counts the failed runs of each: 0 once it has a result, and infinite if it is
    impossible.
    """

    rows: Tensor
    failures: Tensor


@dataclass(frozen=True)
class SuccessModel:
    """`mixture` is the posterior of the latent function over the candidates x: (candidates, d)."""

    mixture: Mixture
    x: Tensor

    @classmethod
    def fit(cls, x: Tensor, prior: Prior, runs: Runs) -> Self:
        measured = Measurements(x[runs.rows], runs.rows)
        has_failed = runs.failures > 0
        sides = torch.where(has_failed, -1, 1).to(x)
        accidents = torch.where(has_failed, _ACCIDENT / runs.failures, 0)
        # The kernels are chosen by regression on 1 and -1, which needs no iterations.
        errors = accidents + _ROUNDED_EDGE
        signs = Sample(
            measured, warped=sides[None], errors=errors[None], log_jacobians=x.new_zeros(1)
        )
        fit = fit_kernels(prior, signs)
        # Signs say nothing of the function's size, so that is fixed.
        kernels = fit.kernels
        variances = kernels.shares.sum(1) + kernels.slopes @ prior.variances
        kernels = kernels.scaled(1 / variances)
        kernels = replace(
            kernels, constant=torch.ones_like(variances), noise=torch.full_like(variances, _NOISE)
        )
        covariance = kernels.covariance(measured) + accidents.diag()
        zeros = torch.zeros_like(sides)
        values, errors = equivalent_values(covariance, y=zeros, errors=zeros, sides=sides)
        mixture = Mixture.conditioned(
            kernels, fit.probabilities, measured, values=values, errors=errors + accidents
        )
        return cls(mixture, x)

    def log_chance(self, rows: Tensor) -> Tensor:
        """(len(rows),): the log probability that a run of each gives a result."""
        mean, variance = self.mixture.moments(self.x, rows)
        log_chance: Tensor = torch.special.log_ndtr(mean / (variance + self.mixture.noise).sqrt())
        return log_chance

    def sketch(self) -> Self:
        """A quicker version, for cutting a large pool down to a shortlist."""
        return replace(self, mixture=self.mixture.sketch(self.x))
