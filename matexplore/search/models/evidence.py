"""A GP's marginal likelihood, without GPyTorch's overhead on small matrices."""

import math

from torch import Tensor

from matexplore import linalg


def evidence_terms(covariance: Tensor, residual: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """-log N(residual | 0, covariance), and its derivatives by each of the two.

    covariance: (..., n, n); residual: (..., n)
    """
    root = linalg.cholesky(covariance)
    precision = linalg.inverse(root)
    alpha = (precision @ residual[..., None])[..., 0]
    constant = residual.shape[-1] * math.log(2 * math.pi)
    volume = root.diagonal(dim1=-2, dim2=-1).log().sum(-1)
    slope = precision.addcmul_(alpha[..., None], alpha[..., None, :], value=-1).div_(2)
    return ((residual * alpha).sum(-1) + constant) / 2 + volume, slope, alpha


def with_tangent(value: Tensor, tangent: Tensor) -> Tensor:
    """`value`, with the gradient of `tangent`."""
    return value + (tangent - tangent.detach())
