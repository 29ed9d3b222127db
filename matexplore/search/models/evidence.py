"""A GP's marginal likelihood, without GPyTorch's overhead on small matrices."""

import math

import torch
from torch import Tensor

from matexplore.search.models.conditioning import Conditioning


def negative_log_evidence(covariance: Tensor, residual: Tensor) -> Tensor:
    """-log N(residual | 0, covariance). covariance: (n, n); residual: (n,)

    First derivatives are exact and skip the Cholesky factor; second ones are not defined.
    """
    with torch.no_grad():
        value, slope, alpha = evidence_terms(covariance, residual)
    return with_tangent(value, (slope * covariance).sum() + alpha @ residual)


def evidence_terms(covariance: Tensor, residual: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The negative log evidence, and its derivatives by the covariance and by the residual."""
    given = Conditioning.on(covariance)
    precision = given.precision()
    alpha = precision @ residual
    constant = len(residual) * math.log(2 * math.pi)
    value = (residual @ alpha + constant) / 2 + given.root.diagonal().log().sum()
    return value, torch.addr(precision, alpha, alpha, beta=0.5, alpha=-0.5), alpha


def with_tangent(value: Tensor, tangent: Tensor) -> Tensor:
    """`value`, with the gradient of `tangent`."""
    return value + (tangent - tangent.detach())
