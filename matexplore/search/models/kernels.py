"""Covariance functions."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

LEAST_LOG2 = -86  # of a kernel's value; the floor keeps denormals away

_TOGETHER = 64  # points; below that, the cost of a call outweighs that of its entries


def rbf(a: Tensor, b: Tensor) -> Tensor:
    """exp(-|a - b|^2 / 2): (..., n, m), from a: (..., n, d) and b: (..., m, d)."""
    # |a - b|^2 = -2 a b + |a|^2 + |b|^2 is one matrix product, with the squares as further columns.
    a_squared = a.square().sum(-1, keepdim=True)
    b_squared = b.square().sum(-1, keepdim=True)
    left = torch.cat([-2 * a, a_squared, torch.ones_like(a_squared)], dim=-1)
    right = torch.cat([b, torch.ones_like(b_squared), b_squared], dim=-1)
    exponent = (-0.5 / math.log(2) * left) @ right.mT
    return exponent.clamp_(min=LEAST_LOG2).exp2_()  # faster than exp


class Measurements(NamedTuple):
    """Where n measurements were made: on the candidates rows: (n,), whose inputs are x: (n, d).

    fidelities: (n,) is 0 for the property itself, and counts the `cheaper_fidelities` from 1. It is
    None if there are none of those.
    """

    x: Tensor
    rows: Tensor
    fidelities: Tensor | None = None
    cheaper_fidelities: int = 0

    def take(self, places: Tensor | slice) -> "Measurements":
        fidelities = None if self.fidelities is None else self.fidelities[places]
        return self._replace(x=self.x[places], rows=self.rows[places], fidelities=fidelities)


@dataclass(frozen=True)
class Kernels:
    """A batch of kernels on columns that come in sources, such as descriptors or a cheap label.

    k(x, x') = sum over sources of share / (1 + sum of weights (x - x')^2)
               + sum of slopes x x' + constant

    The smooth part is the rational quadratic with alpha = 1, a mixture of many lengthscales. The
    `noise` is what the inputs miss, and belongs to the candidate.

    A cheaper fidelity is r times the property, noise and all, plus sqrt(1 - r^2) times another draw
    from the same GP, with a constant of its own. That is the intrinsic coregionalisation model
    (Bonilla et al. 2008). `correlations` holds r for each fidelity, beginning with 1.

    widths: the number of columns in each source; weights, slopes: (batch, columns);
    shares: (batch, sources); constant, noise: (batch,); correlations: (batch, fidelities)
    """

    widths: tuple[int, ...]
    weights: Tensor
    slopes: Tensor
    shares: Tensor
    constant: Tensor
    noise: Tensor
    correlations: Tensor

    def __len__(self) -> int:
        return len(self.noise)

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        """(batch, n, m): k(a, b) without the noise, from a: (n, columns) and b: (m, columns)."""
        constants = self.constant.repeat_interleave(len(a))[:, None]
        total = torch.addmm(constants, (self.slopes[:, None] * a).flatten(0, 1), b.T)
        total = total.view(len(self), len(a), len(b))
        for part in self.smooth_parts(a, b):
            total += part
        return total

    def smooth_parts(self, a: Tensor, b: Tensor) -> Iterator[Tensor]:
        """(batch, n, m): the rational quadratic of each source in turn."""
        sources = zip(
            a.split(self.widths, dim=1),
            b.split(self.widths, dim=1),
            self.weights.split(self.widths, dim=1),
            self.shares.split(1, dim=1),
            strict=True,
        )
        for left, right, weights, share in sources:
            weights = weights / share  # which leaves only a reciprocal to take of the matrix
            of_left = weights @ left.square().T + 1 / share
            of_right = weights @ right.square().T
            denominator = (of_left[:, :, None] + of_right[:, None]).flatten(0, 1)
            denominator.addmm_((weights[:, None] * left).flatten(0, 1), right.T, alpha=-2)
            yield denominator.reciprocal_().view(len(self), len(a), len(b))

    def within(self, groups: Tensor) -> Tensor:
        """(batch, b, q, q): the covariance within each of groups: (b, q, columns), less noise."""
        count, size, _ = groups.shape
        step = max(_TOGETHER // size, 1)  # small groups share a call, of which the diagonal is kept
        parts = []
        for part in groups.split(step):
            points = part.flatten(0, 1)
            matrix = self(points, points).view(len(self), len(part), size, len(part), size)
            parts.append(matrix.diagonal(dim1=1, dim2=3).movedim(-1, 1))
        return torch.cat(parts, dim=1).view(len(self), count, size, size)

    def variance(self, x: Tensor) -> Tensor:
        """The diagonal (batch, n), without the noise. x: (n, columns)"""
        level = self.shares.sum(1) + self.constant
        return torch.addmm(level[:, None], self.slopes, x.square().T)

    def covariance(self, measured: Measurements) -> Tensor:
        """(batch, n, n): the covariance of the measurements, noise included."""
        matrix = self(measured.x, measured.x)
        if measured.fidelities is None:
            matrix.diagonal(dim1=1, dim2=2).add_(self.noise[:, None])
            return matrix
        constant = self.constant[:, None, None]
        matrix += self.noise[:, None, None] * (measured.rows[:, None] == measured.rows)
        same_fidelity = measured.fidelities[:, None] == measured.fidelities
        return (matrix - constant) * self.coupling(measured) + constant * same_fidelity

    def coupling(self, measured: Measurements) -> Tensor:
        """(batch, n, n): the correlation between the fidelities of each two measurements."""
        assert measured.fidelities is not None
        correlations = self.correlations[:, measured.fidelities]
        same_fidelity = measured.fidelities[:, None] == measured.fidelities
        return (correlations[:, :, None] * correlations[:, None]).masked_fill(same_fidelity, 1)

    def cross(self, measured: Measurements, points: Tensor, rows: Tensor | None = None) -> Tensor:
        """(batch, n, m): the covariance of the measurements with the property at some points.

        points: (m, columns). Given the candidates rows: (m,) at those points, it includes the noise
        that they share with the measurements.
        """
        matrix = self(measured.x, points)
        if rows is not None:
            matrix += self.noise[:, None, None] * (measured.rows[:, None] == rows)
        if measured.fidelities is None:
            return matrix
        constant = self.constant[:, None, None] * (measured.fidelities > 0)[:, None]
        return (matrix - constant) * self.correlations[:, measured.fidelities, None]

    def take(self, members: Tensor | slice) -> Self:
        """These members of the batch alone."""
        return replace(self, **{name: tensor[members] for name, tensor in self._tensors.items()})

    def scaled(self, factors: Tensor) -> Self:
        """Multiply each kernel's variances by its entry of factors: (batch,)."""
        return replace(
            self,
            slopes=self.slopes * factors[:, None],
            shares=self.shares * factors[:, None],
            constant=self.constant * factors,
            noise=self.noise * factors,
        )

    @property
    def _tensors(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
