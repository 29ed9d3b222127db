"""The joint posterior that the samplers draw from, held without its N x N covariance."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from matexplore.linalg import cholesky
from matexplore.search.models.conditioning import Conditioning
from matexplore.search.models.kernels import rbf

JITTER = 1e-6  # of the prior variance; keeps identical candidates from making it singular


class Posterior(Protocol):
    """A Gaussian over points: (candidates, d), with covariance kernel - explained^T explained.

    mean, variance: (candidates,), the latter with `jitter`; explained: (any, candidates)
    """

    @property
    def points(self) -> Tensor: ...
    @property
    def mean(self) -> Tensor: ...
    @property
    def variance(self) -> Tensor: ...
    @property
    def explained(self) -> Tensor: ...
    @property
    def jitter(self) -> float: ...
    @property
    def kernel(self) -> Callable[[Tensor, Tensor], Tensor]: ...


Sampler = Callable[[Posterior, int, torch.Generator], Tensor]
"""From a posterior, a count and a random generator, to that many draws: (count, candidates)."""


def dense_covariance(posterior: Posterior) -> Tensor:
    """(candidates, candidates), jitter included: for small pools only."""
    dense = posterior.kernel(posterior.points, posterior.points)
    explained = posterior.explained
    dense.addmm_(explained.T, explained, alpha=-1).diagonal().add_(posterior.jitter)
    return dense


@dataclass(frozen=True)
class KernelPosterior:
    """A `Posterior` of any GP. `kernel` takes a: (n, d) and b: (m, d), and gives (n, m)."""

    points: Tensor
    kernel: Callable[[Tensor, Tensor], Tensor]
    explained: Tensor
    mean: Tensor
    variance: Tensor
    jitter: float


@dataclass(frozen=True)
class RBFPosterior:
    """The `Posterior` of a GP with kernel outputscale * exp(-|z - z'|^2 / 2), in float64.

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
    def given(self) -> Conditioning:
        prior = self.kernel(self.train_points, self.train_points)
        return Conditioning(cholesky(prior + torch.diag(self.noise)))

    @cached_property
    def explained(self) -> Tensor:
        return self.given.whiten(self.kernel(self.train_points, self.points))

    @property
    def mean(self) -> Tensor:
        residual = self.given.whiten((self.train_values - self.constant)[:, None])
        return self.constant + residual[:, 0] @ self.explained

    @property
    def variance(self) -> Tensor:
        return self.outputscale + self.jitter - self.explained.square().sum(0)
