"""What the default GP believes of a property before any measurement: kernels with hyperpriors.

Each takes standardised columns, and a vector of log hyperparameters whose prior is given in
standard units, (vector - mean) / sd.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from matexplore.search.kernels import matern52


class Prior(Protocol):
    def moments(self) -> list[tuple[float, float]]:
        """The mean and standard deviation of each hyperparameter."""

    def penalty(self, standard: Tensor) -> Tensor:
        """The negative log density of standard: (hyperparameters,), up to a constant."""

    def kernel(self, vector: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """(n, m), from a: (n, columns) and b: (m, columns)."""

    def variance(self, vector: Tensor, x: Tensor) -> Tensor:
        """The kernel's diagonal (n,). x: (n, columns)"""


@dataclass(frozen=True)
class OneSource:
    """k = s^2 Matern-5/2(x / l, x' / l) + w^2 x.x' / d + 1, with a lengthscale for each column."""

    columns: int

    def moments(self) -> list[tuple[float, float]]:
        lengthscale = (math.log(2 * math.sqrt(self.columns)), 1.0)
        return [lengthscale] * self.columns + [(-0.5, 1.0), (-1.0, 1.5)]

    def penalty(self, standard: Tensor) -> Tensor:
        return standard.square().sum() / 2

    def kernel(self, vector: Tensor, a: Tensor, b: Tensor) -> Tensor:
        scale, (smooth, linear) = (-vector[:-2]).exp(), vector[-2:].exp()
        return smooth * matern52(a * scale, b * scale) + (a * (linear / a.shape[-1])) @ b.T + 1

    def variance(self, vector: Tensor, x: Tensor) -> Tensor:
        smooth, linear = vector[-2:].exp()
        return smooth + linear * x.square().mean(-1) + 1


@dataclass(frozen=True)
class SeveralSources:
    """A sum of such kernels, so that the data can turn each source up or down as a whole.

    The columns are the learned `features`, then `estimates` of related properties, each a source
    of its own, then `descriptors`. A source has one lengthscale. A few dozen values cannot set
    one for each descriptor, so those leave the common one only as far as a Laplace prior lets them.
    """

    features: int
    estimates: int
    descriptors: int

    @property
    def widths(self) -> list[int]:
        return [
            width for width in (self.features, *[1] * self.estimates, self.descriptors) if width
        ]

    def moments(self) -> list[tuple[float, float]]:
        shared = [
            moment
            for width in self.widths
            for moment in ((math.log(2), 1.0), (-2.5, 1.5), (-1.0 if width == 1 else -2.0, 2.0))
        ]
        return shared + [(0.0, 1.0)] * self.descriptors

    def penalty(self, standard: Tensor) -> Tensor:
        shared, own = standard.tensor_split([3 * len(self.widths)])
        return shared.square().sum() / 2 + 1.5 * (own.square() + 0.01).sqrt().sum()

    def kernel(self, vector: Tensor, a: Tensor, b: Tensor) -> Tensor:
        total = (a * self._slopes(vector)) @ b.T + 1
        for smooth, u, v in zip(
            self._shared(vector)[1], *(self._scaled(vector, x) for x in (a, b)), strict=True
        ):
            total = total + smooth * matern52(u, v)
        return total

    def variance(self, vector: Tensor, x: Tensor) -> Tensor:
        return self._shared(vector)[1].sum() + x.square() @ self._slopes(vector) + 1

    def _shared(self, vector: Tensor) -> Tensor:
        """(3, sources): lengthscales, s^2 and w^2."""
        return vector[: 3 * len(self.widths)].view(-1, 3).T.exp()

    def _slopes(self, vector: Tensor) -> Tensor:
        linear = zip(self._shared(vector)[2], self.widths, strict=True)
        return torch.cat([(w / width).expand(width) for w, width in linear])

    def _scaled(self, vector: Tensor, x: Tensor) -> Iterator[Tensor]:
        own = vector[3 * len(self.widths) :]
        x = x * torch.nn.functional.pad(-own, (self.features + self.estimates, 0)).exp()
        for part, length in zip(x.split(self.widths, -1), self._shared(vector)[0], strict=True):
            yield part / (length * math.sqrt(part.shape[-1]))
