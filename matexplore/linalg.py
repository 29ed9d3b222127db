"""Cholesky factors and inverses for use inside loops: none of them waits for a GPU."""

import torch
from torch import Tensor


def cholesky(matrices: Tensor) -> Tensor:
    """The lower factors of matrices: (..., n, n). NaN marks one that is not positive definite."""
    root, failed = torch.linalg.cholesky_ex(matrices)
    marks = torch.zeros_like(failed, dtype=root.dtype).masked_fill_(failed > 0, torch.nan)
    marks = marks[..., None, None]
    marked: Tensor = root + marks if root.requires_grad else root.add_(marks)
    return marked


def lower_inverse(root: Tensor) -> Tensor:
    """L^-1, for a lower triangular root: (..., n, n)."""
    unit = torch.eye(root.shape[-1], dtype=root.dtype, device=root.device)
    inverted: Tensor = torch.linalg.solve_triangular(root, unit, upper=False)
    return inverted


def inverse(root: Tensor) -> Tensor:
    """(L L^T)^-1, from the lower Cholesky factor root: (..., n, n)."""
    if not root.is_cuda and root.shape[-1]:  # a fifth of the work, but on a GPU it waits
        return torch.cholesky_inverse(root)
    root_inverse = lower_inverse(root)
    return root_inverse.mT @ root_inverse
