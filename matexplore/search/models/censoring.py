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
    known = Conditioning.on(covariance[:, exact][..., exact] + errors[exact].diag())
    white = known.whiten(covariance[:, exact][..., bounds])
    mean = (white * known.whiten(y[exact, None])).sum(1)
    prior = covariance[:, bounds][..., bounds] - white.mT @ white

    precision = _LEAST_SHRINKING / prior.diagonal(dim1=1, dim2=2)
    pull = torch.zeros_like(precision)  # the precision times the value's distance from `mean`
    for _ in range(_ROUNDS):
        scale = precision.sqrt()
        whole = scale[..., None] * prior * scale[:, None] + torch.ones_like(scale).diag_embed()
        part = Conditioning(linalg.cholesky(whole)).whiten(scale[..., None] * prior)
        posterior = prior - part.mT @ part
        own = posterior.diagonal(dim1=1, dim2=2)
        variance = 1 / (1 / own - precision)  # held out, as is `center`
        center = variance * ((posterior @ pull[..., None])[..., 0] / own - pull)
        z = side * (mean + center - end) / variance.sqrt()
        hazard = math.sqrt(2 / math.pi) / torch.special.erfcx(-z / math.sqrt(2))
        shrinking = (hazard * (hazard + z)).clamp(_LEAST_SHRINKING, 1 - 1e-4)
        new = shrinking / (variance * (1 - shrinking))
        place = center + side * variance.sqrt() * hazard / shrinking
        precision = precision.lerp(new, _DAMPING)
        pull = pull.lerp(new * place, _DAMPING)
    values = y.repeat(len(covariance), 1)
    variances = errors.repeat(len(covariance), 1)
    values[:, bounds] = mean + pull / precision
    variances[:, bounds] = 1 / precision
    return values, variances
