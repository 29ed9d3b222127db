"""Conditioning a Gaussian on noisy values: the Cholesky factor that every GP here goes through."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from matexplore import linalg

_MOST_TO_INVERT = 200  # values; on so few, a product with the inverse beats a triangular solve


@dataclass(frozen=True)
class Conditioning:
    """root: (..., n, n), the lower Cholesky factor L of the covariance K of n measurements."""

    root: Tensor

    @classmethod
    def on(cls, covariance: Tensor) -> Self:
        """covariance: (..., n, n), noise included."""
        return cls(torch.linalg.cholesky(covariance))

    @cached_property
    def inverse_root(self) -> Tensor:
        return linalg.lower_inverse(self.root)

    def solve(self, columns: Tensor) -> Tensor:
        """K^-1 columns, for columns: (..., n, m)."""
        return torch.cholesky_solve(columns, self.root)

    def whiten(self, cross: Tensor) -> Tensor:
        """A = L^-1 cross, for cross: (..., n, m). Conditioning takes A^T A off the covariance."""
        if cross.shape[-2] <= min(_MOST_TO_INVERT, cross.shape[-1]):
            return self.inverse_root @ cross
        # Transposed, so that LAPACK needs no copy.
        white: Tensor = torch.linalg.solve_triangular(
            self.root.mT, cross.mT, upper=True, left=False
        )
        return white.mT
