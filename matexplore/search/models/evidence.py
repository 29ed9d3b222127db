"""A GP's marginal likelihood, without GPyTorch's overhead on small matrices."""

import math

from torch import Tensor

from matexplore import linalg


def evidence_terms(covariance: Tensor, residual: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """-log N(residual | 0, covariance), and its derivatives by the covariance and the residual.

    With alpha = K^-1 residual, those are (K^-1 - alpha alpha^T) / 2 and alpha.
    covariance: (..., n, n); residual: (..., n)
    """
    root = linalg.cholesky(covariance)
    precision = linalg.inverse(root)
    alpha = (precision @ residual[..., None])[..., 0]
    constant = residual.shape[-1] * math.log(2 * math.pi)
    half_log_determinant = root.diagonal(dim1=-2, dim2=-1).log().sum(-1)
    by_covariance = precision.addcmul_(alpha[..., None], alpha[..., None, :], value=-1).div_(2)
    return ((residual * alpha).sum(-1) + constant) / 2 + half_log_determinant, by_covariance, alpha


def with_tangent(value: Tensor, tangent: Tensor) -> Tensor:
    """`value`, with the gradient of `tangent`."""
    return value + (tangent - tangent.detach())
