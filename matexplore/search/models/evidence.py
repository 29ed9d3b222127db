"""A GP's marginal likelihood, without GPyTorch's overhead on small matrices."""

import math

import torch
from torch import Tensor

from matexplore import linalg


def negative_log_evidence(covariance: Tensor, residual: Tensor) -> Tensor:
    """-log N(residual | 0, covariance). covariance: (..., n, n); residual: (..., n)

    First derivatives are exact and skip the Cholesky factor; second ones are not defined.
    """
    with torch.no_grad():
        value, slope, alpha = evidence_terms(covariance, residual)
    return with_tangent(value, (slope * covariance).sum((-1, -2)) + (alpha * residual).sum(-1))


def evidence_terms(covariance: Tensor, residual: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The negative log evidence, and its derivatives by the covariance and by the residual."""
    precision = linalg.inverse(root := linalg.cholesky(covariance))
    alpha = (precision @ residual[..., None])[..., 0]
    constant = residual.shape[-1] * math.log(2 * math.pi)
    volume = root.diagonal(dim1=-2, dim2=-1).log().sum(-1)
    slope = precision.addcmul_(alpha[..., None], alpha[..., None, :], value=-1).div_(2)
    return ((residual * alpha).sum(-1) + constant) / 2 + volume, slope, alpha


def with_tangent(value: Tensor, tangent: Tensor) -> Tensor:
    """`value`, with the gradient of `tangent`."""
    return value + (tangent - tangent.detach())
