"""Principal components of the hidden layer (Adachi 2021, Algorithm 1, last step)."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from matexplore.errors import InputError

_ROUNDING = 1e-6  # of the features' size: the network computes in float32


@dataclass(frozen=True)
class Projection:
    """mean: (features,); axes: (features, components), orthonormal; both float64."""

    mean: Tensor
    axes: Tensor

    @classmethod
    def fit(cls, features: Tensor, dim: int) -> Self:
        """The first `dim` components of features: (rows, features), or as many as really vary."""
        check_dim(dim)
        features = features.double()
        mean = features.mean(0)
        centered = features - mean
        variances, axes = torch.linalg.eigh(centered.T @ centered / len(features))
        rounding_variance = _ROUNDING**2 * features.square().sum(-1).mean()
        varying = int((variances > rounding_variance).sum())
        axes = axes.flip(-1)[:, : min(dim, max(varying, 1))]
        # An eigenvector's sign is arbitrary, and differs between devices and libraries.
        signs = axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()
        return cls(mean, axes * signs)

    def __call__(self, features: Tensor) -> Tensor:
        """(rows, components), from features: (rows, features)."""
        return (features.double() - self.mean.to(features.device)) @ self.axes.to(features.device)


def check_dim(dim: int) -> None:
    if dim < 1:
        raise InputError(f"cannot keep {dim} components; ask for at least 1")
