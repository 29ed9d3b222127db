"""A GP's marginal likelihood, without GPyTorch's overhead on small matrices."""

import math

import torch
from torch import Tensor


def negative_log_evidence(covariance: Tensor, residual: Tensor) -> Tensor:
    """-log N(residual | 0, covariance). covariance: (n, n); residual: (n,)

    First derivatives are exact and skip the Cholesky factor; second ones are not defined.
    """
    with torch.no_grad():
        root = torch.linalg.cholesky(covariance)
        precision = torch.cholesky_inverse(root)
        alpha = precision @ residual
        constant = len(residual) * math.log(2 * math.pi)
        value = (residual @ alpha + constant) / 2 + root.diagonal().log().sum()
        slope = torch.addr(precision, alpha, alpha, alpha=-1) / 2
    tangent = (slope * covariance).sum() + alpha @ residual
    loss: Tensor = value + (tangent - tangent.detach())
    return loss
