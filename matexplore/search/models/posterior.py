"""The joint posterior that the samplers draw from, held without its N x N covariance."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from matexplore.search.models.kernels import rbf

JITTER = 1e-6  # of the prior variance; keeps identical candidates from making it singular


@dataclass(frozen=True)
class RBFPosterior:
    """A GP with kernel outputscale * exp(-|z - z'|^2 / 2), given noisy values, in float64.

    points: (candidates, d); train_points: (n, d); train_values, noise: (n,)
    """

    points: Tensor
    train_points: Tensor
    train_values: Tensor
    noise: Tensor
    outputscale: float
    constant: float

    @property
    def jitter(self) -> float:
        return JITTER * self.outputscale

    def kernel(self, a: Tensor, b: Tensor) -> Tensor:
        """The prior covariance (n, m) of a: (n, d) and b: (m, d)."""
        return rbf(a, b).mul_(self.outputscale)

    @cached_property
    def train_root(self) -> Tensor:
        covariance = self.kernel(self.train_points, self.train_points) + torch.diag(self.noise)
        root: Tensor = torch.linalg.cholesky(covariance)
        return root

    @cached_property
    def explained(self) -> Tensor:
        """A: (n, candidates), such that the covariance is the prior's less A^T A."""
        return self._whiten(self.kernel(self.train_points, self.points))

    @property
    def mean(self) -> Tensor:
        """(candidates,)"""
        residual = self._whiten((self.train_values - self.constant)[:, None])
        return self.constant + residual[:, 0] @ self.explained

    @property
    def variance(self) -> Tensor:
        """(candidates,), jitter included."""
        return self.outputscale + self.jitter - self.explained.square().sum(0)

    def covariance(self) -> Tensor:
        """(candidates, candidates), jitter included: for small pools only."""
        dense = self.kernel(self.points, self.points)
        dense.addmm_(self.explained.T, self.explained, alpha=-1).diagonal().add_(self.jitter)
        return dense

    def _whiten(self, columns: Tensor) -> Tensor:
        white: Tensor = torch.linalg.solve_triangular(self.train_root, columns, upper=False)
        return white
