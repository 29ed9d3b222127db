"""Bounds as censored values, by expectation propagation (Rasmussen and Williams 2006, Sec. 3.6).

Each bound is replaced by a value with an error bar of its own. Those are chosen so that the GP
gives that measurement the mean and variance of its held-out prediction, cut off at the bound.
"""

import math

import torch
from torch import Tensor

from matexplore import linalg
from matexplore.search.models.conditioning import Conditioning

_ROUNDS = 12  # enough to agree with rejection sampling to a hundredth of an sd
_DAMPING = 0.6  # all bounds are updated at once, and whole steps would overshoot
_FAR = 1e4  # standard deviations; on a log scale, the end of ">0" is infinitely far
_LEAST_SHRINKING = 1e-6  # of the variance; a bound that says nothing gets a finite error bar


def equivalent_values(
    covariance: Tensor, y: Tensor, errors: Tensor, sides: Tensor
) -> tuple[Tensor, Tensor]:
    """Values and error variances (batch, n) that say what the bounds say.

    covariance: (batch, n, n); y, errors: (n,); sides: (n,), 1 where the truth is above y, -1 where
    it is below, and 0 for a value, which is returned as it came.
    """
    (bounds,) = sides.nonzero(as_tuple=True)
    (exact,) = (sides == 0).nonzero(as_tuple=True)
    side = sides[bounds]
    end = y[bounds].clamp(-_FAR, _FAR)
    # The values are conditioned on once, so that each round costs only the bounds' number cubed.
    given_exact = Conditioning.on(covariance[:, exact][..., exact] + errors[exact].diag())
    explained = given_exact.whiten(covariance[:, exact][..., bounds])
    mean = (explained * given_exact.whiten(y[exact, None])).sum(1)
    prior = covariance[:, bounds][..., bounds] - explained.mT @ explained

    # The natural parameters of each bound's site: its precision, and that times its mean.
    # Means are counted from `mean`.
    tau = _LEAST_SHRINKING / prior.diagonal(dim1=1, dim2=2)
    nu = torch.zeros_like(tau)
    for _ in range(_ROUNDS):
        cavity_mean, cavity_variance = _cavities(prior, tau, nu)
        # Cut off at the bound, the cavity's mean moves by `hazard` standard deviations, and its
        # variance falls by the share `shrinking`. The new site has the same effect.
        z = side * (mean + cavity_mean - end) / cavity_variance.sqrt()
        hazard = math.sqrt(2 / math.pi) / torch.special.erfcx(-z / math.sqrt(2))  # phi / Phi
        shrinking = (hazard * (hazard + z)).clamp(_LEAST_SHRINKING, 1 - 1e-4)
        site_precision = shrinking / (cavity_variance * (1 - shrinking))
        site_mean = cavity_mean + side * cavity_variance.sqrt() * hazard / shrinking
        tau = tau.lerp(site_precision, _DAMPING)
        nu = nu.lerp(site_precision * site_mean, _DAMPING)

    values = y.repeat(len(covariance), 1)
    variances = errors.repeat(len(covariance), 1)
    values[:, bounds] = mean + nu / tau
    variances[:, bounds] = 1 / tau
    return values, variances


def _cavities(prior: Tensor, tau: Tensor, nu: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance (batch, bounds) at each bound, given the sites of all the others.

    With T = diag(tau), the posterior covariance is K - K T^1/2 (I + T^1/2 K T^1/2)^-1 T^1/2 K, for
    the prior K: (batch, bounds, bounds).
    """
    scale = tau.sqrt()
    inner = scale[..., None] * prior * scale[:, None] + torch.ones_like(scale).diag_embed()
    explained = Conditioning(linalg.cholesky(inner)).whiten(scale[..., None] * prior)
    posterior = prior - explained.mT @ explained
    marginal_mean = (posterior @ nu[..., None])[..., 0]
    marginal_variance = posterior.diagonal(dim1=1, dim2=2)
    variance = 1 / (1 / marginal_variance - tau)
    return variance * (marginal_mean / marginal_variance - nu), variance
